"""The rules that keep arguments whole when they are stored as references to their journal."""

from tests.simulation.rules import Guard

GUARDS = (
    Guard(
        "detach",
        "A rewind stores arguments whole before it changes or drops what they refer to.",
        "They stay as references.",
        "conversation",
        0,
        (("engine/rewind/apply.py", "in detach.dependents(engine, journal, plan):", "in ():"),),
    ),
    Guard(
        "fork-references",
        "A fork's references lead to its own steps, so that it outlives the original.",
        "They lead to the original's.",
        "conversation",
        18,
        (("engine/rewind/fork.py", "_replace(run=fork.run, pieces=", "_replace(pieces="),),
    ),
)
