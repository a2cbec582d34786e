"""The leases of one chain of steps, which it keeps from step to step while nobody else waits.

A chained step starts only if each of its leases is stored and outlasts its claim. Under a rate, a
chain reserves a block, and later replaces it with the starts that it made. The whole block counts
until then, so a worker that dies has been counted for all that it may have started.
"""

from __future__ import annotations

import logging
from functools import partial

from perdure.engine.core import Engine
from perdure.engine.worker import limits
from perdure.engine.worker.limits import AHEAD, Start, View
from perdure.errors import Unavailable
from perdure.model.clock import Millis
from perdure.model.keys import LIMIT_RATE
from perdure.model.policies import INLINE_POOL
from perdure.model.records import LEASE_GRACE, Step
from perdure.store.patience import BRIEF, patience

# A block has room for about as many more steps as can start within `AHEAD`. Others cannot use that
# room meanwhile, so it is no more than a tenth of what is free.
_SPARE_STEPS = 30
_SHARE_OF_FREE = 10


class Leases:
    """Use it in a `with` block, whose end gives everything back."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._name = ""  # under which the limiters know this chain
        self._held: list[str] = []  # the limiters that may have a lease of that name
        self._needed: list[str] = []  # by the step that is about to start
        self._block = 0  # what is left of it
        self._starts: list[Start] = []  # made on the block
        self._started_at: Millis = 0

    def __enter__(self) -> Leases:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, Exception):  # or else the process is ending
            self.release()

    def acquire(self, step: Step, claim: Step) -> bool:
        """Claim a chain's first step with its leases. False if it has to wait, or has failed."""
        scopes = limits.scopes_of(self._engine, step.pool or "", step.limit_key)
        # Noted first, because a write that gets no answer may have happened.
        self._name, self._needed = claim.token or "", scopes
        self._held = [scope for scope in scopes if not limits.is_rate(scope)]
        if limits.acquire(self._engine, step, claim, scopes):
            return True
        self._held = []
        return False

    def cover(self, step: Step) -> bool:
        """Whether the chain may claim this step of its pool right now. It renews what it must."""
        engine, pool = self._engine, step.pool or ""
        if engine.pools.paused_for(pool):
            return False
        self._needed = limits.scopes_of(engine, pool, step.limit_key)
        if not self._needed:
            return True
        try:
            with patience(BRIEF):
                is_covered = engine.retry_on_conflict("renew a lease", partial(self._renew, step))
        except Unavailable:
            return False
        if not is_covered:  # now, so that the step's message does not find this chain in its way
            self.release()
        return is_covered

    def note_start(self, step: Step) -> None:
        """Count a step that is about to run, and give back the leases that it has no use for."""
        needed = [] if step.pool == INLINE_POOL else self._needed
        self._started_at = step.claimed_at
        if step.token != self._name and any(map(limits.is_rate, needed)):
            self._starts.append((step.claimed_at, step.cost))
            self._block -= step.cost
        self._give_back([scope for scope in self._held if scope not in needed])

    def release(self) -> None:
        self._give_back(list(self._held))

    def _renew(self, step: Step) -> bool:
        engine = self._engine
        views = [limits.read(engine, scope, engine.clock.now()) for scope in self._needed]
        if any(view.row.waiting for view in views):
            return False
        if all(self._serves(view, step) for view in views):
            return True
        now, block = engine.clock.now(), 0
        self._name = self._name or engine.token()
        for view in views:
            view.drop(self._name, self._starts)
            if not view.has_room(count := step.cost if view.kind == LIMIT_RATE else 1):
                return False
            if view.kind == LIMIT_RATE:
                block = count = count + self._spare(view, step, now)
            view.leases[self._name] = [now + AHEAD + _life(view, step), count]
        # If the write gets no answer, either block may be the stored one, so neither is used.
        self._held, self._block = list(dict.fromkeys([*self._held, *self._needed])), 0
        limits.save(engine, views, now)
        self._block, self._starts = block, []
        return all(self._serves(view, step) for view in views)

    def _serves(self, view: View, step: Step) -> bool:
        """Nor does a lease serve that is too long, since a dead worker would keep it."""
        if (lease := view.leases.get(self._name)) is None or not view.has_room(0):
            return False
        slack = lease[0] - (self._engine.clock.now() + _life(view, step))
        return 0 <= slack <= AHEAD and (view.kind != LIMIT_RATE or step.cost <= self._block)

    def _spare(self, view: View, step: Step, now: Millis) -> int:
        if now - self._started_at > AHEAD:  # at this pace, the block would be over first
            return 0
        free = (view.limit or 0) - view.used - step.cost
        return min(_SPARE_STEPS * step.cost, free // _SHARE_OF_FREE)

    def _give_back(self, scopes: list[str]) -> None:
        for scope in scopes:
            self._held.remove(scope)
            if limits.is_rate(scope):
                self._block = 0
            try:
                limits.admit_waiters(self._engine, scope, self._name, self._starts)
            except Unavailable as error:  # the lease expires by itself
                self._engine.telemetry.log(logging.WARNING, "lease not returned", reason=str(error))


def _life(view: View, step: Step) -> Millis:
    """For how long after its start a step counts against this limit."""
    return view.period if view.kind == LIMIT_RATE else step.timeout + LEASE_GRACE
