"""A conversation whose model keeps a copy of each history that it is given."""

import base64
import random

from perdure import current_step
from perdure.local import state


def text(seed, size=1000):
    return base64.b64encode(random.Random(str(seed)).randbytes(size * 3 // 4)).decode()


def stored_bytes(runtime):
    """Of steps' arguments, and of all that is in S3."""
    saved = state.capture(runtime.account, runtime.triggers, 0)
    args = [row["args"]["B"] for row in saved.rows["steps"] if "args" in row]
    return sum(len(base64.b64decode(each)) for each in (*args, *saved.payloads.values()))


class Chat:
    """`mood` goes into each reply, so that a step that runs again gives another."""

    def __init__(self, app, size=1000, **options):
        self.given = []  # (workflow id, history)
        self.mood = "first"
        self.down_at = None

        @app.action(**options)
        def ask(history: list[str]) -> str:
            self.given.append((current_step().workflow_id, history))
            if len(history) == self.down_at:
                raise ConnectionError("The model is down.")
            return text((self.mood, len(history)), size)

        @app.workflow
        async def talk(ctx, opening: str, turns: int) -> list[str]:
            history = [opening]
            for _ in range(turns):
                history.append(await ctx.run(ask, history))
            return history

        self.ask, self.talk = ask, talk

    def histories(self, id):
        return [history for workflow_id, history in self.given if workflow_id == id]


def shown(client, id, order="asc"):
    """The histories that inspection shows, in the order of the steps."""
    steps = sorted(client.list_steps(id, order=order), key=lambda step: step.number)
    return [step.args["history"] for step in steps if step.name == "ask"]


def prefixes(history):
    return [history[:length] for length in range(1, len(history))]
