"""`ctx.logger`: structured, and silent during replay so that each line appears once."""

from __future__ import annotations

from perdure.replay.issuer import Issuer
from perdure.sdk.logger import Logger


class WorkflowLogger(Logger):
    def __init__(self, issuer: Issuer) -> None:
        ids = {"workflow_id": issuer.runner.workflow_id, "workflow": issuer.runner.workflow_name}
        super().__init__(issuer.log, ids, is_silent=lambda: issuer.replaying)
