"""The ten rules at the head of `model/workflow_states.py`, by their numbers."""

from tests.simulation.rules import Guard

GUARDS = (
    Guard(
        "1",
        "A turn commits only on the run, generation and turn that it read.",
        "The turn is ignored. Guarded twice, by the fence and by a read after a refusal: both go.",
        "events",
        19,
        (
            ("model/workflow_states.py", ', "turn": workflow.turn}', "}"),
            ("engine/turn/commit.py", " or current.turn != before.turn", ""),
        ),
    ),
    Guard(
        "2",
        "Whatever wakes a workflow makes it due, and a turn that missed it leaves it due.",
        "A commit no longer compares the count of wakes.",
        "events",
        129,
        (("model/workflow_states.py", ', "wakes": before.wakes}', "}"),),
    ),
    Guard(
        "3",
        "After its claim, a worker starts a step only if the workflow still runs that generation.",
        "The worker does not look. Guarded twice, by state and by generation: both go.",
        "chain",
        0,
        (
            (
                "model/step_states.py",
                "return is_current and workflow.state in ACTIVE",
                "return True",
            ),
        ),
    ),
    Guard(
        "4",
        "The workflow row's counts are trusted: a journal that reads short is read again.",
        "Calls are not counted against the rows that came back.",
        "events",
        95,
        (("engine/snapshot.py", "    ordinals = [", "    return\n    ordinals = ["),),
    ),
    Guard(
        "5",
        "A parent's step takes an outcome only from the child, and the finish, that it awaits.",
        "Any finish of the child will do.",
        "nested",
        117,
        (("engine/turn/children.py", "if not is_awaited or (parent.run", "if (parent.run"),),
    ),
    Guard(
        "6",
        "Events are numbered by the workflow row, and each goes to one open wait, in order.",
        "A sender does not check its number. Guarded twice, on the row and the event: both go.",
        "events",
        0,
        (
            ("model/workflow_states.py", ', "events_sent": workflow.events_sent}', "}"),
            ("engine/lifecycle/events.py", "append(Create(event))", "append(Put(event))"),
            ("engine/lifecycle/events.py", "import Check, Create,", "import Put, Check, Create,"),
        ),
    ),
    Guard(
        "7",
        "What a finish still owes is fenced by its generation, so it cannot undo a resume.",
        "Children are canceled whatever became of the parent. Guarded twice, by a read and by "
        "the write's condition: both go.",
        "nested",
        0,
        (
            ("engine/lifecycle/cancel.py", ", Check(parent, generation_fence(parent)))", ")"),
            ("engine/lifecycle/cancel.py", "return current if is_same else None", "return current"),
        ),
    ),
    Guard(
        "8",
        "Each batch of a rewind is fenced, so one that comes late cannot touch the new run.",
        "Batches are written with no fence.",
        "chain",
        1023,
        (("engine/rewind/apply.py", "engine.db.write(fence, *batch)", "engine.db.write(*batch)"),),
    ),
    Guard(
        "9",
        "A deletion marks the workflow first, for good, and removes its row last.",
        "The row is removed first.",
        "chain",
        0,
        (
            (
                "engine/lifecycle/delete.py",
                "    if not _purge_journal(engine, workflow, todo):",
                "    engine.db.attempt(Delete(workflow))\n"
                "    if not _purge_journal(engine, workflow, todo):",
            ),
        ),
    ),
    Guard(
        "10",
        "No wake-up is swallowed: each send has its own deduplication id, and a lost commit is "
        "tried again.",
        "The id is made from the message.",
        "events",
        0,
        (
            (
                "store/queues.py",
                'f"{self._caller.entropy.getrandbits(96):024x}"',
                'entry["MessageBody"]',
            ),
        ),
    ),
)
