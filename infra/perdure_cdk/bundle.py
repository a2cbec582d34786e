"""Builds the one zip that every function runs, with no Docker.

The same code and dependencies always give the same release, so an idle deploy changes nothing.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from uv import find_uv_bin

from perdure.errors import DefinitionError

Requirements: TypeAlias = str | Path | Sequence[str]

MAX_UNZIPPED = 250 * 2**20
_COMMAND_LINE_ONLY = ("charset-normalizer", "rich", "typer")
# A project's requirements usually list these too. Perdure is copied from where it is installed.
_NEVER_FETCHED = ("perdure", "aws-cdk-lib", "cdk-nag", "constructs", "moto")


@dataclass(frozen=True)
class Target:
    """The Python version and the CPU, `aarch64` or `x86_64`, that the functions run on."""

    python: str
    cpu: str

    @property
    def options(self) -> list[str]:
        # Runtimes from 3.12 are on Amazon Linux 2023; earlier ones have an older glibc.
        glibc = "2_17" if self.python == "3.11" else "2_34"
        return [
            *("--python", sys.executable),
            *("--python-version", self.python),
            *("--python-platform", f"{self.cpu}-manylinux_{glibc}"),
            *("--only-binary", ":all:"),
        ]


def install(requirements: Requirements, target: Target, destination: Path) -> None:
    """Fetch Perdure's dependencies and the user's, preferring the versions installed here."""
    wanted, skipped, lock = (
        destination.parent / name for name in ("in.txt", "out.txt", "lock.txt")
    )
    if isinstance(requirements, str | Path):
        if not Path(requirements).is_file():
            raise DefinitionError(
                f"requirements={str(requirements)!r} is not a file. Give the path of a "
                'requirements.txt or pyproject.toml, or a list such as ["httpx>=0.28"].'
            )
        files, listed = [wanted, Path(requirements)], []
    else:
        files, listed = [wanted], list(requirements)
    wanted.write_text("\n".join([*_perdure_requirements(), *listed]), encoding="utf-8")
    skipped.write_text("\n".join(_NEVER_FETCHED), encoding="utf-8")
    # uv keeps the pins that it finds in its output file, unless a requirement rules them out.
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    lock.write_text("\n".join(map("==".join, installed.items())), encoding="utf-8")
    _uv(target, "compile", *files, "--excludes", skipped, "--output-file", lock)
    _uv(target, "install", "--no-deps", "--no-editable", "--target", destination, "-r", lock)
    # Scripts name this machine's interpreter, so they would not run, and would change the release.
    shutil.rmtree(destination / "bin", ignore_errors=True)
    (destination / ".lock").unlink(missing_ok=True)


def release_of(*folders: Path) -> str:
    """A hash of what Lambda will unpack, which must fit its limit."""
    digest, size = hashlib.sha256(), 0
    files = _files(folders)
    for name, path in files.items():
        size += path.stat().st_size
        if size > MAX_UNZIPPED:
            raise DefinitionError(_too_large(files))
        if path.name != "RECORD":  # lists the hashes of the scripts that were dropped
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def find_python(version: str) -> str | None:
    """An interpreter on this machine that can write bytecode for that version."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    command = [find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", version]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def pack(archive: Path, *folders: Path, python: str | None) -> None:
    """Write the zip, with bytecode if there is a `python` to make it and room for it."""
    files = _files(folders)
    if python is not None:
        for folder in folders:
            # Lambda's files are read-only, so without this every cold start compiles every module.
            # A file that does not compile stays as source, hence the ignored exit status.
            options = ["-qq", "-j0", "--invalidation-mode", "unchecked-hash", "-d", "/var/task"]
            subprocess.run(
                [python, "-I", "-m", "compileall", *options, folder], capture_output=True
            )
        compiled = _files(folders)
        if sum(path.stat().st_size for path in compiled.values()) <= MAX_UNZIPPED:
            files = compiled
    partial = archive.with_suffix(f".{os.getpid()}")
    with zipfile.ZipFile(partial, "w") as zipped:
        for name, path in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
            method = zipfile.ZIP_STORED if path.suffix == ".gz" else zipfile.ZIP_DEFLATED
            zipped.writestr(entry, path.read_bytes(), method)
    partial.replace(archive)


def _files(folders: Sequence[Path]) -> dict[str, Path]:
    """Each file by its name in the zip, in order. A later folder's file replaces an earlier's."""
    named = {
        path.relative_to(folder).as_posix(): path
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file()
    }
    return dict(sorted(named.items()))


def _too_large(files: dict[str, Path]) -> str:
    sizes: dict[str, float] = {}
    for name, path in files.items():
        top = name.partition("/")[0]
        sizes[top] = sizes.get(top, 0) + path.stat().st_size / 2**20
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    return (
        f"The bundle is {sum(sizes.values()):,.0f} MB unzipped; Lambda's limit is "
        f"{MAX_UNZIPPED // 2**20} MB. Drop a requirement or move data to S3. The largest parts: "
        + ", ".join(f"{top} ({sizes[top]:,.0f} MB)" for top in largest)
    )


def _perdure_requirements() -> list[str]:
    return [
        requirement
        for requirement in importlib.metadata.requires("perdure") or ()
        if "extra ==" not in requirement
        and re.split(r"[^\w.-]", requirement)[0] not in _COMMAND_LINE_ONLY
    ]


def _uv(target: Target, verb: str, *arguments: str | Path) -> None:
    command = [find_uv_bin(), "pip", verb, "--quiet", *target.options, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise DefinitionError(
            f"Cannot fetch the requirements as wheels for Python {target.python} on {target.cpu} "
            f"Linux. Pure Python code with no wheel can be shipped with include=.\n{done.stderr}"
        )
