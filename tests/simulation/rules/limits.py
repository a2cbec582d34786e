"""A pool's pause, a step's cost, and the leases that a chain keeps."""

from tests.simulation.rules import Guard

_LEASES, _LIMITS = "engine/worker/leases.py", "engine/worker/limits.py"

GUARDS = (
    Guard(
        "pause",
        "No step is claimed from the queue of a pool that a RetryAfter has paused.",
        "The worker does not look.",
        "leases",
        30,
        (("engine/worker/worker.py", "engine.pools.paused_for(message.pool):", "0:"),),
    ),
    Guard(
        "pause-chain",
        "A chain does not go on in a paused pool.",
        "It looks only before its first step.",
        "leases",
        69,
        ((_LEASES, "if engine.pools.paused_for(pool):", "if False:"),),
    ),
    Guard(
        "pause-longer",
        "Of two pauses, the one that ends later stands.",
        "The last one written stands.",
        "leases",
        10,
        (("engine/pools.py", ", paused_until=AtMost(until))", ")"),),
    ),
    Guard(
        "cost",
        "A step counts its cost against the rate, in the transaction that claims it.",
        "It counts 1.",
        "leases",
        0,
        ((_LIMITS, "view.count_start(now, claim.cost)", "view.count_start(now, 1)"),),
    ),
    Guard(
        "cost-turn",
        "Once it is a costly step's turn, no other passes it.",
        "The limiter does not note whose turn it is.",
        "leases",
        55,
        ((_LIMITS, "view.row._replace(first=waiter.slot)", "view.row"),),
    ),
    Guard(
        "lease-outlasts",
        "A chain's step starts only on a lease that outlasts its claim.",
        "Any lease that has not yet expired will do.",
        "leases",
        20,
        ((_LEASES, "0 <= slack <= AHEAD", "slack <= AHEAD"),),
    ),
    Guard(
        "lease-waiter",
        "A chain keeps its lease only while no other step waits for it.",
        "It does not look at the wait queue.",
        "leases",
        25,
        ((_LEASES, "if any(view.row.waiting for view in views):", "if False:"),),
    ),
    Guard(
        "block-whole",
        "A block of a rate counts in full, for other workers and after its own has died.",
        "Only its first step is stored.",
        "leases",
        0,
        ((_LEASES, "block = count = count + ", "block = count + "),),
    ),
    Guard(
        "block-starts",
        "A block that is given back leaves the starts that were made on it.",
        "They go with the block.",
        "leases",
        0,
        ((_LEASES, "self._starts.append((step.claimed_at, step.cost))", "pass"),),
    ),
)
