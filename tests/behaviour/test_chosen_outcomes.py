"""`on_complete_states` runs the hook for some outcomes only."""

import pytest

from perdure import Completion, Context, InvalidRequest
from tests.behaviour.looking import failure, leftovers


@pytest.fixture
def told(app):
    told = []

    @app.action
    def tell(done: Completion) -> None:
        told.append(done.state)

    return told


@pytest.mark.parametrize("states", [["failed"], {"completed", "canceled"}], ids=["list", "set"])
def test_the_hook_runs_for_the_chosen_outcomes_only(runtime, client, do, broken, told, states):
    broken.add("bad")
    starter = client.options(on_complete="tell", on_complete_states=states)
    starter.start(do, "good")
    starter.start(do, "bad")
    client.cancel(starter.options(run_after=60).start(do, "late").id)
    runtime.advance(3600)
    assert sorted(told) == sorted(states)
    client.cleanup_all()
    runtime.run_until_idle()
    assert leftovers(runtime) == []


def test_the_choice_holds_after_continuing_resuming_and_forking(
    app, runtime, client, do, broken, told
):
    @app.workflow
    async def twice(ctx: Context, is_first: bool) -> None:
        await ctx.run(do, "first" if is_first else "second")
        if is_first:
            ctx.continue_as_new(False)

    broken.add("second")
    handle = client.options(on_complete="tell", on_complete_states=["failed"]).start(twice, True)
    failure(handle)
    broken.clear()
    client.resume(handle.id)
    handle.result()
    client.fork(handle.id, 0).result()
    runtime.run_until_idle()
    assert told == ["failed"]


def test_a_choice_that_cannot_work_is_refused(client, do, told):
    for options, message in [
        ({"on_complete_states": ["failed"]}, "needs an on_complete"),
        ({"on_complete": "tell", "on_complete_states": []}, "at least one state"),
        ({"on_complete": "tell", "on_complete_states": "failed"}, "is a list such as"),
        ({"on_complete": "tell", "on_complete_states": ["blocked"]}, "'failed' or 'canceled'"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            client.options(**options).start(do, "a")
