"""The XID errors of one card, from NVML's events."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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
        self._kept: list[int] = []
        self.failure = ""
        """Why the last `take` may have missed some."""

    def start(self) -> None:
        """Begin recording, unless it has begun. Raises UnsupportedError on platforms that have no events."""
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
        with self._lock:
            xids, self._kept, self.failure = self._kept, [], ""
            try:
                while self._events is not None and len(xids) < _MAX_XIDS_PER_SAMPLE:
                    xids.append(pynvml.nvmlEventSetWait(self._events, _WAIT_MILLISECONDS).eventData)
            except pynvml.NVMLError as error:
                # A timeout ends the queue. So does "GPU is lost", which here can be about any card of the host.
                if error.value not in (pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_ERROR_GPU_IS_LOST):
                    self.failure = f"nvmlEventSetWait: {error}"
        return tuple(xids)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """An event set is a client of its card, and the driver may refuse to change a card that has one."""
        self._kept = list(self.take())
        with self._lock:
            self._free()
            yield
        with suppress(BackendError):  # The next reading tries again, and reports a failure.
            self.start()

    def close(self) -> None:
        # If a hung call still has the set, it is left for the process's exit to free.
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._free()
        finally:
            self._lock.release()

    def _free(self) -> None:
        events, self._events = self._events, None
        if events is not None:
            with suppress(BackendError):
                call(pynvml.nvmlEventSetFree, events)
