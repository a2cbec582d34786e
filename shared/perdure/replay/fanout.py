"""`ctx.map`: one call for each item, with a limit on how many are open at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from perdure.replay.blame import Blame
from perdure.replay.reuse.trail import current_trail


async def fan_out(
    call: Callable[[int, Any], Awaitable[Any]],
    items: list[Any],
    limit: int,
    return_exceptions: bool,
    blame: Blame,
) -> list[Any]:
    """The results in the items' order. After a failure, open calls finish but no more start."""
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    remaining, trail = enumerate(items), current_trail.get()

    async def lane() -> None:
        current_trail.set(trail)  # each item follows the one before, whichever lane takes it
        while not errors and (numbered := next(remaining, None)):
            index, item = numbered
            try:
                results[index] = await call(index, item)
            except Exception as error:
                results[index] = error
                if not return_exceptions:
                    errors.append(error)
                    blame.hold(trail, error)

    await asyncio.gather(*(lane() for _ in range(min(limit, len(items)))))
    if errors:
        blame.release(trail)
        blame.speaks_for(errors[0], errors[1:])
        raise errors[0]
    return results
