"""CPU for importing the step handler, from compiled bytecode as in a deployment's bundle."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence

from benchmarks.figures import Figure
from benchmarks.processes import answer, interpreter

# What the handler uses of each library, in the order that is quickest.
LIBRARIES = """
import boto3
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from aws_lambda_powertools.metrics import EphemeralMetrics
from aws_lambda_powertools.utilities.batch import BatchProcessor
from pydantic import BaseModel, TypeAdapter
from pynamodb.models import Model
"""
HANDLER = "import perdure_functions.step; from perdure import App, Context"

_ROUNDS = 31
_TIMER = """
import sys, time
began = time.process_time()
exec(sys.argv[1])
print(time.process_time() - began)
"""


def imports() -> Iterator[Figure]:
    """Each is the median ratio of 31 rounds of fresh processes."""
    boto3, libraries, handler, sdk = _seconds(
        (sys.executable, "import boto3"),
        (sys.executable, LIBRARIES),
        (sys.executable, HANDLER),
        (interpreter("PEERS_PYTHON"), "import aws_durable_execution_sdk_python"),
    )
    over = _ratio(handler, libraries) - 1
    note = f"at best {min(handler) * 1000:.0f} against {min(libraries) * 1000:.0f} ms"
    yield Figure("Step handler, over its libraries", over, "{:+.1%}", note=note)
    for name, times in {"Its libraries": libraries, "Handler": handler, "AWS's SDK": sdk}.items():
        yield Figure(f"{name}, against boto3 alone", _ratio(times, boto3), "{:.2f} times")


def _ratio(times: Sequence[float], others: Sequence[float]) -> float:
    return statistics.median(one / other for one, other in zip(times, others, strict=True))


def _seconds(*trials: tuple[str, str]) -> list[Sequence[float]]:
    """A trial is an interpreter and its statements. They take turns, to share the noise."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [
            [answer(python, "-c", _TIMER, code, environment=environment) for python, code in trials]
            for _ in range(1 + _ROUNDS)  # the first compiles
        ]
    return list(zip(*rounds[1:], strict=True))
