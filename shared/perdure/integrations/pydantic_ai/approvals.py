"""Pydantic AI's waits for an outside answer, as Perdure's events. The token is an event id."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta

from pydantic import JsonValue
from pydantic_ai import UserError
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from perdure import EventError, WaitTimeout
from perdure.integrations.pydantic_ai.backend import workflow


class EventWaiter(ExternalEventWaiter):
    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        # Only a capability's operation has this. It is registered, so a worker can run it.
        ask_in_a_step = getattr(ask, "dispatch", None)
        if ask_in_a_step is None:
            raise UserError(
                f"The function that hands out the token of {name!r} must run in a step. Give its "
                'capability an id, as in HandleDeferredToolCalls(handler, id="approvals").'
            )
        ctx = workflow()
        token = await ctx.create_event(name)
        answer: JsonValue = await ask_in_a_step(token)
        if answer is None:
            try:
                answer = await ctx.wait_for_event(event_id=token, timeout=timeout)
            except WaitTimeout as error:
                raise ExternalEventError(f"No answer came within {timeout}.") from error
            except EventError as error:
                raise ExternalEventError(str(error)) from error
        return answer
