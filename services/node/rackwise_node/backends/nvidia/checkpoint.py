"""The CUDA driver's checkpoint calls, which stop another process's GPU work and move its GPU memory to the host.

They are made by a child process, one line for each, so that a call which hangs can be killed.
"""

import asyncio
import ctypes
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from enum import IntEnum
from subprocess import PIPE

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia import cuda_driver
from rackwise_node.processes.children import Child

_FUNCTIONS = ("Lock", "Checkpoint", "Restore", "Unlock", "GetState")
_SPARE_SECONDS = 5.0


class State(IntEnum):
    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2
    FAILED = 3


def driver_can_checkpoint() -> bool:
    return all(cuda_driver.has(f"cuCheckpointProcess{name}") for name in _FUNCTIONS)


class CheckpointCalls:
    """Makes one call at a time. Its child sees only these cards, since it keeps open all that it sees."""

    def __init__(self, cards: Collection[str], timeout_seconds: float) -> None:
        self._visible, self._timeout_seconds = ",".join(sorted(cards)), timeout_seconds
        self._child: Child | None = None

    async def start(self) -> Child:
        if self._child is None or self._child.returncode is not None:
            command = (sys.executable, "-P", "-m", __name__)
            environment = {**os.environ, "CUDA_VISIBLE_DEVICES": self._visible}
            try:
                self._child = await Child.start(
                    command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True
                )
            except OSError as error:
                raise BackendError(f"the checkpoint helper cannot be started: {error}") from None
        return self._child

    async def state(self, pid: int) -> State:
        number = await self._call("GetState", pid)
        return State(number) if number < State.FAILED else State.FAILED

    async def lock(self, pid: int) -> None:
        """Waits for the work that the process has submitted. Its later CUDA calls block."""
        await self._call("Lock", pid)

    async def checkpoint(self, pid: int) -> None:
        await self._call("Checkpoint", pid)

    async def restore(self, pid: int) -> None:
        await self._call("Restore", pid)

    async def unlock(self, pid: int) -> None:
        await self._call("Unlock", pid)

    def close(self) -> None:
        """A call that is under way is finished first, since one that is cut short can break its process."""
        child, self._child = self._child, None
        if child:
            child.end_input()

    async def _call(self, name: str, pid: int) -> int:
        child = await self.start()
        child.write(f"{name} {pid} {round(self._timeout_seconds * 1000)}\n".encode())
        try:
            answer = await asyncio.wait_for(child.stdout.readline(), self._timeout_seconds + _SPARE_SECONDS)
        except TimeoutError:
            child.kill()
            self.close()
            raise BackendError(f"cuCheckpointProcess{name} gave no answer within {self._timeout_seconds:g} s") from None
        if not answer.strip().isdigit():
            raise BackendError(answer.decode(errors="replace").strip() or "the checkpoint helper has died")
        return int(answer)


def _answer(name: str, pid: int, timeout_ms: int) -> int:
    # Each call's arguments fit in 64 bytes, of which only Lock's first field, its timeout, is not reserved.
    words = (ctypes.c_uint * 16)(timeout_ms if name == "Lock" else 0)
    cuda_driver.call("cuInit", ctypes.c_uint(0))
    cuda_driver.call(f"cuCheckpointProcess{name}", ctypes.c_int(pid), words)
    return int(words[0]) if name == "GetState" else 0


if __name__ == "__main__":
    with suppress(BackendError):  # It is slow the first time, so it is done before a switch waits for it.
        cuda_driver.call("cuInit", ctypes.c_uint(0))
    with suppress(BrokenPipeError):
        for line in sys.stdin:
            function, *numbers = line.split()
            try:
                print(_answer(function, *map(int, numbers)), flush=True)
            except BackendError as failure:
                print(failure, flush=True)
