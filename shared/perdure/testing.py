"""Run workflows in tests: the real handlers, on moto, with a virtual clock."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perdure.errors import InvalidValue, JournalMismatch
from perdure.replay import archive
from perdure.sdk.app import App
from perdure.sdk.ctrl_c import marking_ctrl_c

try:
    from perdure.local.runtime import LocalRuntime
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("moto", "time_machine"):
        raise
    raise ModuleNotFoundError(
        f"perdure.testing needs {error.name}, which comes with Perdure's `local` extra. "
        "Install Perdure as 'perdure[local]'.",
        name=error.name,
    ) from error

__all__ = ["LocalRuntime", "replay"]


def replay(app: App, journal: str | os.PathLike[str] | Mapping[str, Any]) -> None:
    """Raise `JournalMismatch` if an exported journal would block under `app`. No step runs.

    `journal` is what `Client.export` returned, or a file that `perdure export` wrote.
    """
    document: Any = journal
    if not isinstance(journal, Mapping):
        try:
            document = json.loads(Path(journal).read_bytes())
        except (ValueError, RecursionError) as error:
            raise InvalidValue(f"{journal} is not a journal: it is not JSON ({error}).") from None
    with marking_ctrl_c():
        problem = archive.replay(app, document)
    if problem is not None:
        raise JournalMismatch(problem.message)
