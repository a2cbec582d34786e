"""An argument that is not compared still reaches the step that a resume reruns."""

from perdure import Context, current_step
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
