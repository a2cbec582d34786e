"""All that has been committed, as records, for the checks to read without making a call."""

from collections import defaultdict

from perdure.engine import snapshot
from perdure.model import records, references, side_records
from perdure.model.keys import INPUT_NUMBER
from perdure.model.order_log import LogPage
from perdure.model.records import Step
from perdure.model.schedule_states import ScheduleRow
from perdure.model.side_records import BufferedEvent
from perdure.model.tags import TagEntry
from perdure.model.writes import difference
from perdure.replay.exported_arguments import Loader
from perdure.store.models import SHAPES, journal_row
from perdure.store.payloads import is_pointer
from perdure.values import failures, packing
from perdure.values.tagged import loads
from tests.simulation.backend import LEDGER

_EVENT_ROWS = {
    "letter": BufferedEvent,
    "id": side_records.EventToken,
    "key": side_records.DedupKey,
    "fork": side_records.ForkKey,
}
_CONFIG_ROWS = {
    "finish": side_records.FinishOutbox,
    "retired": side_records.RetiredRun,
    "spill": side_records.PendingUpload,
    "pools": side_records.PoolSettings,
    "gate": side_records.Limiter,
    "tag": TagEntry,
    "schedules": ScheduleRow,
}
_NOT_SHOWN = {"birth", "writer", "revision", "tail", "origin", "seeds", "version", "created_at"}


class Mirror:
    def __init__(self, objects):
        self._objects = objects
        self.workflows = {}
        self.journals = defaultdict(dict)
        self.inboxes = defaultdict(dict)
        self.config = {}
        self.ledger = {}

    def apply(self, changes):
        """Takes items, and returns the same changes as (old record, new record)."""
        applied = []
        for table, item, is_deleted in changes:
            if table == LEDGER:
                self.ledger[item["key"]["S"]] = int(item["balance"]["N"])
                continue
            row = _record(table, item)
            rows, key = self._place(table, row)
            applied.append((rows.get(key), None if is_deleted else row))
            if is_deleted:
                del rows[key]
            else:
                rows[key] = row
        return applied

    def rows(self):
        nested = (*self.journals.values(), *self.inboxes.values(), self.workflows, self.config)
        return [row for rows in nested for row in rows.values()]

    def owner(self, run):
        """The workflow whose journal this is now."""
        return next((each for each in self.workflows.values() if each.run == run), None)

    def steps(self, workflow):
        return [row for row in self.journals[workflow.run].values() if isinstance(row, Step)]

    def run_input(self, workflow):
        return self.journals[workflow.run][INPUT_NUMBER]

    def buffered_events(self, workflow):
        return [
            row for row in self.inboxes[workflow.inbox].values() if isinstance(row, BufferedEvent)
        ]

    def order(self, workflow):
        pages = [row for row in self.journals[workflow.run].values() if isinstance(row, LogPage)]
        return snapshot.entries_from(workflow, pages, 0)

    def awaited(self, workflow):
        """The steps whose outcomes the code has yet to see."""
        seen = {number for number, _ in self.order(workflow)}
        calls = (step for step in self.steps(workflow) if step.ordinal is not None)
        return [s for s in calls if s.number not in seen and s.withdrawn is None and not s.is_patch]

    def load(self, payload):
        if (reference := references.parse(payload)) is not None:
            rows = self.journals[reference.run]
            steps = {number: row for number, row in rows.items() if number >= 0}
            return Loader(rows[INPUT_NUMBER], steps, self.load).load(payload)
        return packing.expand(
            self._objects[payload[1:].decode()] if is_pointer(payload) else payload
        )

    def value(self, payload):
        return loads(self.load(payload))

    def error_type(self, row):
        return failures.describe(self.load(row.error)).type.rpartition(".")[2]

    def is_asking(self, row):
        """Whether this is a workflow that is blocked until a user answers its question."""
        is_blocked = isinstance(row, records.Workflow) and row.state == records.State.BLOCKED
        return is_blocked and self.error_type(row) == "ResumeUnsafe"

    def _place(self, table, row):
        match table:
            case "workflows":
                return self.workflows, row.id
            case "steps":
                return self.journals[row.run], row.number
            case "events":
                return self.inboxes[row.inbox], row.slot
        return self.config, (row.scope, row.slot)


def _record(table, item):
    if table == "steps":
        return journal_row(item)
    if table == "workflows":
        kind = records.Workflow
    elif table == "events":
        kind = _EVENT_ROWS.get(item["slot"]["S"].partition("#")[0], side_records.RewindRecord)
    elif item["slot"]["S"].startswith("line#"):
        kind = side_records.Waiter
    else:
        kind = _CONFIG_ROWS[item["scope"]["S"].partition("#")[0]]
    return SHAPES[kind].from_item(item)


def name_of(row):
    keys = [f"{getattr(row, key)!s:.14}" for key in SHAPES[type(row)].key_names]
    return f"{type(row).__name__} {'/'.join(keys)}"


def describe(old, new, start):
    """One line of a trace. Times are in seconds from `start`."""
    if new is None:
        return f"- {name_of(old)}"
    blank = type(new)(*(new._field_defaults.get(name) for name in new._fields))

    def show(name, value):
        if isinstance(value, int) and value > start // 2:
            return f"{(value - start) / 1000:.3f}s"
        if isinstance(value, bytes):  # a stack holds paths, and so differs from place to place
            return f"{value[1:].decode():.40}" if value[:1] == b"j" and name != "error" else "..."
        return f"{value!s:.{60 if name == 'holds' else 14}}"

    hidden = _NOT_SHOWN.union(SHAPES[type(new)].key_names)
    changed = difference(old or blank, new).items()
    fields = " ".join(
        f"{name}={show(name, value)}" for name, value in changed if name not in hidden
    )
    return f"{'~' if old else '+'} {name_of(new)} {fields}"
