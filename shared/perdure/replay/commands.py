"""A durable call: the command that the code gave, and the future that its outcome resolves."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from perdure.model.clock import Duration, Millis, span
from perdure.model.keys import PATCH_PREFIX
from perdure.model.policies import Retry
from perdure.model.records import Step, StepKind
from perdure.model.tags import Tags
from perdure.replay.futures import Future
from perdure.sdk.app import Definition
from perdure.values.codec import Codec


class Options(NamedTuple):
    """What `ctx.options` set."""

    name: str | None = None
    retry: Retry | bool | None = None
    timeout: Millis | None = None
    pool: str | None = None
    limit_key: str | None = None
    cost: int = 1
    run_after: Millis | None = None
    run_at: Millis | None = None
    inline: bool = False
    unstable_args: bool = False
    tags: Tags | None = None  # all that a child gets, if not just those of its parent
    item: int = 0  # its index in a `ctx.map`


class Wait(NamedTuple):
    """How long a sleep, event wait or poll may last: a span from its first commit, or a time.

    A timeout starts afresh when a rewind reopens it; a sleep keeps its deadline.
    """

    span: Millis | None = None
    until: Millis | None = None
    is_timeout: bool = False
    event_id: str | None = None
    every: Millis = 0
    condition: Callable[[Any], object] | None = None

    def deadline(self, now: Millis) -> Millis | None:
        return self.until if self.span is None else now + self.span


NO_OPTIONS = Options()
NO_WAIT = Wait()


def remaining(duration: Duration, what: str) -> Millis:
    """A wait's length. One worked out from a time that has passed is negative, and counts as 0."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return 0 if isinstance(seconds, int | float) and seconds < 0 else span(duration, what)


class Call(Future[Any]):
    """A step, child workflow, sleep, event wait or marker that the code has asked for.

    It is a plain future. Type checkers are told that it is a coroutine too, so that they accept
    `create_task(call)`, but `asyncio.wait` would refuse it if it really were one.
    """

    # The issuer sets these before the code or the engine sees the call.
    args: bytes  # but see `skips_args`
    decode: Callable[[bytes], Any]  # reads its result
    number: int  # of its step, which a rewind never changes
    ordinal: int  # how many calls the code had made before it
    position: int  # how many outcomes the code had seen
    follows: int  # with `task`, its `Place`
    task: str

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        kind: StepKind,
        name: str | None,
        options: Options,
        on_cancel: Callable[[Call], None],
    ) -> None:
        super().__init__(loop)
        self.kind = kind
        self.name = name  # None for a wait by event id, whose name only the store knows
        self.options = options
        self.definition: Definition | None = None
        self.wait = NO_WAIT
        self.event_type: Codec | None = None
        self.site = 0  # a checksum of the lines that made it, where that is needed
        self.origin = 0
        self.scope = self.outer_scope = ""
        self.scope_index = 0
        self.times: tuple[int, ...] = ()
        self.salt: tuple[int, ...] = ()
        self.imprint = ""  # of a new call's arguments, if they are long
        self.skips_args = False  # its imprint matched a finished step's, so it has no `args`
        self.has_new_args = False  # its step is to be rerun, and was given others
        self.handling: tuple[int, ...] = ()  # steps whose exceptions the code was handling
        self.withdrawn: int | None = None  # the position at which the code cancelled it
        self._on_cancel = on_cancel

    @property
    def is_patch(self) -> bool:
        return self.kind is StepKind.MARKER and (self.name or "").startswith(PATCH_PREFIX)

    @property
    def has_unstable_args(self) -> bool:
        return self.options.unstable_args or bool(self.definition and self.definition.unstable_args)

    def recorded_on(self, step: Step) -> Step:
        """The row, saying that it is this call's."""
        names = ("ordinal", "position", "handling", "scope", "scope_index", "times", "salt")
        own = {name: getattr(self, name) for name in names}
        return step.placed(self.follows, self.task)._replace(**own)

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._on_cancel(self)
        return cancelled

    def close(self) -> None:
        """Cancel it. `TaskGroup` calls this on a coroutine that it refuses to start."""
        self.cancel()
