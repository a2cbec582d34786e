"""Checks a deployment end to end: a long chain, a fan-out, a timer, an event and a resume.

`python -m perdure.smoke STACK` runs them in a stack deployed with `smoke_test=True`. They touch
nothing of the user's, and a run that passes is cleaned up. One that fails is kept, to be looked at.
It first compares the account's Lambda concurrency with the pools' limits.
"""

from __future__ import annotations

import argparse
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from perdure import (
    App,
    Client,
    Context,
    Handle,
    PerdureError,
    UnknownFunction,
    WorkflowFailed,
    current_step,
)

LINKS = 30
# Wider than the default pool, and than a new account's concurrency.
BRANCHES = 50
# Beside the pools: one each for replay, complete, sweep, a client's call and an inline step.
_OWN_CONCURRENCY = 5
TIMER_SECONDS = 3
_PREFIX = "perdure_smoke"


class SmokeFailed(PerdureError):
    """A workflow of the smoke test ended, but not as it should."""


def add_one(number: int) -> int:
    return number + 1


def receipt() -> str:
    return uuid.uuid4().hex


def outage() -> None:
    """Fails until its workflow has been resumed."""
    step = current_step()
    if not step.client.history(step.workflow_id):
        raise ConnectionError("This failure is part of the smoke test.")


async def chain(ctx: Context) -> int:
    number = 0
    for _ in range(LINKS):
        number = await ctx.run(add_one, number)
        # Back-to-back steps share an invocation. A timer sends the next one round the queues, so
        # that the chain passes the 16 hops at which Lambda stops a loop that it was not told of.
        await ctx.sleep(0.1)
    return number


async def fan_out(ctx: Context) -> list[int]:
    return await ctx.map(add_one, range(BRANCHES))


async def timer(ctx: Context) -> float:
    before = ctx.now()
    await ctx.sleep(TIMER_SECONDS)
    return (ctx.now() - before).total_seconds()


async def echo(ctx: Context) -> str:
    word: str = await ctx.wait_for_event("word", str)
    return word


async def recover(ctx: Context) -> str:
    paid = await ctx.run(receipt)
    await ctx.options(retry=False).run(outage)
    return paid


def register(app: App) -> None:
    """Add the smoke test's workflows and steps to `app`."""
    steps: list[Callable[..., Any]] = [add_one, receipt, outage]
    for step in steps:
        app.action(name=f"{_PREFIX}_{step.__name__}")(step)
    for workflow in (chain, fan_out, timer, echo, recover):
        app.workflow(name=f"{_PREFIX}_{workflow.__name__}")(workflow)


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SmokeFailed(f"{what} was {found!r}, not {expected!r}.")


def _check_chain(client: Client, handle: Handle[Any], timeout: float) -> None:
    _expect("The count", handle.result(timeout), LINKS)


def _check_fan_out(client: Client, handle: Handle[Any], timeout: float) -> None:
    _expect("The list of results", handle.result(timeout), list(range(1, BRANCHES + 1)))


def _check_timer(client: Client, handle: Handle[Any], timeout: float) -> None:
    if (slept := handle.result(timeout)) < TIMER_SECONDS:
        raise SmokeFailed(f"A timer of {TIMER_SECONDS} s fired after {slept} s.")


def _check_event(client: Client, handle: Handle[Any], timeout: float) -> None:
    word = uuid.uuid4().hex
    client.send_event(handle.id, "word", word)
    _expect("The event's value", handle.result(timeout), word)


def _check_resume(client: Client, handle: Handle[Any], timeout: float) -> None:
    try:
        handle.result(timeout)
    except WorkflowFailed as failure:
        if failure.error is None or failure.error.type != ConnectionError.__name__:
            raise
    paid = client.list_steps(handle.id).items[0].result
    _expect("What resume reruns", client.resume(handle.id).rerun, [1])
    _expect("The kept step's result", handle.result(timeout), paid)


_CHECKS = (
    (f"a {LINKS}-step chain", chain, _check_chain),
    (f"a fan-out of {BRANCHES} steps", fan_out, _check_fan_out),
    ("a timer", timer, _check_timer),
    ("an event", echo, _check_event),
    ("a resume", recover, _check_resume),
)


def run(client: Client, timeout: float = 180, report: Callable[[str], object] = print) -> bool:
    """Run every check, reporting a line for each, and say whether all of them passed."""
    passed = True
    for title, workflow, check in _CHECKS:
        id, began = f"{_PREFIX}-{uuid.uuid4().hex[:12]}", time.monotonic()
        try:
            handle = client.options(id=id).start(f"{_PREFIX}_{workflow.__name__}")
            check(client, handle, timeout)
            client.cleanup(id)
        except UnknownFunction:
            report("The smoke test is not deployed. Pass smoke_test=True to Perdure(), and deploy.")
            return False
        except PerdureError as error:
            passed = False
            report(f"FAILED  {title} (workflow {id}): {error}")
        else:
            report(f"ok      {title} ({time.monotonic() - began:.1f} s)")
    return passed


def compare_concurrency(client: Client, lambdas: Any) -> str:
    """A line for the report. A low quota slows work and loses none, so it only warns."""
    try:
        available = lambdas.get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
        limits = {pool.name: pool.max_parallelism for pool in client.pools()}
    except (BotoCoreError, ClientError, PerdureError) as error:
        return f"WARNING the account's concurrency was not compared with the pools' limits: {error}"
    needed = sum(limits.values()) + _OWN_CONCURRENCY
    if needed <= available:
        return f"ok      the account's concurrency ({available:,}, and full pools need {needed:,})"
    pools = ", ".join(f"{name}: {limit:,}" for name, limit in limits.items())
    return (
        f"WARNING the account's concurrency is {available:,}, but full pools ({pools}) and "
        f"Perdure's own functions need {needed:,}. Under load, Lambda will throttle steps and "
        "clients' calls. Raise Lambda's \"Concurrent executions\" in Service Quotas, or lower "
        "the limits with `perdure pool NAME --limit N`."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m perdure.smoke", description=__doc__)
    parser.add_argument("stack", help="the CloudFormation stack's name")
    parser.add_argument("--construct", help="the construct's id, if the stack has several")
    parser.add_argument("--timeout", type=float, default=180, help="seconds to wait for a workflow")
    options = parser.parse_args()
    try:
        client = Client.connect(options.stack, construct=options.construct)
    except PerdureError as error:
        sys.exit(str(error))
    print(compare_concurrency(client, boto3.client("lambda")))
    sys.exit(0 if run(client, options.timeout) else 1)


if __name__ == "__main__":
    main()
