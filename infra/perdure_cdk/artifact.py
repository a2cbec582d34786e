"""Turns an app's name into Lambda code, refusing at synth what would fail once deployed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from aws_cdk import Annotations, Stack, Stage
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from perdure.errors import DefinitionError
from perdure_cdk import bundle, indexes, manifest
from perdure_cdk.sources import Sources

# What the step function needs beyond a step's own timeout, to claim it and record its result.
STEP_MARGIN_SECONDS = 30


@dataclass(frozen=True)
class Artifact:
    """`app` is the name under which the functions load the app."""

    app: str
    release: str
    code: lambda_.Code
    manifest: manifest.Manifest


def build(
    scope: Construct,
    app: str,
    *,
    requirements: bundle.Requirements | None,
    include: Iterable[str | Path],
    target: bundle.Target,
    environment: Mapping[str, str],
    step_seconds: float,
    smoke_test: bool,
) -> Artifact:
    sources = Sources(app, include)
    if requirements is None:
        requirements = sources.requirements() or ()
    if warning := indexes.warning(requirements):
        Annotations.of(scope).add_warning_v2("perdure:privateIndex", warning)
    # The CDK says when the zip will not be used, as in `cdk ls` and `cdk destroy`.
    needed = Stack.of(scope).bundling_required
    with tempfile.TemporaryDirectory(prefix="perdure-") as scratch:
        code, libraries = (Path(scratch, name).resolve() for name in ("code", "libraries"))
        code.mkdir()
        entry = sources.copy(code, smoke_test=smoke_test)
        if needed:
            _install(requirements, target, libraries, warning)
        found = manifest.read(
            entry, target.python, code, libraries if needed else None, environment
        )
        if isinstance(found, str):
            raise DefinitionError(f"Cannot deploy {app}, which does not load:\n{found}")
        _check_timeouts(found, step_seconds)
        release = bundle.release_of(libraries, code)  # with the outline, which is there by now
        python = bundle.find_python(target.python) if needed else None
        if needed and python is None:
            Annotations.of(scope).add_info(
                f"No Python {target.python} was found, so the bundle has no bytecode and cold "
                f"starts are slower. To add it: uv python install {target.python}"
            )
        stage = Stage.of(scope)
        assert stage is not None  # a stack is always in an App, which is a Stage
        name = f"{release}-{target.python}" if python else release
        archive = Path(stage.outdir, f".perdure-{name}.zip")
        if not archive.exists():
            archive.parent.mkdir(parents=True, exist_ok=True)
            bundle.pack(archive, libraries, code, python=python)
    return Artifact(entry, release, lambda_.Code.from_asset(str(archive), asset_hash=name), found)


def _install(
    requirements: bundle.Requirements, target: bundle.Target, folder: Path, warning: str | None
) -> None:
    try:
        bundle.install(requirements, target, folder)
    except DefinitionError as error:
        if warning is None:
            raise
        # The CDK prints no warning of a synth that fails, and this one is the likely cause.
        raise DefinitionError(f"{error}\n{warning}") from None


def _check_timeouts(found: manifest.Manifest, step_seconds: float) -> None:
    for name, millis in found.timeouts.items():
        if (needs := millis / 1000 + STEP_MARGIN_SECONDS) > step_seconds:
            raise DefinitionError(
                f'Step "{name}" has a timeout of {millis / 1000:g} s, so it needs {needs:g} s of '
                f"function time, but step_timeout is {step_seconds:g} s. Raise step_timeout or "
                "lower the step's timeout."
            )
