"""Finds the code that a deployment needs, without importing any of the user's.

That is the app's top-level package or module, those beside it that it imports, and Perdure.
"""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import re
import shutil
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from perdure.errors import DefinitionError

ON_EVENT_MODULE = "perdure_on_event"
SMOKE_MODULE = "perdure_smoke_app"
_PERDURE = ("perdure", "perdure_functions")
# Hidden files are left out because they are where secrets live, as in .env.
_LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__", "*.pyc", "cdk.out", "node_modules")


class Sources:
    """`include` names further top-level packages, modules or data files to ship."""

    def __init__(self, app: str, include: Iterable[str | Path] = ()) -> None:
        if not isinstance(app, str) or not re.fullmatch(r"\w+(\.\w+)*:\w+", app):
            raise DefinitionError(f'app must look like "package.module:app", not {app!r}.')
        self._app = app
        top = re.split("[.:]", app)[0]
        found = _paths(PathFinder.find_spec(top, [str(Path.cwd())]), importlib.util.find_spec(top))
        if not found:
            raise DefinitionError(
                f"Cannot deploy {app}: no module named {top!r} is in {Path.cwd()} or installed."
            )
        self._root = found[0].parent
        extra = [Path(path).resolve() for path in include]
        for path in extra:
            if not path.exists():
                raise DefinitionError(f"Cannot include {path}: it does not exist.")
        self._paths = self._with_neighbours([*found, *extra])

    def requirements(self) -> Path | None:
        """The requirements.txt or pyproject.toml of the project that holds the app."""
        project = self._root.parent if self._root.name == "src" else self._root
        if (listed := project / "requirements.txt").is_file():
            return listed
        if (declared := project / "pyproject.toml").is_file():
            table = tomllib.loads(declared.read_text(encoding="utf-8")).get("project", {})
            # Perdure's own list has the command line's dependencies, which no function needs.
            if table.get("name") not in (None, "perdure"):
                return declared
        return None

    def copy(self, destination: Path, *, smoke_test: bool) -> str:
        """Lay the code out as Lambda will see it, and return the app's name there."""
        own = [path for name in _PERDURE for path in _paths(importlib.util.find_spec(name))]
        for path in [*own, *self._paths]:
            if path.is_dir():
                shutil.copytree(path, destination / path.name, ignore=_LEFT_OUT, dirs_exist_ok=True)
            else:
                shutil.copy(path, destination)
        shutil.copy(Path(__file__).with_name("on_event.py"), destination / f"{ON_EVENT_MODULE}.py")
        version = importlib.metadata.version("perdure")
        (info := destination / f"perdure-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: perdure\nVersion: {version}\n", encoding="utf-8"
        )
        if not smoke_test:
            return self._app
        (destination / f"{SMOKE_MODULE}.py").write_text(
            "from perdure.sdk.app import load_app\n"
            "from perdure.smoke import register\n\n"
            f"app = load_app({self._app!r})\n"
            "register(app)\n",
            encoding="utf-8",
        )
        return f"{SMOKE_MODULE}:app"

    def _with_neighbours(self, paths: list[Path]) -> list[Path]:
        # Beside an installed app are other distributions, which must be fetched for Lambda's CPU.
        if self._root.name in ("site-packages", "dist-packages"):
            return paths
        for path in paths:  # grows as it is walked
            for name in sorted(set(_imports(path)) - sys.stdlib_module_names - set(_PERDURE)):
                beside = PathFinder.find_spec(name, [str(self._root)])
                # A plain folder named like an installed library does not shadow it.
                if beside and (beside.origin or not _is_installed(name)):
                    paths.extend(found for found in _paths(beside) if found not in paths)
        return paths


def _paths(*specs: ModuleSpec | None) -> list[Path]:
    """Where the first of these is, preferring a real package to a folder of the same name."""
    for spec in sorted(filter(None, specs), key=lambda spec: spec.origin is None):
        places = spec.submodule_search_locations or [spec.origin or ""]
        return [path for place in places if (path := Path(place).absolute()).exists()]
    return []


def _is_installed(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def _imports(path: Path) -> Iterator[str]:
    for file in path.rglob("*.py") if path.is_dir() else [path] * (path.suffix == ".py"):
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            continue  # if the app needs this file, importing it reports the line
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
