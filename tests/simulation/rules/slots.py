"""Workers that run several steps at once, and a chain's time in its slot."""

from tests.simulation.rules import Guard

_SHARES, _SLOTS = "engine/worker/shares.py", "engine/worker/slots.py"

GUARDS = (
    Guard(
        "slots-free",
        "A worker receives no more messages than it has free slots.",
        "It asks for as many as it has slots.",
        "slots",
        0,
        ((_SLOTS, "receive(share.slots - running)", "receive(share.slots)"),),
    ),
    Guard(
        "slots-lowered",
        "A change of the limit takes back every slot.",
        "The worker goes on as it began. Guarded for chains and for refills: both go.",
        "slots",
        167,
        (
            (_SHARES, "return self._shares.of(self._pool) == self._share", "return True"),
            (_SLOTS, "if self._shares.of(self._pool) != share:", "if False:"),
        ),
    ),
    Guard(
        "slots-trigger",
        "A worker that a wider trigger may have started has only one slot.",
        "The trigger is taken to follow the limit at once.",
        "slots",
        0,
        ((_SHARES, "if since is None or since > self.triggered_at:", "if False:"),),
    ),
    Guard(
        "slots-slice",
        "A chain gives its slot to a backlog when its time slice ends.",
        "The slice is always renewed.",
        "slots",
        30,
        ((_SHARES, " or self._has_backlog()", ""),),
    ),
)
