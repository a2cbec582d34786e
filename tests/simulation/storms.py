"""Throttling that lasts a minute, and meets every process that calls the service."""

from perdure.model.clock import MINUTE


class Storms:
    def __init__(self, scheduler, rng):
        self._scheduler = scheduler
        self._rng = rng
        self._raging = {}
        self.count = 0

    def begin(self, service, share=1, spares_reads=False):
        self.count += 1
        self._raging[service] = self._scheduler.now + MINUTE, share, spares_reads

    def refuses(self, service, is_write):
        ends, share, spares_reads = self._raging.get(service, (0, 0, False))
        if self._scheduler.now >= ends or (spares_reads and not is_write):
            return False
        return self._rng.random() < share
