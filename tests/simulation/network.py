"""Every call to AWS passes here, where its process gives way and a fault may strike."""

import contextlib
import io
import json
from functools import cache, partial
from types import SimpleNamespace

from botocore.exceptions import ClientError, ReadTimeoutError
from greenlet import getcurrent

from perdure.model.clock import SECOND
from tests.infra import permissions
from tests.simulation.backend import TRANSACTION, cancellation, refusal
from tests.simulation.faults import Fault

_READS = ("Get", "BatchGet", "Query", "List")
_ANY_CALL = (
    Fault.DEATH_BEFORE,
    Fault.DEATH_AFTER,
    Fault.ERROR_BEFORE,
    Fault.THROTTLE,
    Fault.OUTAGE,
)
_WRITE = (*_ANY_CALL, Fault.ERROR_AFTER, Fault.LATE_EFFECT)
_THROTTLED = {"dynamodb": "ProvisionedThroughputExceededException", "s3": "SlowDown"}


class Connection:
    """Stands in for a container's botocore clients."""

    def __init__(self, network, service=None):
        self._network = network
        self._service = service

    def client(self, service):
        return Connection(self._network, service)

    def side_by_side(self, calls):
        return self._network.side_by_side(calls)

    def __getattr__(self, method):
        return partial(self._network.call, self._service, _operation(method))


@cache
def _operation(method):
    return method.title().replace("_", "")


def _throttled(service, operation, request):
    if operation == TRANSACTION:
        return cancellation(["ThrottlingError"] + ["None"] * (len(request["TransactItems"]) - 1))
    return refusal(operation, _THROTTLED.get(service, "ThrottlingException"))


class Network:
    """It holds S3's objects and EventBridge's events itself."""

    def __init__(self, world):
        self._world = world
        self.objects = {}
        self.published = []
        self.ambush = lambda process, operation, request: None  # a workload may hold calls up

    def call(self, service, operation, /, **request):
        world, process = self._world, self._world.process
        scheduler, weather = world.scheduler, world.weather
        is_write = not operation.startswith(_READS)
        if is_write and service == "dynamodb" and weather.strikes(Fault.AMBUSH, process.name):
            scheduler.rouse()
            process.sleep(world.rng.choice([40, 150, 600, 1500]))
        self.ambush(process, operation, request)
        self._travel(process)
        scheduler.count_call()
        if scheduler.trace is not None:
            about = world.tables.describe(request) if service == "dynamodb" else ""
            scheduler.note(process.name, f"{operation} {about}".rstrip())
        call = SimpleNamespace(
            function=process.function, service=service, operation=operation, params=request
        )
        lacking = permissions.denied([call], world.deployment)
        scheduler.require(not lacking, f"the deployed role lacks {lacking}")
        if scheduler.now < process.cut_off_until:
            raise refusal(operation, "ServiceUnavailable", 503)
        if weather.strikes(Fault.STORM, process.name):
            world.storms.begin(service, world.rng.choice([0.9, 1]), world.rng.random() < 0.5)
        if world.storms.refuses(service, is_write):
            raise _throttled(service, operation, request)
        kinds = _WRITE if is_write else _ANY_CALL
        fault = next((kind for kind in kinds if weather.strikes(kind, process.name)), None)
        perform = partial(self._perform, process, service, operation, request)
        if fault is not None:
            self._fail(process, fault, service, operation, request, perform)
        try:
            reply = perform()
        except ClientError:
            self._travel(process)
            raise
        if operation == TRANSACTION:
            process.sleep(max(world.tables.settles_at - scheduler.now, 0))
        self._travel(process)
        return reply

    def side_by_side(self, calls):
        """Each call gives way by itself, as a thread would."""
        process, scheduler, results = self._world.process, self._world.scheduler, {}

        def make(place, call):
            getcurrent().process = process
            results[place] = call()

        for place, call in enumerate(calls):
            scheduler.spawn(partial(make, place, call))
        while len(results) < len(calls):
            process.sleep(2)
        return [results[place] for place in range(len(calls))]

    def _travel(self, process):
        world = self._world
        duration = 1 + int(world.rng.random() * 4)
        if world.weather.strikes(Fault.SLOW, process.name):
            duration = world.rng.choice([20, 80, 400])
        elif world.weather.strikes(Fault.STALL, process.name):
            process.is_harmed = True
            duration = world.weather.stall(process.get_remaining_time_in_millis())
        process.sleep(duration)

    def _fail(self, process, fault, service, operation, request, perform):
        world = self._world

        def unseen():
            with contextlib.suppress(ClientError):
                perform()

        if fault is Fault.OUTAGE:
            seconds = world.rng.choice([3, 3, 25, 25, 130, 1000])
            process.cut_off_until = world.scheduler.now + seconds * SECOND
            process.is_harmed |= seconds > 3
            fault = world.rng.choice([Fault.ERROR_BEFORE, Fault.ERROR_AFTER])
        if fault in (Fault.DEATH_AFTER, Fault.ERROR_AFTER):
            unseen()
        elif fault is Fault.LATE_EFFECT:
            process.has_stray_write = True
            world.scheduler.at(world.scheduler.now + world.rng.choice([10, 60, 1500]), unseen)
        if fault in (Fault.DEATH_BEFORE, Fault.DEATH_AFTER):
            process.die()
        if fault is Fault.THROTTLE:
            raise _throttled(service, operation, request)
        if service == "s3" and world.rng.random() < 0.3:
            raise refusal(operation, "RequestTimeout")
        if world.rng.random() < 0.5:
            raise refusal(operation, "InternalServerError", 500)
        raise ReadTimeoutError(endpoint_url=service)

    def _perform(self, process, service, operation, request):
        world = self._world
        try:
            if service == "dynamodb":
                return world.tables.call(process, operation, request)
            if service in ("sqs", "lambda"):
                return world.queues.call(process, operation, request)
            if service == "s3":
                return self._s3(process, operation, request)
            return self._publish(process, request)
        except ClientError as error:
            reasons = [each["Code"] for each in error.response.get("CancellationReasons", ())]
            code = error.response["Error"]["Code"]
            world.scheduler.note(process.name, f"  x {code} {' '.join(reasons[:8])}".rstrip())
            is_invalid = code == "ValidationException" or "ValidationError" in reasons
            world.scheduler.require(not is_invalid, f"an invalid request: {error}")
            raise

    def _s3(self, process, operation, request):
        if operation == "PutObject":
            self._world.scheduler.counts["seen: payload in S3"] += 1
            self.objects[request["Key"]] = request["Body"]
            return {}
        if operation == "GetObject":
            if request["Key"] not in self.objects:
                raise refusal(operation, "NoSuchKey", 404)
            body = self.objects[request["Key"]]
            return {"Body": io.BytesIO(body), "ContentLength": len(body)}
        if operation == "ListObjectsV2":
            keys = [key for key in self.objects if key.startswith(request["Prefix"])]
            return {"Contents": [{"Key": key} for key in keys]}
        assert operation == "DeleteObjects", operation
        errors = []
        for entry in request["Delete"]["Objects"]:
            if self._world.weather.strikes(Fault.PARTIAL_BATCH, process.name):
                errors.append({**entry, "Code": "InternalError"})
            else:
                self.objects.pop(entry["Key"], None)
        return {"Errors": errors}

    def _publish(self, process, request):
        if self._world.weather.strikes(Fault.PARTIAL_BATCH, process.name):
            return {"FailedEntryCount": 1, "Entries": [{"ErrorCode": "InternalFailure"}]}
        self.published += [json.loads(entry["Detail"]) for entry in request["Entries"]]
        return {"FailedEntryCount": 0}
