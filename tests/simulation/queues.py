"""SQS and its Lambda triggers: visibility, dead letters, FIFO groups and deduplication."""

import itertools
from dataclasses import dataclass
from functools import partial

from perdure.model import topology
from perdure.model.clock import MINUTE, SECOND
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


class _Queue:
    def __init__(self, declared):
        self.declared = declared
        self.enabled = declared.enabled
        self.concurrency = declared.max_concurrency
        self.batch_size = declared.batch_size
        self.running = 0
        self.messages = []


class Queues:
    def __init__(self, world, pools):
        self._world = world
        self._queues = {each.name: _Queue(each) for each in topology.queues(pools)}
        self._ids = itertools.count()
        self._seen = {}
        self.dead_letters = []

    def __len__(self):
        return sum(len(queue.messages) for queue in self._queues.values())

    def call(self, process, operation, request):
        if operation == "UpdateEventSourceMapping":
            queue = self._queues[request["UUID"]]
            queue.enabled = request["Enabled"]
            queue.concurrency = request["ScalingConfig"]["MaximumConcurrency"]
            queue.batch_size = request.get("BatchSize", queue.batch_size)
            self._poll_at(queue, self._world.scheduler.now)
            return {}
        deployment = self._world.deployment
        if operation == "ListEventSourceMappings":
            name = request["EventSourceArn"].removeprefix(deployment.queue_arn_prefix)
            queue = self._queues[name]
            state = "Enabled" if queue.enabled else "Disabled"
            scaling = {"MaximumConcurrency": queue.concurrency}
            mapping = {"UUID": name, "State": state, "BatchSize": queue.batch_size}
            return {"EventSourceMappings": [{**mapping, "ScalingConfig": scaling}]}
        queue = self._queues[request["QueueUrl"].removeprefix(deployment.queue_url_prefix)]
        if operation == "GetQueueAttributes":
            waiting = sum(each.visible_at <= self._world.scheduler.now for each in queue.messages)
            return {"Attributes": {"ApproximateNumberOfMessages": str(waiting)}}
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
        queue = self._queues[(wanted := topology.pool_queue(pool, limit)).name]
        return (queue.enabled, queue.concurrency) == (wanted.enabled, wanted.max_concurrency)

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
        while queue.enabled and (queue.concurrency is None or queue.running < queue.concurrency):
            if not lambdas.has_room:
                # A trigger mostly holds off. A batch that it does take is hidden for a long time.
                if self._world.weather.strikes(Fault.DELAY, queue.declared.name):
                    for message in self._receive(queue):
                        self._poll_at(queue, message.visible_at)
                return
            if not (batch := self._receive(queue)):
                return
            queue.running += 1
            lambdas.running += 1
            self._world.scheduler.spawn(partial(self._deliver, queue, batch))

    def _receive(self, queue):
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
        for message in (batch := ready[: queue.batch_size]):
            message.receives += 1
            message.visible_at = now + declared.visibility_seconds * SECOND
        return batch

    def _deliver(self, queue, batch):
        records = [
            {
                "messageId": message.id,
                "receiptHandle": message.id,
                "body": message.body,
                "attributes": {"MessageGroupId": message.group} if message.group else {},
                "eventSource": "aws:sqs",
            }
            for message in batch
        ]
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
