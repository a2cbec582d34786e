"""A workflow's transitions, each on a row in every phase. No table is involved."""

import pytest

from perdure.model import workflow_states as states
from perdure.model.due_times import AlarmPlan
from perdure.model.state_machine import IllegalTransition
from perdure.model.workflow_states import MACHINE, Phase, phase
from perdure.model.writes import Update

NOW = 5000
STARTING = states.new("id", "order", "run", "inbox", "origin", "birth", now=1000)
RUNNING = states.run_code(STARTING, 2000)._replace(turn=3, wakes=7, patrol_at=9000, alarm_at=8000)
FAILED = states.fail(RUNNING, b"error", b"fatal", 3000)
ROWS = {
    Phase.DRAFT: states.draft_fork(STARTING),
    Phase.CREATED: states.create_only(STARTING),
    Phase.STARTING: STARTING,
    Phase.RUNNING: RUNNING,
    Phase.BLOCKED: states.block(RUNNING, b"mismatch", -5),
    Phase.REWINDING: states.rewind(FAILED, 4000).after,
    Phase.COMPLETED: states.complete(RUNNING, b"result", 3000),
    Phase.FAILED: FAILED,
    Phase.CANCELED: states.cancel(RUNNING, 3000),
    Phase.DELETING: states.mark_deleting(RUNNING, 4000).after,
}
UNFINISHED = "CREATED STARTING RUNNING BLOCKED REWINDING"
# Each transition's other arguments, the phases that allow it, and its target unless it stays.
TABLE = {
    "create_only": ((), "STARTING", "CREATED"),
    "begin": ((NOW,), "CREATED", "STARTING"),
    "ignore_wake": ((), "CREATED", None),
    "draft_fork": ((), "STARTING", "DRAFT"),
    "publish_fork": ((RUNNING,), "DRAFT", "RUNNING"),
    "receive_events": (({"events_sent": 2}, NOW), UNFINISHED, None),
    "receive_answer": ((NOW,), "STARTING RUNNING BLOCKED REWINDING", None),
    "request_cancel": ((NOW,), "RUNNING REWINDING", None),
    "orphan": ((NOW,), "RUNNING REWINDING", None),
    "run_code": ((NOW,), "STARTING RUNNING BLOCKED", "RUNNING"),
    "wait": ((AlarmPlan(None, None, []),), "STARTING RUNNING", None),
    "stay_due": ((NOW, None), "RUNNING", None),
    "adopt_child": ((1,), "RUNNING", None),
    "block": ((b"e", -5), "STARTING RUNNING BLOCKED", "BLOCKED"),
    "continue_as_new": (("next", NOW), "RUNNING", "STARTING"),
    "complete": ((b"r", NOW), "RUNNING", "COMPLETED"),
    "await_publication": ((None, NOW), "COMPLETED", None),
    "clear_unpublished": ((), "COMPLETED", None),
    "fail": ((b"e", b"f", NOW), "RUNNING", "FAILED"),
    "cancel": ((NOW,), UNFINISHED, "CANCELED"),
    "replace": ((STARTING,), "COMPLETED CANCELED", "STARTING"),
    "mark_deleting": ((NOW,), f"{UNFINISHED} DRAFT COMPLETED FAILED CANCELED", "DELETING"),
    "rewind": ((NOW,), "BLOCKED COMPLETED FAILED CANCELED", "REWINDING"),
    "finish_rewind": ((), "REWINDING", "RUNNING"),
    "finish_canceled_rewind": ((), "CANCELED", None),
}


def test_the_table_has_every_phase_and_transition():
    assert {each: phase(row) for each, row in ROWS.items()} == {each: each for each in Phase}
    assert {each.name for each in MACHINE.transitions} == set(TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_a_transition_works_from_its_phases_and_from_no_other(name):
    arguments, sources, target = TABLE[name]
    for source, row in ROWS.items():
        if source.name in sources.split():
            result = getattr(states, name)(row, *arguments)
            after = result.after if isinstance(result, Update) else result
            assert phase(after).name == (target or source.name)
        else:
            with pytest.raises(IllegalTransition, match=f"{name} cannot start from {source.name}"):
                getattr(states, name)(row, *arguments)


@pytest.mark.parametrize("name", ["receive_events", "receive_answer", "request_cancel", "orphan"])
def test_a_wake_makes_the_workflow_due_and_spoils_the_commit_of_a_turn_that_missed_it(name):
    woken = getattr(states, name)(RUNNING._replace(due_at=None), *TABLE[name][0]).after
    commit = states.commit_turn(RUNNING, RUNNING._replace(due_at=None), "writer")
    assert woken.due_at == NOW
    assert commit.expect["wakes"] != woken.wakes
    assert "due_at" not in states.despite_wake(commit).set


def test_a_finish_past_a_wake_still_sets_its_own_due_time():
    before = RUNNING._replace(due_at=None)
    commit = states.commit_turn(before, states.complete(before, b"r", NOW), "writer")
    past = states.despite_wake(commit)
    assert past.set["due_at"] is None
    fence = {"run": "run", "generation": 0, "turn": 3, "cancel_requested": False}
    assert past.expect == {**fence, "starts_sent": 0}


def test_only_a_cancel_a_rewind_and_a_deletion_raise_the_generation():
    raised = {each for each, row in ROWS.items() if row.generation}
    assert raised == {Phase.CANCELED, Phase.REWINDING, Phase.DELETING}


def test_a_finished_workflow_is_due_only_for_its_retention():
    assert (FAILED.due_at, FAILED.patrol_at, FAILED.alarm_at) == (None, None, None)
    assert states.complete(RUNNING._replace(retention=60), b"r", NOW).due_at == NOW + 60


@pytest.mark.parametrize(
    ("was_due", "is_due"), [(9000, 9000), (None, 65_000), (-5, 65_000), (10**9, 65_000)]
)
def test_an_unpublished_finish_is_due_soon_and_afterwards_only_for_its_retention(was_due, is_due):
    completed = states.complete(RUNNING._replace(retention=10**9), b"r", NOW)
    waiting = states.await_publication(completed, was_due, NOW)
    assert waiting.due_at == is_due
    assert states.clear_unpublished(waiting).after == completed


def test_a_rewind_forgets_the_ending_and_what_raced_with_its_read():
    update = states.rewind(FAILED, NOW, logged=2)
    after = update.after
    assert (after.error, after.fatal, after.finished_at, after.finishes) == (None, None, None, 1)
    assert (after.logged, after.due_at) == (2, NOW)
    assert (update.set["answers"], update.set["cancel_requested"]) == (0, False)


def test_a_turn_that_needs_another_commit_keeps_an_overdue_time():
    def due_at(was):
        return states.stay_due(RUNNING._replace(due_at=was), NOW, None).due_at

    assert [due_at(was) for was in (None, -5, 100, NOW + 1)] == [NOW, NOW, 100, NOW]


def test_a_turn_that_has_not_seen_the_first_adopted_child_cannot_commit():
    first = states.adopt_child(RUNNING, 0).after
    second = states.adopt_child(first, 0).after
    assert states.turn_fence(RUNNING) != states.turn_fence(first) == states.turn_fence(second)
