"""Generated programs in which an answer is easy to misapply. Each is rare among the seeds."""

import pytest

from tests.differential.run import run_seeds, tell

HARD = {
    "a counter gives a call the arguments of the next item's step": 106,
    "only a failure in another task leads to a call": 245,
    "an id changes after the rehearsal has seen its step": 325,
    "the step that a kept fallback handled is rerun": 544,
    "a later item's call has the time that a waived step had": 666,
    "the failed round fails again, before its steps to be rerun": 680,
    "a queue's item is like another's step to be rerun": 1024,
    "the failed round's last call is like the next round's": 1075,
    "a call has the inner loop's counter of the next item's step": 1154,
    "a new call is like the last of a round whose arguments are waived": 1338,
    "lines move, and another line calls the function of a kept step": 1357,
    "a failed child takes the result of a step that is rerun": 1531,
    "a rerun delays a task that drew a random value first": 1632,
    "an inner loop of calls with no arguments": 1734,
    "the failed round waits for an event that is named for its item": 2059,
    "a task's draw falls away well before the next one": 2282,
    "a fix adds a call to a scope that repeats a call": 2336,
    "a failed child's arguments are corrected among its siblings": 2758,
    "a kept step's line has moved and its arguments have changed": 3000,
    "the next round takes the other branch": 3005,
    "a worker takes an item whose steps are behind another's": 3130,
    "the rehearsal cannot make up an event that the code can use": 3543,
    "a wait is like one behind a step that the operator has kept": 3698,
    "a second rerun removes the doubt that the first answered": 3770,
    "a new call is the second of a gather": 3884,
    "only the failed item makes the round's first call": 4295,
    "the step before the next round's approval is dropped": 4415,
    "a fallback has new arguments, and what it handled is dropped": 4599,
}


@pytest.mark.parametrize("story", HARD)
def test_a_resume_is_right_or_asks_when(story):
    (report,) = run_seeds([HARD[story]])
    assert not report.violation, tell(report)
