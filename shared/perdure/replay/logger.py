"""`ctx.logger`: structured, and silent during replay so that each line appears once."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Mapping
from functools import partialmethod
from typing import Any

from perdure.replay.issuer import Issuer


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
        exc_info: bool = False,
        **fields: Any,
    ) -> None:
        if self._issuer.replaying:
            return
        try:
            text = str(message) % args if args else str(message)
        except (TypeError, ValueError):
            # A replay formats nothing, so raising here would set the first run apart from it.
            text = f"{message} {args!r}"
        if exc_info:
            fields["exception"] = traceback.format_exc()
        runner = self._issuer.runner
        ids = {"workflow_id": runner.workflow_id, "workflow": runner.workflow_name}
        self._issuer.log(level, text, **{**(extra or {}), **fields, **ids})

    debug = partialmethod(log, logging.DEBUG)
    info = partialmethod(log, logging.INFO)
    warning = partialmethod(log, logging.WARNING)
    error = partialmethod(log, logging.ERROR)
    exception = partialmethod(log, logging.ERROR, exc_info=True)
