"""A value that the journal holds is not stored again as an argument, however the code wraps it."""

import asyncio
import json
from collections import Counter
from typing import Any

import pytest
from pydantic import BaseModel

from perdure import App, JournalMismatch
from perdure.engine.turn import referring
from perdure.replay import recent
from perdure.testing import replay
from perdure.values.signature import Signature
from tests.histories.chat import Chat, prefixes, shown, stored_bytes, text

TURNS = 12


class Message(BaseModel):
    role: str
    content: str
    name: str | None = None


class Request(BaseModel):
    model: str
    messages: list[Message]
    tools: list[str] = []


def as_dicts(replies):
    return [{"role": "assistant", "content": reply} for reply in replies]


def as_models(replies):
    return [Message(role="assistant", content=reply) for reply in replies]


SHAPES = {
    "dicts": (list[dict[str, Any]], as_dicts),
    "models": (list[Message], as_models),
    "request": (
        Request,
        lambda replies: Request(model="m", messages=as_models(replies), tools=[text("tools")]),
    ),
    "window": (list[dict[str, Any]], lambda replies: as_dicts([text("system"), *replies[-5:]])),
    "prompt": (str, lambda replies: "Say more.\n" + "\nRéponse : ".join(replies)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_turn_stores_only_what_is_new(app, client, runtime, shape):
    annotation, wrap = SHAPES[shape]
    given, replies = [], [text(turn) for turn in range(TURNS)]

    @app.action
    def ask(turn: int, *, context: annotation) -> str:
        given.append(context)
        return replies[turn]

    @app.workflow
    async def agent(ctx) -> None:
        seen = []
        for turn in range(TURNS):
            # A delay hands each step to a worker that has seen none of the run.
            seen.append(await ctx.options(run_after=1).run(ask, turn, context=wrap(seen)))

    handle = client.start(agent)
    handle.result()

    assert given == [wrap(replies[:turn]) for turn in range(TURNS)]
    assert stored_bytes(runtime) < 1000 + 300 * TURNS
    replay(app, client.export(handle.id))


def test_agents_side_by_side_each_continue_their_own_history(app, client, runtime):
    @app.action
    def ask(history: list[str]) -> str:
        return text(history)

    async def agent(ctx, name):
        history = [text(name)]
        for _ in range(8):
            history.append((await ctx.run(ask, history))[::-1])  # so it is no result's copy
        return all(history[n][::-1] == text(history[:n]) for n in range(1, len(history)))

    @app.workflow
    async def team(ctx) -> list[bool]:
        return await asyncio.gather(*(agent(ctx, name) for name in "abc"))

    assert client.start(team).result() == [True] * 3
    assert stored_bytes(runtime) < 3 * 8 * 1100


def test_a_message_that_is_edited_after_a_call_is_given_as_it_was_each_time(app, client):
    chat = Chat(app)

    @app.workflow
    async def edit(ctx) -> None:
        history = [text(n) for n in range(6)]
        for turn in range(4):
            call = ctx.options(run_after=1).run(chat.ask, history)
            history[turn] = history[turn].swapcase()
            await call

    client.start(edit).result()

    lines = [text(n) for n in range(6)]
    expected = [[*map(str.swapcase, lines[:turn]), *lines[turn:]] for turn in range(4)]
    assert [history for _, history in chat.given] == expected


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_inspection_shows_whole_arguments(app, client, order):
    handle = client.start(Chat(app).talk, text("opening"), 6)

    assert prefixes(handle.result()) == shown(client, handle.id, order)


def reads_before_the_step_ran(app, client, runtime, chat, turns):
    """The requests of a cold worker, from its claim of a history's last step until its code ran."""
    counts = Counter()

    @app.action
    def last(history: list[str]) -> int:
        counts.update(call.operation for call in runtime.calls)
        return len(history)

    @app.workflow
    async def flow(ctx) -> int:
        history = [text("opening")]
        for _ in range(turns):
            history.append(await ctx.run(chat.ask, history))
        return await ctx.options(run_after=5).run(last, history)

    handle = client.start(flow)
    runtime.run_until_idle()
    runtime.calls.clear()
    assert handle.result() == turns + 1
    return counts


def test_a_cold_worker_reads_a_long_history_in_a_few_requests(app, client, runtime):
    counts = reads_before_the_step_ran(app, client, runtime, Chat(app), 40)

    assert counts["Query"] + counts["BatchGetItem"] + counts["GetItem"] <= 8


def test_a_history_of_results_in_s3_starts_afresh_before_it_takes_too_many(
    app, client, runtime, monkeypatch
):
    monkeypatch.setattr(referring, "MOST_OBJECTS", 3)
    monkeypatch.setattr(recent, "MOST_VALUES", 2)
    counts = reads_before_the_step_ran(app, client, runtime, Chat(app, size=40_000), 10)

    assert 0 < counts["GetObject"] <= 3 + 2


def test_a_replay_encodes_only_the_latest_of_a_long_history(app, client, monkeypatch):
    handle = client.start(Chat(app).talk, text("opening", 5000), 20)
    handle.result()
    exported, encoded = client.export(handle.id), []
    encode = Signature.encode_unchecked
    monkeypatch.setattr(
        Signature, "encode_unchecked", lambda *args: encoded.append(args) or encode(*args)
    )

    replay(app, exported)

    assert len(encoded) < 10
    assert len(json.dumps(exported["steps"][10:])) < 10 * 1700  # a reply each, and a few fields


def test_a_replay_still_notices_a_change_deep_in_a_history(app, client):
    handle = client.start(Chat(app).talk, text("opening", 5000), 14)
    handle.result()
    changed = App()

    @changed.action
    def ask(history: list[str]) -> str: ...

    @changed.workflow
    async def talk(ctx, opening: str, turns: int) -> None:
        history = [opening]
        for turn in range(turns):
            history[0] += "!" * (turn == 11)
            history.append(await ctx.run(ask, history))

    with pytest.raises(JournalMismatch, match="step 11 was"):
        replay(changed, client.export(handle.id))
