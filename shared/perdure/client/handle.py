"""`Handle` and `AsyncHandle`: one workflow, as a client sees it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from typing import Generic, TypeVar

from perdure.client.runner import Runner
from perdure.client.transport import ClientLike
from perdure.client.watches import ResultWatch, StreamWatch
from perdure.model.clock import Duration
from perdure.sdk.app import Definition
from perdure.sdk.views import Chunk, Status

R = TypeVar("R", covariant=True)


class Handle(Generic[R]):
    def __init__(self, client: ClientLike, id: str, definition: Definition | None = None) -> None:
        self.id = id
        self._client = client
        self._definition = definition

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def status(self) -> Status:
        return self._client.status(self.id)

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the value, or raise `WorkflowFailed`, `WorkflowCanceled` or `WaitTimeout`."""
        watch = ResultWatch(self._client, self.id, timeout)
        if not self._client.wait(watch.look, watch.timeout):
            watch.time_out()
        return watch.value(self._definition)  # type: ignore[no-any-return]

    def stream(
        self, after: str | None = None, *, timeout: Duration | None = None
    ) -> Generator[Chunk, None, None]:
        """Yield what the workflow's steps stream, live, until it finishes in any way.

        `after` is a chunk's cursor. If no chunk comes for `timeout`, this raises `WaitTimeout`.
        """
        watch = StreamWatch(self._client, self.id, after, timeout)
        while not watch.has_ended:
            if not self._client.wait(watch.look, watch.timeout, watch.pace):
                watch.time_out()
            yield from watch.chunks


class AsyncHandle(Generic[R]):
    """A `Handle` whose methods are awaited. To cancel a wait leaves the workflow running."""

    def __init__(self, handle: Handle[R], runner: Runner) -> None:
        self.id = handle.id
        self._blocking = handle
        self._runner = runner

    def __repr__(self) -> str:
        return f"AsyncHandle({self.id!r})"

    async def status(self) -> Status:
        return await self._runner.run(self._blocking.status)

    async def result(self, timeout: Duration | None = None) -> R:
        """Wait for the value, or raise `WorkflowFailed`, `WorkflowCanceled` or `WaitTimeout`."""
        watch = ResultWatch(self._blocking._client, self.id, timeout)
        if not await self._runner.wait(watch):
            await self._runner.run(watch.time_out)
        return watch.value(self._blocking._definition)  # type: ignore[no-any-return]

    async def stream(
        self, after: str | None = None, *, timeout: Duration | None = None
    ) -> AsyncGenerator[Chunk, None]:
        """As `Handle.stream`, for `async for`."""
        watch = StreamWatch(self._blocking._client, self.id, after, timeout)
        while not watch.has_ended:
            if not await self._runner.wait(watch):
                await self._runner.run(watch.time_out)
            for chunk in watch.chunks:
                yield chunk
