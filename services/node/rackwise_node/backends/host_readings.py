"""Shares one run of a tool among all the cards of a host."""

import threading
import time
from collections.abc import Callable, Mapping

from rackwise_node.backends.facts import Sample
from rackwise_node.backends.interface import BackendError, DeviceLostError

MAX_AGE_SECONDS = 1.0


class HostReadings:
    """Failures are shared too, so that eight cards wait for one timeout and not for eight in a row."""

    def __init__(
        self, read_all: Callable[[], Mapping[str, Sample]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._read_all = read_all
        self._clock = clock
        self._lock = threading.Lock()
        self._uuids: frozenset[str] = frozenset()
        self._samples: Mapping[str, Sample] = {}
        self._failure = ""
        self._read_at = float("-inf")

    def expect(self, uuids: frozenset[str]) -> None:
        """Note the cards that a probe found. Readings that leave one out mean that it is lost."""
        self._uuids |= uuids
        self._read_at = float("-inf")

    def sample(self, uuid: str) -> Sample:
        if uuid not in self._uuids:
            raise BackendError(f"no probe has found the device {uuid}")
        with self._lock:
            if self._clock() - self._read_at >= MAX_AGE_SECONDS:
                try:
                    self._samples, self._failure = self._read_all(), ""
                except BackendError as error:
                    self._samples, self._failure = {}, str(error)
                self._read_at = self._clock()
            if self._failure:
                raise BackendError(self._failure)
            if uuid not in self._samples:
                raise DeviceLostError(f"the driver no longer lists the device {uuid}")
            return self._samples[uuid]
