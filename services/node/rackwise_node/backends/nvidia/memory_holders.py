"""Device memory by opaque handle, held by a child process for each card.

`cuInit` cannot be undone, and a process that has called it keeps every card that it sees from a reset or an unbind.
"""

import os
import selectors
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress

from rackwise_node.backends.interface import BackendError, CheckStatus, UnsupportedError

_ANSWER_SECONDS = 300.0
_EXIT_SECONDS = 5.0


class _Holder:
    """One child, which sees one card."""

    def __init__(self, uuid: str) -> None:
        self.handles: set[str] = set()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.cuda_memory", uuid],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "CUDA_VISIBLE_DEVICES": uuid},
            )
        except OSError as error:
            raise BackendError(f"the process that holds device memory cannot be started: {error}") from None

    def ask(self, request: str) -> str:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        line = b""
        with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:  # It has died, or was ended.
            self._process.stdin.write(f"{request}\n".encode())
            selector.register(self._process.stdout, selectors.EVENT_READ)
            if selector.select(_ANSWER_SECONDS):
                line = self._process.stdout.readline()
        status, _, words = line.decode(errors="replace").strip().partition(" ")
        if not status.isdecimal():
            self.handles.clear()
            raise BackendError(f"the process that holds device memory died, or took over {_ANSWER_SECONDS:g} s")
        if int(status) != CheckStatus.PASSED:
            raise (UnsupportedError if int(status) == CheckStatus.NOT_RUN else BackendError)(words)
        return words

    def end(self) -> None:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._process.stdin.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Not waited for: a process that is stuck in the driver outlives SIGKILL.
        self._process.stdout.close()


class MemoryHolders:
    """Starts a card's holder for its first handle, and ends it with its last."""

    def __init__(self) -> None:
        self._holders: dict[str, _Holder] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def allocate(self, uuid: str, size_mib: int) -> str:
        with self._locks[uuid]:
            holder = self._holders[uuid] = self._holders.get(uuid) or _Holder(uuid)
            try:
                holder.handles.add(handle := holder.ask(f"allocate {size_mib}"))
                return handle
            finally:
                if not holder.handles:
                    self._end(uuid)

    def free(self, handle: str) -> None:
        for uuid, holder in self._holders.copy().items():
            if handle in holder.handles:
                with self._locks[uuid]:
                    holder.handles.discard(handle)
                    try:
                        holder.ask(f"free {handle}")
                        return
                    finally:
                        if not holder.handles and self._holders.get(uuid) is holder:
                            self._end(uuid)
        raise BackendError(f"no device memory is held under the handle {handle!r}")

    def close(self) -> None:
        """It takes no lock, so that a call which hangs does not hold it up."""
        for uuid in list(self._holders):
            self._end(uuid)

    def _end(self, uuid: str) -> None:
        if holder := self._holders.pop(uuid, None):
            holder.end()
