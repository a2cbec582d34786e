"""Whatever happens to the values that arguments refer to, each step keeps its own."""

import pytest

from perdure import App, WorkflowFailed
from perdure.model.records import Step
from perdure.model.writes import Update, key
from perdure.testing import replay
from perdure_functions.container import Container
from tests.histories.chat import Chat, prefixes, shown, stored_bytes, text

OPENING = text("opening")


@pytest.fixture
def chat(app):
    return Chat(app)


def fail(handle):
    with pytest.raises(WorkflowFailed) as caught:
        handle.result()
    return caught.value


def test_a_restart_builds_on_the_new_replies(client, chat):
    handle = client.start(chat.talk, OPENING, 6)
    before = handle.result()
    chat.mood = "second"

    client.restart(handle.id, 3)

    after = handle.result()
    assert after[:4] == before[:4] and after[4:] != before[4:]
    assert chat.histories(handle.id)[6:] == prefixes(after)[3:]
    assert shown(client, handle.id) == prefixes(after)


@pytest.mark.parametrize("size", [1000, 40_000], ids=["in rows", "in S3"])
def test_a_fork_outlives_the_history_that_it_was_copied_from(app, client, runtime, size):
    chat = Chat(app, size)
    original = client.start(chat.talk, OPENING, 6)
    original.result()
    once = stored_bytes(runtime)
    client.configure("default", max_parallelism=0)

    fork = client.fork(original.id, 5)
    client.cleanup(original.id)
    client.configure("default", max_parallelism=5)

    history = fork.result()
    assert chat.histories(fork.id) == [history[:6]]
    assert shown(client, fork.id) == prefixes(history)
    assert stored_bytes(runtime) < 1.1 * once


def test_a_supplied_result_goes_into_the_history(client, chat):
    chat.down_at = 4
    handle = client.start(chat.talk, OPENING, 6)
    fail(handle)

    client.resume(handle.id, results={3: text("supplied")})

    history = handle.result()
    assert history[4] == text("supplied")
    assert chat.histories(handle.id) == shown(client, handle.id) == prefixes(history)


def test_a_kept_step_keeps_its_arguments_when_their_source_runs_again(app, client, runtime):
    chat = Chat(app, unstable_args=True)
    chat.down_at = 6
    handle = client.start(chat.talk, OPENING, 7)
    fail(handle)
    before = shown(client, handle.id)
    chat.mood, chat.down_at = "second", None

    client.resume(handle.id, rerun=[1], keep=[2, 3, 4])
    exported_midway = client.export(handle.id)

    history = handle.result()
    assert history[2] == text(("second", 2))
    assert shown(client, handle.id) == [*before[:5], history[:6], history[:7]]
    assert chat.histories(handle.id)[6:] == [history[:2], history[:6], history[:7]]
    assert exported_midway["steps"][2]["args"] == {"history": before[2]}


def test_a_fork_of_a_run_that_was_canceled_in_mid_rewind(app, client):
    chat = Chat(app, size=6000, unstable_args=True)
    chat.down_at = 5
    handle = client.start(chat.talk, OPENING, 5)
    fail(handle)
    before, chat.mood, chat.down_at = shown(client, handle.id), "second", None
    client.resume(handle.id, rerun=[1], keep=[2, 3])
    client.cancel(handle.id)

    fork = client.fork(handle.id)
    client.cleanup(handle.id)

    fork.result()
    assert shown(client, fork.id)[:4] == before[:4]


def test_a_step_whose_base_is_given_new_arguments_keeps_its_own(app, client, runtime):
    notes, given = [text(n) for n in range(3)], []

    def release(edition):
        app = App()

        @app.action
        def check(history: list[str], strict: bool) -> None:
            given.append(history)
            if strict and edition == "old":
                raise ValueError("Too strict.")

        @app.workflow
        async def review(ctx) -> None:
            with ctx.scope("first"):
                first = ctx.run(check, notes if edition == "old" else notes[::-1], True)
                await ctx.sleep(1)
            with ctx.scope("second"):
                await ctx.run(check, [*notes, "and this"], False)
            await first

        return app

    runtime.deploy(release("old"))
    handle = client.start("review")
    fail(handle)
    runtime.deploy(release("new"))

    client.resume(handle.id)

    handle.result()
    assert given == [notes, [*notes, "and this"], notes[::-1]]
    assert list(client.list_steps(handle.id))[2].args["history"] == [*notes, "and this"]


def test_new_steps_get_todays_prompt_after_an_edit_of_an_unstable_one(client, runtime):
    def release(prompt):
        app = App()
        chat = Chat(app, unstable_args=True)

        @app.workflow
        async def assist(ctx) -> list[str]:
            history = [prompt]
            for turn in range(6):
                if turn == 4:
                    await ctx.wait_for_event("go")
                history.append(await ctx.options(run_after=1).run(chat.ask, history))
            return history

        runtime.deploy(app)
        return chat

    release(text("old prompt"))
    handle = client.start("assist")
    runtime.advance(10)
    chat = release(text("new prompt", 700))
    client.send_event(handle.id, "go")

    history = handle.result()
    assert history[0] == text("new prompt", 700)
    assert chat.histories(handle.id) == [history[:5], history[:6]]
    replay(runtime.app, client.export(handle.id))


def test_a_history_goes_on_after_continue_as_new(app, client, chat):
    @app.workflow
    async def forever(ctx, history: list[str]) -> list[str]:
        for _ in range(2):
            history.append(await ctx.options(run_after=1).run(chat.ask, history))
        if len(history) < 6:
            await ctx.continue_as_new(history)
        return history

    handle = client.start(forever, [OPENING])

    assert prefixes(handle.result()) == chat.histories(handle.id)


def test_a_step_never_runs_if_what_it_refers_to_has_been_tampered_with(client, runtime, chat):
    chat.down_at = 3
    handle = client.start(chat.talk, OPENING, 3)
    fail(handle)
    engine = Container(runtime.app, runtime.deployment, runtime.account.aws("step")).engine
    client.configure("default", max_parallelism=0)
    client.resume(handle.id)
    runtime.run_until_idle()
    other = f'j"{text("other")}"'.encode()
    engine.db.write(Update(key(Step, engine.workflow(handle.id).run, 0), {"result": other}))
    chat.given.clear()

    client.configure("default", max_parallelism=5)
    runtime.run_until_idle()

    last = list(client.list_steps(handle.id))[2]
    assert (chat.given, last.state, last.args) == ([], "failed", None)
    assert "one of those has changed" in last.error.message
    assert "one of those has changed" in last.unreadable["args"]


def test_a_deletion_leaves_no_object_behind(app, client, runtime, chat):
    @app.workflow
    async def annotate(ctx, opening: str) -> None:
        await ctx.run(chat.ask, [opening, text("too long for a row", 12_000)])

    handle = client.start(annotate, text("opening", 8000))
    handle.result()

    client.cleanup(handle.id)

    assert stored_bytes(runtime) == 0
