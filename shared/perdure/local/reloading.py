"""Loads the user's code afresh, from its source. If that fails, the code before stays in place.

The user's modules are the app's own package, and whatever it imports that is not installed.
"""

from __future__ import annotations

import importlib
import linecache
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from pynamodb.models import Model

from perdure.errors import DefinitionError
from perdure.sdk.app import App, load_app

Stamps = dict[str, tuple[int, int, int] | None]

_PERDURE = ("perdure", "perdure_functions", "perdure_cdk")


class _FromSource(SourceFileLoader):
    """A .pyc passes for current after an edit that keeps the size, within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class UserCode:
    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._package = reference.partition(":")[0].partition(".")[0]
        places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        self._installed = [Path(place).resolve() for place in places]
        self._names: set[str] = set()
        self._read: Stamps = {}
        self._last_seen: Stamps = {}

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """Imports are noted for the whole block, since a step may import when it runs."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not self._is_users(spec):
            return spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FromSource(name, spec.loader.path)
            self._read[spec.loader.path] = _stamp(spec.loader.path)
            self._names.add(name)
        elif spec.origin is None:  # a namespace package, which would hold on to its old modules
            self._names.add(name)
        return spec

    @contextmanager
    def loaded(self) -> Iterator[App]:
        """The new app. If it or the block raises, that is a `DefinitionError` and is undone."""
        old, watched = self._unload(), self._stamps()
        self._read = {}
        importlib.invalidate_caches()
        linecache.clearcache()
        try:
            yield load_app(self._reference)
        except (Exception, SystemExit) as error:
            self._unload()
            sys.modules.update(old)
            self._names.update(old)
            message = self._explain(error)
            # The fix may be in a file that was not reached, or in a new one.
            folders = {os.path.dirname(file) for file in self._read}
            self._read = watched | {folder: _stamp(folder) for folder in folders} | self._read
            raise DefinitionError(message) from error

    def has_changed(self) -> bool:
        """Only once two calls have seen the same: an editor may save in several writes."""
        before, self._last_seen = self._last_seen, self._stamps()
        return before == self._last_seen != self._read

    def models(self) -> list[type[Model]]:
        """The PynamoDB models that the user's modules define, and that name a table."""
        modules = [sys.modules[name] for name in sorted(self._names) if name in sys.modules]
        return [
            member
            for module in modules
            for member in list(vars(module).values())
            if isinstance(member, type)
            and issubclass(member, Model)
            and member.__module__ == module.__name__
            and getattr(getattr(member, "Meta", None), "table_name", None)
        ]

    def _is_users(self, spec: ModuleSpec) -> bool:
        package = spec.name.partition(".")[0]
        if package in _PERDURE:
            return False
        places = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
        return package == self._package or not any(
            Path(place).resolve().is_relative_to(folder)
            for place in places
            for folder in self._installed
        )

    def _unload(self) -> dict[str, ModuleType]:
        names, self._names = self._names, set()
        return {name: sys.modules.pop(name) for name in names if name in sys.modules}

    def _stamps(self) -> Stamps:
        return {path: _stamp(path) for path in list(self._read)}

    def _explain(self, error: BaseException) -> str:
        cause = error.__cause__ if isinstance(error, DefinitionError) else error
        if cause is None:
            return str(error)
        frames = traceback.extract_tb(cause.__traceback__)
        places = [(each.filename, each.lineno) for each in frames if each.filename in self._read]
        what = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, SyntaxError) and cause.filename:
            places.append((cause.filename, cause.lineno))
            what = f"{type(cause).__name__}: {cause.msg}"
        where = "".join(f" ({os.path.basename(file)}, line {line})" for file, line in places[-1:])
        return f"Cannot load {self._reference}: {what}{where}"


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
