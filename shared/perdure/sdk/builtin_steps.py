"""Steps that every app has without declaring them. A journal holds their names and parameters."""

from __future__ import annotations

from typing import Any

from perdure.sdk.app import App
from perdure.sdk.transaction import Transaction

_app = App()


@_app.mutation(name="perdure.send_event")
def _send_event(tx: Transaction, **event: Any) -> None:
    """For `ctx.send_event`. `event` is what `wire.event` gives, so its value is tagged already."""
    tx._staged.send_event(**event)


STEPS = _app.steps
SEND_EVENT = _app.require(_send_event)
