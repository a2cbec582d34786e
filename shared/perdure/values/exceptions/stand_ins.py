"""What takes the place of an object that a rebuilt exception cannot have.

Each raises `AttributeNotStored` when it is asked what it does not know. That is no
`AttributeError`, which `hasattr` and `getattr` would take for an answer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from perdure.errors import AttributeNotStored
from perdure.values.tagged import Json

# Marks a stored object among tagged JSON, and says which kind it is.
OBJECT = "$object"


class StandIn:
    """`stored` is what it was made from, so that it can be stored again unchanged."""

    def __init__(self, stored: Json) -> None:
        self._stored = stored


class NotStored(StandIn):
    """For a value that was left out. Printing it says so, and any other use raises."""

    def __init__(self, stored: Json, find_class: Callable[[], type | None] = lambda: None) -> None:
        super().__init__(stored)
        self._find_class = find_class

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this, and so answers as it would have for the value itself."""
        return self._find_class() or NotStored

    def __repr__(self) -> str:
        return str(self._stored.get("prints", f"<{self._stored['path']} was not stored>"))

    def _printing(self, text: str) -> NotStored:
        return NotStored(self._stored | {"prints": text}, self._find_class)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Python and debuggers ask any object for such names
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise AttributeNotStored(
            f"{self._stored['path']} was not stored with the exception: {self._stored['why']}. "
            "Read it in the step, and return what the workflow needs or raise it in an attribute."
        )

    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __call__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse
    __int__ = __float__ = __index__ = __bytes__ = __fspath__ = _refuse


def left_out(path: str, why: str) -> Json:
    return {OBJECT: "missing", "path": path, "why": why}


class Unloaded(StandIn):
    """For an object whose module this process has not imported. It has the stored members."""

    def __init__(self, stored: Json, module: str, name: str, members: dict[str, Any]) -> None:
        vars(self).update(members)
        super().__init__(stored)
        self._class = (module, name)

    def __repr__(self) -> str:
        return f"<stored {'.'.join(self._class)}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise needs_import(*self._class, name)


def needs_import(module: str, class_name: str, member: str) -> AttributeNotStored:
    return AttributeNotStored(
        f"{class_name}.{member} needs its class, which this process has not imported. "
        f"Import {class_name} from {module} at the top of the workflow's module."
    )
