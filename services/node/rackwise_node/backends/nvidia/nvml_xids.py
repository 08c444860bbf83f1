"""The XID errors of one card, from NVML's events."""

import threading
from contextlib import suppress

import pynvml

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.nvml_calls import Handle, call

_WAIT_MILLISECONDS = 1
_MAX_XIDS_PER_SAMPLE = 256  # The rest wait in the driver for the next sample.


class XidWatch:
    """Each card has an event set of its own, so that one which hangs holds up no other."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self._events: Handle | None = None

    def start(self) -> None:
        """Begin recording, unless it has begun. Raises on platforms that have no events."""
        with self._lock:
            if self._events is not None:
                return
            events = call(pynvml.nvmlEventSetCreate)
            try:
                call(pynvml.nvmlDeviceRegisterEvents, self._handle, pynvml.nvmlEventTypeXidCriticalError, events)
            except BackendError:
                call(pynvml.nvmlEventSetFree, events)
                raise
            self._events = events

    def take(self) -> tuple[int, ...]:
        """The XIDs raised since the last call, oldest first."""
        xids: list[int] = []
        # A timeout ends the queue. So does "GPU is lost", which here can be about any card of the host.
        with self._lock, suppress(BackendError):
            while self._events is not None and len(xids) < _MAX_XIDS_PER_SAMPLE:
                xids.append(call(pynvml.nvmlEventSetWait, self._events, _WAIT_MILLISECONDS).eventData)
        return tuple(xids)

    def close(self) -> None:
        # If a hung call still has the set, it is left for the process's exit to free.
        if not self._lock.acquire(blocking=False):
            return
        try:
            events, self._events = self._events, None
            if events is not None:
                with suppress(BackendError):
                    call(pynvml.nvmlEventSetFree, events)
        finally:
            self._lock.release()
