"""A run's timeout, and a detached start."""

from tests.simulation.rules import Guard

GUARDS = (
    Guard(
        "timeout-due",
        "A run is due by its timeout, whatever it waits for.",
        "Only its timers make it due.",
        "deadlines",
        0,
        (("engine/turn/commit.py", ", timeout.pending_at(changes.run)", ""),),
    ),
    Guard(
        "timeout-again",
        "A rewind gives a run its whole time again.",
        "The old deadline stands.",
        "deadlines",
        1,
        (("model/workflow_states.py", "        timeout_at=timeout_from(workflow, now),\n", ""),),
    ),
    Guard(
        "timeout-cause",
        "Each cancel in the order log says whether the timeout caused it.",
        "Any graceful cancel of a run with a timeout counts as that timeout.",
        "deadlines",
        1,
        (("engine/turn/timeout.py", "not workflow.cancel_requested", "bool(workflow.timeout)"),),
    ),
    Guard(
        "timeout-children",
        "A timeout cancels every child, and not only those that the code withdrew.",
        "The others run on, as after any failure.",
        "deadlines",
        3,
        (("engine/turn/ending.py", ", *run.steps.children", ""),),
    ),
    Guard(
        "detached-commit",
        "A detached run is created by the commit that records its id, even one that ends the run.",
        "Such a commit leaves it out, as it does a child.",
        "deadlines",
        14,
        (
            (
                "engine/turn/commit.py",
                "    detached.add_to(",
                "    execution.ending or detached.add_to(",
            ),
        ),
    ),
)
