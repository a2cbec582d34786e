"""The structured logger that users' code is handed. Its lines go where the engine's own do."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Mapping
from functools import partialmethod
from typing import Any

from perdure.values.loggable import text_of


class Logger:
    """Takes `%` arguments as `logging` does, and fields by keyword or in `extra`.

    Every line has the `ids`. While `is_silent()`, a call does nothing at all.
    """

    def __init__(
        self,
        write: Callable[..., None],
        ids: Mapping[str, object],
        is_silent: Callable[[], bool] = lambda: False,
    ) -> None:
        self._write = write
        self._ids = ids
        self._is_silent = is_silent

    def log(
        self,
        level: int,
        message: object,
        /,
        *args: object,
        extra: Mapping[str, Any] | None = None,
        exc_info: object = False,
        **fields: Any,
    ) -> None:
        # A replay logs nothing, so whatever raised here would set the first run apart from it.
        if self._is_silent():
            return
        if not isinstance(extra, Mapping | None):
            extra = {"extra": extra}
        fields = {text_of(name): value for name, value in (extra or {}).items()} | fields
        if isinstance(exc_info, BaseException):
            fields["exception"] = "".join(traceback.format_exception(exc_info))
        elif exc_info:
            fields["exception"] = traceback.format_exc()
        self._write(level, _formatted(message, args), **{**fields, **self._ids})

    debug = partialmethod(log, logging.DEBUG)
    info = partialmethod(log, logging.INFO)
    warning = partialmethod(log, logging.WARNING)
    error = partialmethod(log, logging.ERROR)
    exception = partialmethod(log, logging.ERROR, exc_info=True)
    critical = partialmethod(log, logging.CRITICAL)


def _formatted(message: object, args: tuple[object, ...]) -> str:
    text = text_of(message)
    try:
        is_by_name = len(args) == 1 and isinstance(args[0], Mapping)
        return text % (args[0] if is_by_name else args) if args else text
    except Exception:
        return f"{text} {text_of(args)}"
