"""A stub replaces a step's body, and nothing else about the step."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from pydantic import BaseModel

from perdure import (
    App,
    Context,
    InvalidArguments,
    InvalidRequest,
    Retry,
    Transaction,
    UnknownFunction,
    WorkflowFailed,
    current_step,
)
from perdure.testing import LocalRuntime

app = App()


class Reply(BaseModel):
    text: str


@app.action(retry=Retry(max_attempts=2))
def draft(question: Reply, tone: str = "warm") -> Reply:
    return Reply(text="paid for")


@app.mutation(name="save")
def save_reply(tx: Transaction, text: str) -> str:
    return "real"


@app.workflow
async def answer(ctx: Context, question: str) -> str:
    return (await ctx.run(draft, question=Reply(text=question))).text


@pytest.fixture
def runtime():
    with LocalRuntime(app, cold=True) as runtime:
        yield runtime


def ask(runtime):
    return runtime.client.start(answer, "Why?").result()


async def slowly(question, tone):
    await asyncio.sleep(0)
    return Reply(text=f"{question.text} {tone}")


@pytest.mark.parametrize(
    ("stub", "expected"),
    [
        (lambda asked, how: Reply(text=f"{asked.text} {how}"), "Why? warm"),
        (lambda question: question, "Why?"),
        (slowly, "Why? warm"),
        (AsyncMock(return_value=Reply(text="mock")), "mock"),
        (lambda *args: Reply(text=draft(*args).text.upper()), "PAID FOR"),
    ],
    ids=["other names", "no optional parameter", "async", "a mock", "around the step"],
)
def test_a_stub_gets_the_steps_typed_arguments(runtime, stub, expected):
    runtime.stub(draft, stub)

    assert ask(runtime) == expected


def test_the_steps_retries_and_annotations_still_apply(runtime):
    model = Mock(side_effect=[ConnectionError(), Reply(text="again"), 7])
    runtime.stub("draft", model)

    assert ask(runtime) == "again"
    model.assert_called_with(Reply(text="Why?"), "warm")
    with pytest.raises(WorkflowFailed, match="result of draft"):
        ask(runtime)
    with pytest.raises(InvalidArguments):
        runtime.client.start(draft, 7)


def test_a_mutations_stub_gets_the_transaction(runtime):
    runtime.stub(save_reply, lambda tx, text: f"{type(tx).__name__} {current_step().name} {text}")

    assert runtime.client.start("save", "it").result() == "Transaction save it"


def test_a_stub_outlives_a_deploy_and_ends_with_its_runtime():
    first = LocalRuntime(app)
    with first:
        first.stub(draft, lambda question: Reply(text="early"))
        first.stub(draft, lambda question: Reply(text="late"))
        first.deploy(app)
        assert ask(first) == "late"
        assert draft(Reply(text="")).text == "paid for"
        with LocalRuntime(app) as other:
            assert ask(other) == "paid for"
    with first:
        assert ask(first) == "paid for"
    with pytest.raises(InvalidRequest, match="inside `with"):
        first.stub(draft, slowly)


def test_what_cannot_work_is_refused_at_once(runtime):
    for step, stub, error, cause in [
        ("drat", slowly, UnknownFunction, "It has: answer, draft, save"),
        (slowly, draft, UnknownFunction, "slowly.* is not a workflow or a step"),
        (answer, slowly, InvalidRequest, "answer is a workflow"),
        (draft, Reply(text="fixed"), InvalidRequest, "must be a function"),
        (draft, lambda: None, InvalidRequest, r"called as draft\(question, tone\)"),
        (draft, lambda question: (yield), InvalidRequest, "generator"),
        ("save", lambda text: text, InvalidRequest, r"called as save\(tx, text\)"),
    ]:
        with pytest.raises(error, match=cause):
            runtime.stub(step, stub)
    assert ask(runtime) == "paid for"
