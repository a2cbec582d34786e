"""How much DynamoDB writes to one partition key: 1,000 units a second, with a second in reserve."""

from benchmarks.capacity import write_units
from perdure.model.clock import SECOND

UNITS_A_SECOND = 1000


class Capacity:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._spent = {}  # by key: the units not yet earned back, and as of when

    def take(self, wanted):
        """Takes the units that each key is asked for, or else none. Returns the keys that lack."""
        now = self._scheduler.now
        owed = {key: self._owed(key, now) for key in wanted}
        # A request that is larger than the reserve gets through only to a key that is idle.
        short = {key for key in wanted if owed[key] and owed[key] + wanted[key] > UNITS_A_SECOND}
        if short:
            self._scheduler.counts["seen: key out of capacity"] += 1
        else:
            self._spent.update({key: (owed[key] + wanted[key], now) for key in wanted})
        return short

    def _owed(self, key, now):
        units, since = self._spent.get(key, (0, now))
        return max(0, units - (now - since) * UNITS_A_SECOND / SECOND)


def units_of(request, stored):
    """A write pays for the whole item. An update is taken to add all of its values to it."""
    if "UpdateExpression" in request:
        return write_units(
            stored, {**(stored or {}), **request.get("ExpressionAttributeValues", {})}
        )
    return write_units(stored, request.get("Item"))
