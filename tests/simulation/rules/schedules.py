"""A tick starts exactly one run."""

from tests.simulation.rules import Guard

_ROW, _ENGINE = "model/schedule_states.py", "engine/background/schedules.py"

GUARDS = (
    Guard(
        "tick-fence",
        "Every write of a schedule's row is fenced on the row as it was read.",
        "Whoever writes last wins.",
        "schedules",
        0,
        ((_ROW, 'Put(after, {"writer": before.writer})', "Put(after)"),),
    ),
    Guard(
        "tick-transaction",
        "The transaction that creates a tick's run also moves the row past the tick.",
        "The run is created first, by itself.",
        "schedules",
        0,
        (
            (
                _ENGINE,
                "    _write(engine, before, noted, new)\n",
                "    engine.db.write(*new.writes())\n"
                "    _write(engine, before, noted)\n"
                "    engine.send(new.messages())\n",
            ),
        ),
    ),
    Guard(
        "tick-order",
        "The next tick is later than the last, whichever release and clock works it out.",
        "The clock is trusted.",
        "schedules",
        60,
        ((_ROW, "max(now, row.last_tick)", "now"),),
    ),
    Guard(
        "tick-change",
        "A release that changes the expression first takes a tick that is due.",
        "It counts from now.",
        "schedules",
        0,
        ((_ROW, "None if row.next_at is None else", "None if row.cron != str(ticks) else"),),
    ),
    Guard(
        "tick-removal",
        "A release that lacks a schedule leaves its tick for a while: it may be the older release.",
        "It stops the schedule at once.",
        "schedules",
        0,
        ((_ROW, " and row.due_at <= now", ""),),
    ),
    Guard(
        "tick-overlap",
        "A schedule that skips overlaps starts no run while its last is unfinished.",
        "The last run is taken to have finished.",
        "schedules",
        0,
        ((_ENGINE, "last.visible and last.state not in FINISHED", "False"),),
    ),
)
