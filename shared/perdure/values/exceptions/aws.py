"""botocore's `client.exceptions.X`, which are classes made at run time.

Each session makes its own, for each service, when `client.exceptions` is first read. In a fresh
process that is in the `except` clause itself, after the exception was rebuilt. So the rebuilt class
derives from every class of that service and name, and gains each one that botocore makes later.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

MODULE = "botocore.errorfactory"

_lock = threading.RLock()
# By service and name. The first release stored no service, and None stands for any.
_classes: dict[tuple[str | None, str], type] = {}


def service_of(kind: type) -> str | None:
    if kind.__module__ != MODULE:
        return None
    return next((each.__name__ for each in _services() if kind in vars(each).values()), None)


def class_for(service: str | None, name: str, namespace: dict[str, Any]) -> type | None:
    if (factory := sys.modules.get(MODULE)) is None:
        return None
    with _lock:
        if not _classes:
            factory.BaseClientExceptions.__init_subclass__ = classmethod(_on_new_service)
        if (service, name) not in _classes:
            _classes[service, name] = type(name, _bases(service, name), namespace)
        return _classes[service, name]


def _on_new_service(new: type) -> None:
    with _lock:
        for (service, name), kind in _classes.items():
            if service in (None, new.__name__):
                kind.__bases__ = _bases(service, name)


def _services() -> list[type]:
    """The classes of every live `client.exceptions`, with names such as `S3Exceptions`."""
    return type.__subclasses__(sys.modules[MODULE].BaseClientExceptions)


def _bases(service: str | None, name: str) -> tuple[type, ...]:
    matching = (each for each in _services() if service in (None, each.__name__))
    made = tuple(vars(each)[name] for each in matching if name in vars(each))
    return made or (sys.modules[MODULE].ClientError,)
