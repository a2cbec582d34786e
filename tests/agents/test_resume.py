"""After an outage, an agent goes on from where it was: no question, and nothing paid twice."""

import asyncio
from datetime import timedelta

import pytest
from pydantic_ai import ModelHTTPError, ModelMessagesTypeAdapter

from perdure import App, Context, ResumeUnsafe
from tests.agents.conftest import everywhere
from tests.agents.support import Customer, support_agent
from tests.behaviour.looking import failure, summary


def apologize() -> str:
    return "Sorry."


@everywhere
def test_after_the_models_outage_with_edited_instructions(app, llm, ran, runtime, client):
    support_agent(app, llm.model, ran)
    llm.calls(("look_up", {"order": 1}), ("look_up", {"order": 2}))
    llm.calls(("refund", {"order": 1}))
    llm.fails(503, times=5)
    handle = client.start("answer", "Refund the broken one.")
    assert "503" in failure(handle).message

    runtime.advance(timedelta(hours=1))
    runtime.deploy(edited := App())
    support_agent(edited, llm.model, ran, instructions="Be kind.").tool_plain(apologize)
    llm.says("It is refunded.")
    plan = client.resume(handle.id)

    assert (plan.keep, plan.rerun, plan.discard) == ([0, 1, 2, 3, 4], [5], [])
    assert handle.result() == "It is refunded."
    assert ran == {"look_up 1": 1, "look_up 2": 1, "refund 1": 1}
    assert len(llm.requests) == 2 + 5 + 1
    assert "Be kind." in str(llm.requests[-1]) and "Be brief." not in str(llm.requests[-1])


@everywhere
def test_after_one_of_several_tools_failed(app, llm, ran, broken, client):
    support_agent(app, llm.model, ran, broken)
    broken.add("refund 2")
    llm.calls(*(("refund", {"order": order}) for order in (1, 2, 3)))
    handle = client.start("answer", "Refund them all.")
    assert failure(handle).message == "refund 2 is down"

    broken.clear()
    llm.says("Done.")
    client.resume(handle.id)

    assert handle.result() == "Done."
    assert ran == {"refund 1": 1, "refund 2": 2, "refund 3": 1}
    assert len(llm.requests) == 2


def test_a_failed_tool_can_be_given_its_result(app, llm, ran, client):
    support_agent(app, llm.model, ran, broken={"refund 1"})
    llm.calls(("refund", {"order": 1}))
    handle = client.start("answer", "Refund it.")
    failure(handle)

    llm.says("Done.")
    client.resume(handle.id, results={1: "refunded by hand"})

    assert handle.result() == "Done."
    assert llm.requests[-1]["messages"][-1]["content"] == "refunded by hand"


def test_an_answer_is_not_kept_once_what_it_rests_on_has_changed(app, llm, ran, runtime, client):
    agent = support_agent(app, llm.model, ran)
    rates = iter([1, 2])

    @agent.tool_plain
    def rate() -> int:
        return next(rates)

    llm.calls(("rate", {}))
    llm.calls(("refund", {"order": 1}))
    llm.fails(400)
    handle = client.start("answer", "What is the rate?")
    failure(handle)

    with pytest.raises(ResumeUnsafe) as doubt:
        client.resume(handle.id, rerun=[1])
    runtime.run_until_idle()
    assert (handle.status().state, doubt.value.steps) == ("failed", [2, 3])

    llm.says("It is 2.")
    client.resume(handle.id, rerun=[1, 2, 3])
    assert handle.result() == "It is 2."
    assert llm.requests[-1]["messages"][-1]["content"] == "2"


def test_a_loop_that_goes_on_after_a_failure_keeps_each_customers_answer(app, llm, ran, client):
    agent = support_agent(app, llm.model, ran)

    @app.workflow
    async def greet(ctx: Context, names: list[str]) -> dict[str, str]:
        answers, errors = {}, []
        for name in names:
            try:
                answers[name] = (await agent.run("Greet me.", deps=Customer(name))).output
            except ModelHTTPError as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("Some were not greeted", errors)
        return answers

    llm.says("Hello, Ada.")
    llm.fails(400)
    llm.calls(("look_up", {"order": 3}))
    llm.says("Hello, Cy.")
    handle = client.start(greet, ["Ada", "Bob", "Cy"])
    failure(handle)

    llm.calls(("look_up", {"order": 2}))
    llm.says("Hello, Bob.")
    client.resume(handle.id)

    assert handle.result() == {"Ada": "Hello, Ada.", "Bob": "Hello, Bob.", "Cy": "Hello, Cy."}
    assert (len(llm.requests), ran) == (6, {"look_up 2": 1, "look_up 3": 1})


def test_agents_that_run_side_by_side(app, llm, ran, broken, client):
    agent = support_agent(app, llm.model, ran, broken)

    @app.workflow
    async def both(ctx: Context) -> list[str]:
        runs = [agent.run(question, deps=Customer("Ada")) for question in ("First?", "Second?")]
        return [result.output for result in await asyncio.gather(*runs)]

    broken.add("refund 1")
    llm.calls(("refund", {"order": 1}))
    llm.says("No refund.")
    handle = client.start(both)
    failure(handle)

    broken.clear()
    llm.says("Refunded.")
    client.resume(handle.id)

    assert sorted(handle.result()) == ["No refund.", "Refunded."]
    assert (len(llm.requests), ran) == (3, {"refund 1": 2})


def test_a_conversation_is_the_same_on_every_replay(app, llm, ran, runtime, client):
    """Its times and ids too, or the step that saves it would no longer match the journal."""
    agent, saved = support_agent(app, llm.model, ran), []

    @app.action
    def save(transcript: bytes) -> None:
        saved.append(ModelMessagesTypeAdapter.validate_json(transcript))

    @app.workflow
    async def chat(ctx: Context) -> str:
        history = []
        while text := await ctx.wait_for_event("message", str):
            result = await agent.run(text, deps=Customer("Ada"), message_history=history)
            history = result.all_messages()
            await ctx.run(save, result.all_messages_json())
        return result.output

    llm.calls(("look_up", {"order": 1}))
    llm.says("It is yours.")
    llm.fails(401)
    handle = client.start(chat)
    for text in ("Whose is order 1?", "Thanks.", ""):
        client.send_event(handle.id, "message", text)
    failure(handle)

    runtime.advance(timedelta(hours=1))
    llm.says("You are welcome.")
    client.resume(handle.id)

    assert handle.result() == "You are welcome."
    first, second = saved
    assert second[: len(first)] == first
    assert first[0].run_id != second[-1].run_id
    assert len({message.conversation_id for message in second}) == 1


def test_another_question_never_gets_the_recorded_answer(app, llm, ran, runtime, client):
    def release(app, question):
        agent = support_agent(app, llm.model, ran)

        @app.workflow
        async def ask(ctx: Context) -> str:
            result = await agent.run(question, deps=Customer("Ada"))
            await ctx.wait_for_event("send")
            return result.output

        return app

    release(app, "Is it safe?")
    llm.says("Yes.")
    handle = client.start("ask")
    runtime.run_until_idle()

    runtime.deploy(release(App(), "Is it dangerous?"))
    client.send_event(handle.id, "send")
    runtime.run_until_idle()

    assert handle.status().state == "blocked"
    assert "Is it dangerous?" in handle.status().error.message
    assert summary(client, handle.id)[0] == ("support.model", "completed")
