"""What the construct knows of an app, learnt by importing the bundled copy in its own process.

An app that would not import in Lambda, for want of a file or a requirement, fails here instead.
"""

from __future__ import annotations

import builtins
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

if TYPE_CHECKING:
    from perdure.sdk.app import Definition

_RESULT = "manifest.json"
# What Python and the AWS libraries need. Lambda will have none of the shell's other variables.
_INHERITED = re.compile(
    r"PATH|HOME|USERPROFILE|SYSTEMROOT|TE?MP(DIR)?|LANG|TZ|(LC_|LD_|DYLD_|PYTHON|AWS_).*"
)
# Modules that have left the standard library, by the minor version that first lacks them.
_REMOVED = {
    12: "asynchat asyncore distutils imp smtpd",
    13: "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev "
    "pipes sndhdr spwd sunau telnetlib uu xdrlib",
}


@dataclass(frozen=True)
class Parameters:
    """The arguments of a workflow or step. `open` means that it takes any others too."""

    names: list[str]
    required: list[str]
    open: bool


@dataclass(frozen=True)
class Manifest:
    """`pools` holds each pool's limit and `per_worker`. `timeouts` are in milliseconds."""

    pools: dict[str, tuple[int, int]]
    timeouts: dict[str, int]
    parameters: dict[str, Parameters]


def read(
    app: str, python: str, code: Path, libraries: Path | None, environment: Mapping[str, str]
) -> Manifest | str:
    """The manifest, or why the app cannot load. Without `libraries`, any import is allowed."""
    region = os.environ.get("CDK_DEFAULT_REGION", "us-east-1")
    folders = [code] if libraries is None else [code, libraries]
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    done = subprocess.run(
        [sys.executable, "-B", "-P", __file__, app, python, *folders],
        cwd=code,
        env={"AWS_REGION": region, "AWS_DEFAULT_REGION": region, **inherited, **environment},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode or not (result := code.with_name(_RESULT)).exists():
        return done.stderr.replace(f"{code}{os.sep}", "").strip() or "It exited while importing."
    return TypeAdapter(Manifest).validate_json(result.read_bytes())


def _refuse_unbundled(python: str, code: str, libraries: str) -> None:
    """Make the bundled code's imports of anything else fail, as they will in Lambda.

    The libraries themselves are built for Lambda, so what runs here is this machine's copy of them.
    """
    real_import, minor = builtins.__import__, int(python.partition(".")[2])
    removed = (names.split() for since, names in _REMOVED.items() if since <= minor)
    standard = sys.stdlib_module_names.difference(*removed)

    def checked_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if (
            not level
            and str((globals or {}).get("__file__")).startswith(code)
            and top not in standard
            and not PathFinder.find_spec(top, [code, libraries])
            and not any(Path(libraries).glob(f"{top}.*so"))
        ):
            raise ModuleNotFoundError(
                f"{top!r} is not in the bundle, nor in Python {python}. Add its distribution to "
                "the requirements, or its path to include=.",
                name=top,
            )
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = checked_import
    sys.path.append(libraries)


def _parameters(definition: Definition) -> Parameters:
    declared = inspect.signature(definition.function).parameters
    given = [declared[name] for name in definition.signature.parameters]
    named = [each for each in given if each.kind is not each.VAR_KEYWORD]
    return Parameters(
        names=[each.name for each in named],
        required=[
            each.name
            for each in named
            if each.default is each.empty and each.kind is not each.VAR_POSITIONAL
        ],
        open=len(named) < len(given),
    )


def _describe(name: str, code: str) -> Manifest:
    """Also leaves the app's outline in the bundle."""
    # Imported late, so that these are the bundle's copies.
    import perdure_functions
    from perdure.model.policies import DEFAULT_TIMEOUT
    from perdure.sdk.app import load_app
    from perdure.sdk.outline import OUTLINE_FILE, Outline

    app = load_app(name)
    app.validate()
    for module in pkgutil.iter_modules(perdure_functions.__path__):
        importlib.import_module(f"perdure_functions.{module.name}")
    Path(code, OUTLINE_FILE).write_bytes(TypeAdapter(Outline).dump_json(Outline.of(app, name)))
    return Manifest(
        pools={pool.name: (pool.max_parallelism, pool.per_worker) for pool in app.pools.values()},
        timeouts={name: step.timeout or DEFAULT_TIMEOUT for name, step in app.steps.items()},
        parameters={name: _parameters(app.require(name)) for name in app.workflows | app.steps},
    )


def _advice(error: BaseException, libraries: str | None) -> str:
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, KeyError) and files[-1] == "<frozen os>":
        return (
            "The functions get only the variables that you give to Perdure(environment=...), "
            "or to secrets=."
        )
    if isinstance(error, ImportError) and libraries and files[-1].startswith(libraries):
        return "The bundle's copy of that library is built for Lambda. Install it here too."
    return ""


def _main(app: str, python: str, code: str, libraries: str | None = None) -> None:
    sys.path.insert(0, code)
    if libraries is not None:
        _refuse_unbundled(python, code, libraries)
    try:
        manifest = _describe(app, code)
    except Exception as error:
        cause = error.__cause__ or error
        frames = [
            frame
            for frame in traceback.extract_tb(cause.__traceback__)
            if frame.filename.startswith(code)
            and not frame.filename.startswith(os.path.join(code, "perdure", ""))
        ]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        sys.exit("".join(lines) + _advice(cause, libraries))
    Path(code).with_name(_RESULT).write_bytes(TypeAdapter(Manifest).dump_json(manifest))


if __name__ == "__main__":
    _main(*sys.argv[1:])
