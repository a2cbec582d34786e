"""Puts the code's custom status on the workflow's row, in the commit that the turn makes anyway.

The code decides it afresh in every execution, so a replay or a rewind has nothing to restore.
"""

from __future__ import annotations

import hashlib

from perdure.engine.turn.changes import Changes
from perdure.model.records import Workflow

# Every later write of the row pays for it again, so a larger one goes to S3.
_INLINE_BYTES = 4 * 1024


def updated(changes: Changes, workflow: Workflow) -> Workflow:
    payloads, data = changes.engine.payloads, changes.run.execution.custom_status
    digest = None if data is None else hashlib.sha256(data).digest()[:16]
    if digest == workflow.custom_digest:
        return workflow
    changes.garbage.append(workflow.custom_status)
    # It belongs to the inbox, because it is shown until a run that continued has its first turn.
    packed = data and payloads.pack(data, workflow.inbox, workflow.id, _INLINE_BYTES)
    return workflow._replace(custom_status=packed, custom_digest=digest)
