"""Runs that format 1's release left failed, or in the middle of a resume, keep the contract.

`resumes.json` was written by that release: `python -m tests.format.resumed_app` with its source
on the path. Like every released dump, it is never written again.
"""

import pytest

from perdure import ResumeUnsafe
from perdure.local import state
from perdure.model.clock import to_datetime
from perdure.testing import LocalRuntime
from tests.format import resumed_app
from tests.format.resumed_app import DUMP, app


@pytest.fixture
def runtime():
    dump = state.parse(DUMP.read_bytes())
    resumed_app.ran.clear()
    with LocalRuntime(app, start=to_datetime(dump.saved_at + 3_600_000)) as runtime:
        state.restore(dump, runtime.account, runtime.triggers, dump.saved_at)
        yield runtime


def resumed(runtime, id):
    if id.endswith("failed"):
        runtime.client.resume(id)
    runtime.advance(120)
    return runtime.client.handle(id)


def ran(id):
    return [label for run, label in resumed_app.ran if run == id]


@pytest.mark.parametrize("left", ["failed", "rewinding", "rewound"])
def test_a_loop_goes_on_with_only_its_failed_round(runtime, left):
    handle = resumed(runtime, f"loop {left}")
    runtime.client.send_event(handle.id, "approval", "for a")

    assert handle.result() == {item: f"for {item}" for item in "abc"}
    assert ran(handle.id) == ["check a", "pay a"]


@pytest.mark.parametrize("left", ["failed", "rewinding"])
def test_nothing_ships_after_a_refund(runtime, left):
    with pytest.raises(ResumeUnsafe) as caught:
        runtime.client.resume(resumed(runtime, f"refunded {left}").id)

    assert (caught.value.steps, ran(f"refunded {left}")) == ([2], [])


@pytest.mark.parametrize("left", ["failed", "rewinding", "rewound"])
def test_a_charge_with_a_new_memo_is_not_made_again(runtime, left):
    handle = resumed(runtime, f"stamped {left}")
    assert handle.status().error.type == "ResumeUnsafe"

    runtime.client.resume(handle.id, keep=[1, 2])
    handle.result()
    assert ran(handle.id) == ["charge a"]
