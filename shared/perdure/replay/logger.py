"""`ctx.logger`: structured, and silent during replay so that each line appears once."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Mapping
from functools import partialmethod
from typing import Any

from perdure.replay.issuer import Issuer
from perdure.values.loggable import text_of


class WorkflowLogger:
    """Takes `%` arguments as `logging` does, and fields by keyword or in `extra`."""

    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer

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
        if self._issuer.replaying:
            return
        if not isinstance(extra, Mapping | None):
            extra = {"extra": extra}
        fields = {text_of(name): value for name, value in (extra or {}).items()} | fields
        if isinstance(exc_info, BaseException):
            fields["exception"] = "".join(traceback.format_exception(exc_info))
        elif exc_info:
            fields["exception"] = traceback.format_exc()
        runner = self._issuer.runner
        ids = {"workflow_id": runner.workflow_id, "workflow": runner.workflow_name}
        self._issuer.log(level, _formatted(message, args), **(fields | ids))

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
