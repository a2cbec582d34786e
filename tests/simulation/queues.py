"""SQS and its Lambda triggers: visibility, dead letters, FIFO groups and deduplication."""

import itertools
from dataclasses import dataclass
from functools import partial

from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND, to_datetime
from tests.simulation.faults import Fault

# SQS remembers an id for this long, even after its message has been deleted.
_DEDUPLICATION = 5 * MINUTE


@dataclass(eq=False)
class _Message:
    id: str
    body: str
    group: str | None
    visible_at: int
    receives: int = 0
    first_received_at: int = 0


class _Queue:
    """`ordered` is what its trigger was last told, and `trigger` what that does now.

    Where workers have slots, the one lags behind the other, and cold starts take time.
    """

    def __init__(self, declared):
        self.declared = self.ordered = self.trigger = declared
        self.has_slots = declared.function == "step" and declared.batch_size > 1
        self.modified_at = 0
        self.running = 0
        self.messages = []

    @property
    def has_room(self):
        most = self.trigger.max_concurrency
        return self.trigger.enabled and (most is None or self.running < most)

    def mapping(self):
        state = "Enabled" if self.ordered.enabled else "Disabled"
        if self.ordered is not self.trigger:
            state = "Updating" if self.ordered.enabled else "Disabling"
        return {
            "UUID": self.declared.name,
            "State": state,
            "BatchSize": self.ordered.batch_size,
            "ScalingConfig": {"MaximumConcurrency": self.ordered.max_concurrency},
            "LastModified": to_datetime(self.modified_at),
        }


class Queues:
    def __init__(self, world, pools):
        self._world = world
        self._queues = {each.name: _Queue(each) for each in topology.queues(pools)}
        self._per_worker = {pool.name: pool.per_worker for pool in pools}
        self._ids = itertools.count()
        self._seen = {}
        self.dead_letters = []

    def __len__(self):
        return sum(len(queue.messages) for queue in self._queues.values())

    def call(self, process, operation, request):
        deployment, now = self._world.deployment, self._world.scheduler.now
        if operation == "UpdateEventSourceMapping":
            return self._update(self._queues[request["UUID"]], request)
        if operation == "ListEventSourceMappings":
            name = request["EventSourceArn"].removeprefix(deployment.queue_arn_prefix)
            return {"EventSourceMappings": [self._queues[name].mapping()]}
        queue = self._queues[request["QueueUrl"].removeprefix(deployment.queue_url_prefix)]
        if operation == "GetQueueAttributes":
            waiting = sum(each.visible_at <= now for each in queue.messages)
            received = sum(each.visible_at > now and each.receives > 0 for each in queue.messages)
            counts = {"": waiting, "NotVisible": received}
            names = {f"ApproximateNumberOfMessages{end}": str(n) for end, n in counts.items()}
            return {"Attributes": names}
        if operation == "ReceiveMessage":
            return {"Messages": self._short_poll(queue, request["MaxNumberOfMessages"])}
        if operation == "DeleteMessage":
            queue.messages[:] = [m for m in queue.messages if m.id != request["ReceiptHandle"]]
            return {}
        assert operation == "SendMessageBatch", operation
        failed = []
        for entry in request["Entries"]:
            if self._world.weather.strikes(Fault.PARTIAL_BATCH, process.name):
                failed.append({"Id": entry["Id"], "SenderFault": False, "Code": "InternalError"})
            else:
                self._send(process, queue, entry)
        if self._world.weather.strikes(Fault.PURGE, process.name):
            for each in self._queues.values():
                each.messages.clear()
        return {"Failed": failed}

    def is_aligned(self, pool, limit):
        wanted = topology.pool_queue(pool, limit, self._per_worker[pool])
        return self._queues[wanted.name].ordered == wanted

    def waiting_since(self, pool):
        """Since when a message has been there for the taking, if one is."""
        now, queue = self._world.scheduler.now, self._queues[topology.pool_queue(pool).name]
        return min((m.visible_at for m in queue.messages if m.visible_at <= now), default=None)

    def _update(self, queue, request):
        scheduler = self._world.scheduler
        ordered = queue.ordered = queue.ordered._replace(
            enabled=request["Enabled"],
            max_concurrency=request["ScalingConfig"]["MaximumConcurrency"],
            batch_size=request["BatchSize"],
        )

        def take_effect():
            if queue.ordered is ordered:
                queue.trigger, queue.modified_at = ordered, scheduler.now
                self._poll_at(queue, scheduler.now)

        if queue.has_slots:
            scheduler.at(scheduler.now + self._world.rng.choice([0, 2, 40]) * SECOND, take_effect)
        else:
            take_effect()
        return {}

    def _short_poll(self, queue, most):
        """It asks only some of SQS's servers, so it may miss what is there."""
        world = self._world
        batch = self._receive(queue, world.rng.choice([0, 1, most, most, most]))
        world.scheduler.counts["seen: slot refilled"] += len(batch)
        for message in batch:
            self._poll_at(queue, message.visible_at)
        return [{"MessageId": m.id, "ReceiptHandle": m.id, "Body": m.body} for m in batch]

    def _send(self, process, queue, entry):
        scheduler, weather, rng = self._world.scheduler, self._world.weather, self._world.rng
        scheduler.note(process.name, f"  > {queue.declared.name} {entry['MessageBody']}")
        delay = entry.get("DelaySeconds", 0) * SECOND
        longest = 0 if queue.declared.fifo else 15 * MINUTE
        scheduler.require(0 <= delay <= longest, f"SQS would refuse a delay of {delay} ms")
        if queue.declared.fifo:
            repeat = entry["MessageDeduplicationId"]
            if scheduler.now < self._seen.get(repeat, 0):
                scheduler.counts["seen: FIFO send deduplicated"] += 1
                return
            self._seen[repeat] = scheduler.now + _DEDUPLICATION
        if weather.strikes(Fault.LOSS, process.name):
            return
        for copy in range(1 + weather.strikes(Fault.DUPLICATE, process.name)):
            transit = rng.randint(1, 20) + copy * rng.choice([0, 100, 2 * SECOND])
            if weather.strikes(Fault.DELAY, process.name):
                transit += rng.choice([SECOND, 20 * SECOND, 5 * MINUTE])
            at = scheduler.now + delay + transit
            group = entry.get("MessageGroupId") if queue.declared.fifo else None
            queue.messages.append(_Message(str(next(self._ids)), entry["MessageBody"], group, at))
            self._poll_at(queue, at)

    def _poll_at(self, queue, time):
        self._world.scheduler.at(time, partial(self._poll, queue))

    def poll_all(self):
        """The account has room for another invocation, and any trigger may get it."""
        for queue in self._world.rng.sample(list(self._queues.values()), len(self._queues)):
            if queue.messages:
                self._poll_at(queue, self._world.scheduler.now + 1)

    def _poll(self, queue):
        lambdas = self._world.lambdas
        while queue.has_room:
            if not lambdas.has_room:
                # A trigger mostly holds off. A batch that it does take is hidden for a long time.
                if self._world.weather.strikes(Fault.DELAY, queue.declared.name):
                    for message in self._receive(queue, queue.trigger.batch_size):
                        self._poll_at(queue, message.visible_at)
                return
            if not (batch := self._receive(queue, queue.trigger.batch_size)):
                return
            queue.running += 1
            lambdas.running += 1
            self._world.scheduler.spawn(partial(self._deliver, queue, batch))

    def _receive(self, queue, most):
        now, declared = self._world.scheduler.now, queue.declared
        ready, held = [], set()
        for message in list(queue.messages):
            if message.visible_at > now or message.group in held:
                held.update([message.group] if declared.fifo else [])
            elif message.receives >= declared.max_receives:
                queue.messages.remove(message)
                self.dead_letters.append(message.body)
            else:
                ready.append(message)
        may_reorder = len(ready) > 1 and not declared.fifo
        if may_reorder and self._world.weather.strikes(Fault.REORDER, declared.name):
            self._world.rng.shuffle(ready)
        for message in (batch := ready[:most]):
            message.receives += 1
            message.first_received_at = message.first_received_at or now
            message.visible_at = now + declared.visibility_seconds * SECOND
        return batch

    def _deliver(self, queue, batch):
        records = [
            {
                "messageId": message.id,
                "receiptHandle": message.id,
                "body": message.body,
                "attributes": {
                    "ApproximateFirstReceiveTimestamp": str(message.first_received_at),
                    **({"MessageGroupId": message.group} if message.group else {}),
                },
                "eventSource": "aws:sqs",
            }
            for message in batch
        ]
        if queue.has_slots:
            self._world.scheduler.pause(self._world.rng.choice([0, 0, 3 * SECOND]))
        reply = self._world.lambdas.run(queue.declared.function, {"Records": records})
        failed = reply and {each["itemIdentifier"] for each in reply["batchItemFailures"]}
        for message in batch:
            if reply is None or message.id in failed:
                self._poll_at(queue, message.visible_at)
            elif message in queue.messages:
                queue.messages.remove(message)
        queue.running -= 1
        if self._world.weather.concurrency is None:
            self._poll(queue)
