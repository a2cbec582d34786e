"""Reads the outcomes of steps. That may take I/O, so it is never done while the code runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from perdure.errors import EventError, InvalidValue
from perdure.model.clock import Millis
from perdure.model.records import CANCEL, Entry, Payload, Step, StepKind, StepState
from perdure.replay.commands import Call
from perdure.values import failures

Load: TypeAlias = Callable[[Payload], bytes]
# A step, or None for a graceful cancel; when the code sees it; its result or error.
Outcome: TypeAlias = tuple[Step | None, Millis, bytes]

_BATCH_BYTES = 2**20
_FAILED = StepState.FAILED  # Python 3.11 is slow to look a member up


class Raised(NamedTuple):
    error: Exception


def load_one(step: Step, at: Millis, load: Load) -> Outcome:
    return step, at, load((step.error if step.state == _FAILED else step.result) or b"jnull")


def load_all(
    entries: Iterable[Entry], steps: Mapping[int, Step], load: Load
) -> Iterator[list[Outcome]]:
    """In batches, since entering the event loop costs a fifth as much as replaying a step."""
    batch: list[Outcome] = []
    size = 0
    for number, at in entries:
        batch.append((None, at, b"") if number == CANCEL else load_one(steps[number], at, load))
        if (size := size + len(batch[-1][2])) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def decode(call: Call, step: Step, data: bytes) -> object:
    """A value, or `Raised`. Raises `InvalidValue` if the code can no longer read a result."""
    if step.state == _FAILED:
        facts = {"number": step.number, "attempts": step.attempts}
        return Raised(failures.rebuild(data, name=step.name, **facts))
    try:
        return call.decode(data)
    except InvalidValue as error:
        if call.kind is not StepKind.EVENT:
            raise
        return Raised(EventError(f'Event "{step.name}" has the wrong type. {error}'))
