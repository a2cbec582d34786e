"""A durable call: what the code asked for, and the future that its outcome resolves."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from perdure.model.clock import Millis
from perdure.model.policies import Retry
from perdure.model.records import StepKind
from perdure.replay.loop import Future
from perdure.sdk.app import Definition

if TYPE_CHECKING:
    from perdure.replay.execution import Execution


class Options(NamedTuple):
    """What `ctx.options` set."""

    name: str | None = None
    retry: Retry | bool | None = None
    timeout: Millis | None = None
    pool: str | None = None
    limit_key: str | None = None
    run_after: Millis | None = None
    run_at: Millis | None = None
    inline: bool = False
    unstable_args: bool = False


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


NO_WAIT = Wait()


class Call(Future[Any]):
    """A plain future, which type checkers are told is a coroutine: a real hybrid breaks `wait`.

    `name` is None for a wait by event id, whose name only the store knows.
    """

    __slots__ = (
        *("args", "decode", "definition", "execution", "follows", "function", "handling", "kind"),
        *("name", "number", "options", "ordinal", "position", "site", "task", "wait", "withdrawn"),
    )

    args: bytes
    decode: Callable[[bytes], Any]
    number: int
    ordinal: int
    position: int
    follows: int
    task: str

    def __init__(
        self, execution: Execution, kind: StepKind, name: str | None, options: Options
    ) -> None:
        Future.__init__(self, execution.loop)
        self.execution, self.kind, self.options = execution, kind, options
        self.name = name
        self.function = name  # its name, whatever `options` calls the step
        self.site = 0  # looked up only for a new row, or while there are spares
        self.withdrawn: int | None = None
        self.definition: Definition | None = None
        self.wait = NO_WAIT
        self.handling: tuple[int, ...] = ()

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self.execution.withdraw(self)
        return cancelled

    def close(self) -> None:
        """`TaskGroup` closes a coroutine that it refuses to start."""
        self.cancel()
