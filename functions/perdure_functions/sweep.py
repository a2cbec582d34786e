"""Runs every minute, and wakes whatever is overdue."""

from __future__ import annotations

from aws_lambda_powertools.utilities.typing import LambdaContext

from perdure.engine.background.sweeper import sweep
from perdure_functions.container import invocation


def handler(event: object, context: LambdaContext) -> None:
    with invocation(context) as engine:
        sweep(engine)
