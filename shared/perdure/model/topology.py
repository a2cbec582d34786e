"""The one description of a deployment's tables, queues and triggers.

The CDK construct and the local runtime both build from it, so what is tested is what is deployed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from perdure.model.policies import INLINE_POOL, Pool

EVENT_SOURCE = "perdure"
FINISHED_DETAIL_TYPE = "Workflow Finished"
SWEEP_SECONDS = 60
DEFAULT_SHARDS = 4
# SQS triggers take no lower maximum concurrency. A limit of 1 is kept by a lease.
MIN_TRIGGER_CONCURRENCY = 2
# Messages in one receive. A trigger gathers more only by waiting, for a second at least.
MAX_RECEIVE = 10
# Results too large for Lambda's response wait under this prefix for their caller, then expire.
REPLY_PREFIX = "replies/"
# With a variable's name after it, this holds the `SecretSource` of that variable.
SECRET_PREFIX = "PERDURE_SECRET_"

FunctionName = Literal["replay", "step", "complete", "sweep", "api", "invoke"]

# Seconds. The step function gets Lambda's longest, so that a 14-minute step has time to record.
TIMEOUTS: Mapping[FunctionName, int] = {
    "replay": 120,
    "step": 900,
    "complete": 120,
    "sweep": 60,
    "api": 29,
    "invoke": 120,
}


class Key(NamedTuple):
    name: str
    type: Literal["S", "N"] = "S"


class Index(NamedTuple):
    """A global secondary index. It projects only keys and `include`, so most updates skip it."""

    name: str
    partition: Key
    sort: Key
    include: tuple[str, ...] = ()


class Table(NamedTuple):
    name: str
    partition: Key
    sort: Key | None = None
    indexes: tuple[Index, ...] = ()


DUE = Index("due", Key("due_shard"), Key("due_at", "N"))
BY_AGE = Index("by_age", Key("age_shard"), Key("birth"))
BY_NAME = Index("by_name", Key("name_shard"), Key("birth"))
BY_STATE = Index("by_state", Key("state_shard"), Key("birth"), include=("name",))

WORKFLOWS = Table("workflows", Key("id"), indexes=(DUE, BY_AGE, BY_NAME, BY_STATE))
STEPS = Table("steps", Key("run"), Key("number", "N"))
EVENTS = Table("events", Key("inbox"), Key("slot"))
CONFIG = Table("config", Key("scope"), Key("slot"), indexes=(DUE,))
TABLES = (WORKFLOWS, STEPS, EVENTS, CONFIG)


class Queue(NamedTuple):
    """A queue, its dead-letter queue, and the trigger that feeds it to `function`."""

    name: str
    function: FunctionName
    batch_size: int
    fifo: bool = False
    max_concurrency: int | None = None
    enabled: bool = True
    max_receives: int = 5

    @property
    def dead_letter_name(self) -> str:
        return f"{self.name.removesuffix('.fifo')}-dead{'.fifo' if self.fifo else ''}"

    @property
    def visibility_seconds(self) -> int:
        # Lambda's guide advises six timeouts, but a failed FIFO message holds up its workflow for
        # this long, and the sweeper covers a message that throttling sends to dead letters.
        return TIMEOUTS[self.function] + 30 if self.fifo else 6 * TIMEOUTS[self.function]


REPLAY_QUEUE = Queue("replay.fifo", "replay", batch_size=10, fifo=True)
COMPLETION_QUEUE = Queue("completion", "complete", batch_size=10)


class Share(NamedTuple):
    """A pool's limit, shared out: up to `workers` invocations, which each run `slots` steps."""

    limit: int
    workers: int
    slots: int


def share(limit: int, per_worker: int) -> Share:
    """Neither number falls as the limit rises, so a mix of two shares is within the higher one."""
    workers = max(limit // per_worker, MIN_TRIGGER_CONCURRENCY)
    return Share(limit, workers, max(1, min(per_worker, limit // workers)))


def pool_queue(name: str, limit: int | None = None, per_worker: int = 1) -> Queue:
    """The trigger's maximum concurrency, times the slots of a worker, is within the limit."""
    queue = Queue(f"work-{name}", "step", batch_size=1)
    if limit is None:
        return queue
    _, workers, slots = share(limit, per_worker)
    batch_size = min(slots, MAX_RECEIVE)
    return queue._replace(batch_size=batch_size, max_concurrency=workers, enabled=limit != 0)


def queues(pools: Iterable[Pool]) -> list[Queue]:
    pooled = [pool_queue(pool.name, pool.max_parallelism, pool.per_worker) for pool in pools]
    return [REPLAY_QUEUE, COMPLETION_QUEUE, pool_queue(INLINE_POOL), *pooled]


class SecretSource(NamedTuple):
    """Where a secret is: in `secretsmanager` or `ssm`, and perhaps in a `field` of its JSON."""

    service: str
    id: str
    field: str = ""

    def to_text(self) -> str:
        return " ".join(self if self.field else self[:2])

    @classmethod
    def from_text(cls, text: str) -> SecretSource:
        return cls(*text.split(" ", 2))


@dataclass(frozen=True)
class Deployment:
    """Where one deployment's resources are. Each function gets this in its environment.

    A queue's URL and ARN are a prefix and its name, so the environment does not grow with pools.
    `name` tells deployments apart in metrics and events. `release` changes when the code does.
    """

    name: str
    app: str
    release: str
    workflows_table: str
    steps_table: str
    events_table: str
    config_table: str
    bucket: str
    queue_url_prefix: str
    queue_arn_prefix: str
    event_bus: str = "default"
    shards: int = DEFAULT_SHARDS

    def table_name(self, table: Table) -> str:
        return str(getattr(self, f"{table.name}_table"))

    def environment(self) -> dict[str, str]:
        return {_variable(field.name): str(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Deployment:
        values = {field.name: environment[_variable(field.name)] for field in fields(cls)}
        shards = int(values.pop("shards"))
        return cls(**values, shards=shards)


def _variable(field: str) -> str:
    return f"PERDURE_{field.upper()}"
