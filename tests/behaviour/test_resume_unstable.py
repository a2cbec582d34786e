"""Arguments that are not compared still reach a rerun, and still tell items apart."""

import pytest

from perdure import Context, ResumeUnsafe, current_step
from tests.behaviour.looking import failure


def test_the_rerun_gets_the_corrected_prompt_under_the_same_key(app, client):
    prompts, seen = {"ticket": "too long"}, []

    @app.action(unstable_args=["prompt"])
    def summarize(ticket: str, prompt: str) -> str:
        seen.append((prompt, current_step().idempotency_key))
        if prompt == "too long":
            raise ValueError("The prompt is too long.")
        return prompt

    @app.workflow
    async def reply(ctx: Context) -> str:
        return await ctx.run(summarize, "t-1", prompts["ticket"])

    handle = client.start(reply)
    failure(handle)
    prompts["ticket"] = "short"
    client.resume(handle.id)

    assert handle.result() == "short"
    assert seen == [("too long", seen[0][1]), ("short", seen[0][1])]


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_item_that_the_resume_adds_takes_no_others_result(
    app, client, runtime, do, ran, outage, is_edited
):
    wording = ["Sum up"]

    @app.action(unstable_args=["prompt"])
    def summarize(prompt: str) -> str:
        return do(f"summary of {prompt[-1]}")

    @app.workflow
    async def flow(ctx):
        with ctx.scope("fetch"):
            fetched = await ctx.map(do, "abc", return_exceptions=True)
        prompts = [f"{wording[0]} {each}" for each in fetched if isinstance(each, str)]
        with ctx.scope("summarize"):
            summaries = await ctx.map(summarize, prompts)
        if len(prompts) < 3:
            raise fetched[0]
        return summaries

    handle = outage(flow, "a")
    wording[0] = "Shorten" if is_edited else wording[0]
    client.resume(handle.id)
    runtime.run_until_idle()
    assert (handle.status().state == "blocked") == is_edited
    for _ in "bc":
        if (status := handle.status()).state == "blocked":
            client.resume(handle.id, keep=[status.error.step])
            runtime.run_until_idle()

    assert handle.result() == ["summary of a", "summary of b", "summary of c"]
    assert [label for label, count in ran.items() if count > 1] == ["a"]


def test_rerunning_a_bad_value_asks_about_the_rounds_that_it_went_into(app, client, do, outage):
    draft = ["bad"]

    @app.action(unstable_args=["prompt"])
    def write(prompt: str) -> str:
        return f"{prompt}, polished" if prompt else draft[0]

    @app.workflow
    async def flow(ctx):
        text = ""
        for _ in range(3):
            text = await ctx.run(write, text)
        await ctx.run(do, "publish")
        return text

    handle = outage(flow, "publish")
    draft[0] = "good"
    with pytest.raises(ResumeUnsafe) as caught:
        client.resume(handle.id, rerun=[0])
    assert caught.value.steps == [1, 2]
    client.resume(handle.id, rerun=[0, 1, 2])

    assert handle.result() == "good, polished, polished"
