"""The operations on the app's pools."""

from __future__ import annotations

import logging
from typing import Annotated, Any

from pydantic import Field, StrictInt

from perdure.engine.core import Engine
from perdure.engine.worker import limits
from perdure.errors import InvalidRequest, Unavailable
from perdure.model import topology
from perdure.model.clock import SECOND, span
from perdure.model.policies import DEFAULT_POOL, MAX_PARALLELISM, Pool
from perdure.operations.describing import moment
from perdure.operations.parameter_types import Name
from perdure.sdk.views import PoolStatus
from perdure.store.calling import PermanentAwsError

LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


def pools(engine: Engine) -> list[PoolStatus]:
    """Each pool's limits and backlog."""
    engine.pools.refresh()
    return [_status(engine, pool) for pool in engine.outline.pools.values()]


def configure(
    engine: Engine,
    pool: Name = DEFAULT_POOL,
    max_parallelism: Annotated[StrictInt, Field(ge=0, le=MAX_PARALLELISM)] | None = None,
    log_level: str | None = None,
    reset: bool = False,
) -> None:
    """Change a pool's limit (0 pauses it) or log level, or `reset` it to the limit in the code."""
    engine.outline.check_pool(pool)
    if reset and max_parallelism is not None:
        raise InvalidRequest("Give max_parallelism or reset, not both.")
    changes: dict[str, Any] = {}
    if reset or max_parallelism is not None:
        changes.update(max_parallelism=max_parallelism, was_reset=reset)
    if max_parallelism == 0:
        engine.pools.refresh()
        if (before := engine.pools.settings(pool).max_parallelism) != 0:
            changes["limit_before_pause"] = before
    if log_level is not None:
        changes["log_level"] = {"WARN": "WARNING"}.get(log_level.upper(), log_level.upper())
        if changes["log_level"] not in LOG_LEVELS:
            raise InvalidRequest(
                f"log_level must be one of {', '.join(LOG_LEVELS)}, not {log_level!r:.80}."
            )
    if not changes:
        return
    engine.pools.configure(pool, changes)
    if "max_parallelism" in changes:
        limits.limit_changed(engine, pool)
        try:
            engine.pools.align_trigger(pool)
        except (Unavailable, PermanentAwsError) as error:
            # The limit is stored, and every sweep tries again.
            engine.telemetry.log(logging.WARNING, "pool limit not applied", reason=str(error))


def _status(engine: Engine, pool: Pool) -> PoolStatus:
    name = pool.name
    limit = engine.pools.limit(name) or 0
    queued, running, delayed = engine.store.backlog(topology.pool_queue(name))
    rate_used, rate_waiting = limits.rate_use(engine, name)
    return PoolStatus(
        name=name,
        max_parallelism=limit,
        declared_parallelism=pool.max_parallelism,
        max_per_key=pool.max_per_key,
        rate=pool.rate and (pool.rate[0], span(pool.rate[1], "rate") / SECOND),
        log_level=engine.pools.log_level(name),
        queued=queued,
        running=running,
        delayed=delayed,
        paused_until=moment(engine.pools.paused_until(name)),
        rate_used=rate_used,
        rate_waiting=rate_waiting,
        limit_before_pause=None if limit else engine.pools.settings(name).limit_before_pause,
    )
