"""Only sweeps that have something to do are run, and step recovery does not go on for ever."""

import pytest

from perdure.local.sweeps import IDLE_SWEEPS, SweepSchedule
from perdure.model.clock import HOUR, MINUTE

YEAR = 365 * 24 * HOUR


@pytest.fixture
def schedule(account):
    return SweepSchedule(account)


def set_due(account, workflow, at, shard="0"):
    item = {"id": {"S": workflow}, "due_shard": {"S": shard}, "due_at": {"N": str(at)}}
    account.client("dynamodb").put_item(TableName=account.deployment.workflows_table, Item=item)


def add_step(account, **times):
    item = {"run": {"S": "r"}, "number": {"N": "0"}} | {k: {"N": str(v)} for k, v in times.items()}
    account.client("dynamodb").put_item(TableName=account.deployment.steps_table, Item=item)


def sweep_times(account, schedule, now, until):
    """The times of the sweeps, while one workflow asks for another every 15 minutes."""
    sweeps = []
    set_due(account, "stuck", now)
    while (now := schedule.next_at(now)) is not None and now < until and len(sweeps) < 100:
        schedule.note_sweep(now)
        sweeps.append(now)
        set_due(account, "stuck", now + 15 * MINUTE)
    return sweeps


def test_the_next_sweep_is_the_first_minute_to_come_at_which_a_row_is_due(account, schedule):
    set_due(account, "blocked", 1, shard="blocked")
    assert schedule.next_at(0) is None
    set_due(account, "sleeper", YEAR + 1)
    assert schedule.next_at(0) == YEAR + MINUTE
    assert schedule.next_at(2 * YEAR) == 2 * YEAR + MINUTE
    assert (schedule.is_due(YEAR), schedule.is_due(YEAR + 1)) == (False, True)


def test_a_stuck_workflow_is_left_to_rest_until_something_happens(account, schedule):
    sweeps = sweep_times(account, schedule, 0, YEAR)
    assert len(sweeps) == IDLE_SWEEPS
    assert schedule.next_at(sweeps[-1]) is None
    add_step(account)
    assert schedule.next_at(sweeps[-1]) == sweeps[-1] + 15 * MINUTE


def test_a_resting_workflow_does_not_delay_another(account, schedule):
    set_due(account, "sleeper", YEAR)
    sweeps = sweep_times(account, schedule, 0, YEAR)
    assert (len(sweeps), schedule.next_at(sweeps[-1])) == (IDLE_SWEEPS, YEAR)


def test_a_resting_workflow_is_swept_in_time_to_arm_its_timer(account, schedule):
    add_step(account, deadline=YEAR)
    late = sweep_times(account, schedule, 0, 2 * YEAR)[IDLE_SWEEPS:]
    assert [(at - YEAR) // MINUTE for at in late] == [-16, -1, 14]
