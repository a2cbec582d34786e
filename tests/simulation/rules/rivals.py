"""The guards of an answer to one wait, and of a fork's key."""

from tests.simulation.rules import Guard

GUARDS = (
    Guard(
        "answer-fence",
        "An answer is stored only if the run stands as it did when its wait was found open.",
        "It is stored as any event is.",
        "rivals",
        0,
        (("engine/recovery/answering.py", "count._replace(expect=fence)", "count"),),
    ),
    Guard(
        "answer-wait",
        "An answer whose wait has ended goes to no later wait.",
        "Any wait of that name takes it.",
        "rivals",
        0,
        (("engine/turn/deliver.py", "not inbox.is_for(event, wait)", "False"),),
    ),
    Guard(
        "fork-key",
        "A fork is published in the transaction that uses up its key.",
        "A key that has been used is overwritten.",
        "rivals",
        0,
        (("engine/rewind/fork.py", "Create(key._replace(", "Put(key._replace("),),
    ),
)
