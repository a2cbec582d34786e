"""Keeps an async client's requests off the event loop. A request holds a thread; a pause does not.

boto3 only blocks, so requests run on threads, which all of a process's async clients share.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

from perdure.client import transport
from perdure.client.watches import Watch

T = TypeVar("T")

# Polls for results have threads of their own, so that thousands of them delay no call or token.
THREADS = {"requests": 16, "results": 8}


class Runner:
    """Waits on the real clock."""

    async def run(self, call: Callable[[], T]) -> T:
        return await run_on(_threads("requests"), call)

    async def wait(self, watch: Watch) -> bool:
        """False if the watch's timeout passes."""
        pauses = watch.pace.pauses(watch.timeout, time.monotonic())
        while not await run_on(_threads("requests" if watch.is_live else "results"), watch.look):
            if (pause := next(pauses, None)) is None:
                return False
            await asyncio.sleep(pause)
        return True


async def run_on(threads: Executor, call: Callable[[], T]) -> T:
    """If this is canceled, a request that is under way ends by itself, and no other is sent."""
    context, abandoned = contextvars.copy_context(), threading.Event()
    context.run(transport.abandoned.set, abandoned)
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, context.run, call)
    finally:
        abandoned.set()


@functools.cache
def _threads(purpose: str) -> Executor:
    return ThreadPoolExecutor(THREADS[purpose], f"perdure-{purpose}")


if os.name == "posix":  # a forked server's worker has none of its parent's threads
    os.register_at_fork(after_in_child=_threads.cache_clear)
