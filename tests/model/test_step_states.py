"""A step's transitions, each on a row in every phase. No table is involved."""

import pytest

from perdure import Retry
from perdure.model import step_states as states
from perdure.model import workflow_states
from perdure.model.clock import HOUR
from perdure.model.messages import Delayed, Work
from perdure.model.records import Step
from perdure.model.state_machine import IllegalTransition
from perdure.model.step_states import MACHINE, Phase, phase
from perdure.model.writes import Update

NOW = 5000
WORKFLOW = workflow_states.new("id", "order", "run", "inbox", "origin", "birth", now=0)
IDLE = Step("run", 0, "id", "action", "charge", "pending", b"j{}", 0, ordinal=0, pool="default")
CLAIMED = states.claim(IDLE, "token", 1000)
ROWS = {
    Phase.IDLE: IDLE,
    Phase.QUEUED: states.queue(IDLE, 1000),
    Phase.HELD: states.hold(IDLE, "rate", HOUR),
    Phase.CLAIMED: CLAIMED,
    Phase.WAITING: IDLE._replace(kind="workflow", pool=None),
    Phase.COMPLETED: states.complete(CLAIMED, b"result", 2000),
    Phase.FAILED: states.fail(CLAIMED, b"error", 2000),
}
PENDING = "IDLE QUEUED HELD"
ANY = " ".join(each.name for each in Phase)
# Each transition's other arguments, the phases that allow it, and its target unless it stays.
TABLE = {
    "queue": ((NOW,), PENDING, "QUEUED"),
    "hold": (("rate", NOW), PENDING, "HELD"),
    "claim": (("token", NOW), PENDING, "CLAIMED"),
    "report_progress": ((b"j1",), "CLAIMED", None),
    "release": ((NOW,), "CLAIMED", "QUEUED"),
    "fail_attempt": ((b"e", NOW, 1), "CLAIMED", "FAILED"),
    "complete": ((b"r", NOW), "CLAIMED WAITING", "COMPLETED"),
    "fail": ((b"e", NOW), f"{PENDING} CLAIMED WAITING", "FAILED"),
    "poll_again": ((NOW, 0), "COMPLETED", "IDLE"),
    "time_out_poll": ((b"e", NOW), "COMPLETED", "FAILED"),
    "await_child": ((WORKFLOW, 1), "WAITING", None),
    "withdraw": ((3,), ANY, None),
    "reopen": ((1,), f"{PENDING} CLAIMED WAITING", None),
    "make_reusable": ((0,), ANY, None),
    "redeliver": ((1, NOW), "COMPLETED FAILED", None),
    "supply_result": ((b"j1", NOW), "COMPLETED FAILED", "COMPLETED"),
    "forget_outcome": ((), "COMPLETED FAILED", "IDLE"),
    "forget_attempts": ((), f"{PENDING} CLAIMED", "IDLE"),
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


@pytest.mark.parametrize("row", ROWS.values(), ids=[each.name for each in ROWS])
def test_a_reset_step_is_fresh_and_keeps_its_idempotency_key(row):
    after = states.reset(row)
    assert phase(after) is (Phase.WAITING if row.kind == "workflow" else Phase.IDLE)
    assert (after.attempts, after.result, after.error) == (0, None, None)
    assert after.idempotency_key == row.idempotency_key


def test_a_failed_attempt_backs_off_until_the_last():
    step = CLAIMED._replace(retry=Retry(max_attempts=2, initial_backoff=10).to_text())
    again = states.fail_attempt(step, b"e", NOW, jitter=1)
    assert states.work_for(again, NOW) == [Delayed(Work("default", "run", 0), 10_000)]
    last = states.fail_attempt(states.claim(again, "next", NOW), b"e", NOW, jitter=1)
    assert (phase(last), last.attempts) == (Phase.FAILED, 2)


def test_a_step_too_far_off_for_sqs_gets_no_message_yet():
    deferred = states.queue(IDLE._replace(not_before=HOUR), NOW)
    assert (phase(deferred), states.work_for(deferred, NOW)) == (Phase.IDLE, [])


def test_a_released_claim_gives_its_attempt_back():
    released = states.release(CLAIMED, NOW)
    assert (released.after.attempts, released.after.started_at) == (0, None)
    assert released.expect == {"state": "running", "token": "token"}


def test_a_claim_in_one_write_comes_to_the_same_row():
    update = states.claim_unread(Work("default", "run", 0), "token", 1000)
    assert update._replace(row=IDLE).after == CLAIMED._replace(revision=1)


def test_a_step_starts_only_in_its_own_generation_of_a_running_workflow():
    running = workflow_states.run_code(WORKFLOW, NOW)
    failed = workflow_states.fail(running, b"e", b"f", NOW)
    others = [failed, workflow_states.rewind(failed, NOW).after, running._replace(run="next")]
    assert states.may_start(CLAIMED, running)
    assert not any(states.may_start(CLAIMED, each) for each in others)
