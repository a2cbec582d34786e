"""The command for pools: shows them, and changes one's limit or log level."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import screen, wording
from perdure.cli.target import Target
from perdure.errors import InvalidRequest
from perdure.sdk.views import PoolStatus


def pool(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="Only this pool.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="How many steps may run at once.")
    ] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more steps.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Back to the code's limit.")] = False,
    log_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="DEBUG, INFO, WARNING or ERROR.")
    ] = None,
) -> None:
    """Show the pools and their backlog, or change one's limit with no deploy."""
    client = target.client
    if (changes := pause + reset + (limit is not None)) > 1:
        raise InvalidRequest("Give only one of --limit, --pause and --reset.")
    pools = {each["name"]: each for each in client.call("pools")}
    is_change = changes or log_level is not None
    if name not in pools and (is_change or name is not None):
        problem = "Name the pool to change" if name is None else f"No pool is named {name!r:.80}"
        raise InvalidRequest(f"{problem}. The pools are: {', '.join(pools)}.")
    if name is not None and is_change:
        client.configure(name, 0 if pause else limit, log_level, reset=reset)
        pools = {each["name"]: each for each in client.call("pools")}
    target.show([pools[name]] if name else list(pools.values()), list[PoolStatus], _table)


def _table(pools: list[PoolStatus]) -> None:
    def limit(pool: PoolStatus) -> screen.Part:
        if pool.max_parallelism == pool.declared_parallelism != 0:
            return str(pool.max_parallelism)
        return f"{pool.max_parallelism or 'paused'} (code: {pool.declared_parallelism})", "yellow"

    screen.table(
        ["Pool", "Limit", "Per key", "Rate", "Running", "Queued", "Delayed", "Log level"],
        (
            [
                pool.name,
                limit(pool),
                str(pool.max_per_key or ""),
                f"{pool.rate[0]} in {pool.rate[1]:g}s" if pool.rate else "",
                *(f"{number:,}" for number in (pool.running, pool.queued, pool.delayed)),
                pool.log_level or "",
            ]
            for pool in pools
        ),
    )
    for pool in pools:
        if pool.paused_until is not None:
            until, way_out = wording.moment(pool.paused_until), f"perdure pool {pool.name} --reset"
            screen.say(f"A RetryAfter has paused {pool.name} until {until}. To end it: {way_out}")
        if pool.rate_waiting:
            waiting = wording.count(pool.rate_waiting, "step")
            screen.say(f"{pool.name} has {waiting} waiting for its rate ({pool.rate_used:,} used).")
