"""Which format each row is marked with. A release refuses a format above its own.

A release of format 1 ignores fields that it does not know, so the mark is all that keeps it from
misreading a row while a deploy is under way. New rows are format 2. A row of format 1 stays so
until an update gives it something that such a release would misread.
"""

from typing import Any

from perdure.model.records import RunInput, Step, Workflow
from perdure.model.side_records import Limiter, PoolSettings, Waiter
from perdure.model.writes import Fields

FORMAT = 2
READABLE = (1, 2)

# All the runs of a pool depend on these, so both releases must be able to read them.
_SHARED = (PoolSettings, Limiter, Waiter)

# Format 1's worker claims a step before it reads the step or its workflow, and a refusal after that
# costs an attempt. So none of these is set while a `Work` message of format 1 may still be due, but
# for `starts_sent`: such a release would complete the run, and leave that event unread for good.
UPGRADING_FIELDS: dict[type[Any], frozenset[str]] = {
    Workflow: frozenset({"result", "unpublished", "series", "starts_sent"}),
    RunInput: frozenset({"args", "seeds"}),
    Step: frozenset({"args", "completed_at"}),
}


def of_new(record: type[Any]) -> int:
    """The format of a row that is written whole."""
    return 1 if record in _SHARED else FORMAT


def is_upgrade(record: type[Any], changes: Fields) -> bool:
    """Whether an update that sets these fields, or adds to them, makes its row format 2."""
    return any(changes.get(name) for name in UPGRADING_FIELDS.get(record, ()))
