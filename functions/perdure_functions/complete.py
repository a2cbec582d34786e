"""Does what finished workflows owe, and handles alarms, schedules' ticks and deletions."""

from __future__ import annotations

from functools import partial
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.engine.background import outbox
from perdure_functions import batch
from perdure_functions.container import invocation


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    with invocation(context) as engine:
        engine.use_log_level()
        return batch.process(engine, event, partial(outbox.handle, engine))
