"""Takes one task's processes off their cards, and puts them back.

Nothing is written down: after a restart, the kernel and the driver say which processes are stopped or swapped out.
"""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing, suppress
from pathlib import Path

import psutil

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.checkpoint import CheckpointCalls, State
from rackwise_node.processes.marks import Identity, Started, kill, marked

_TRY_SECONDS = 0.05
# A process that is just making or leaving its context refuses the calls for a moment.
_REFUSAL_SECONDS = 2.0
# A lock that takes this long may be waiting for a locked process. If so, it ends soon after that one is let go.
_PATIENCE_SECONDS = 4.0
_FREED_SECONDS = 1.0
_COINCIDENCES = 1  # A long kernel may happen to end just then.


class _InterlockedError(BackendError):
    """The task's processes cannot all be locked at once, however often that is tried."""


class Swapping:
    """`listed` gives the ids of all the processes that are on the task's cards now."""

    def __init__(
        self, mark: str, cards: Collection[str], listed: Callable[[], Awaitable[set[int]]], timeout_seconds: float
    ) -> None:
        self.mark = mark
        self.processes: dict[int, Identity] = {}
        self.parked: dict[int, State] = {}
        self.frozen: set[int] = set()
        self.stopped_at = 0.0
        self._cards, self._listed, self._timeout_seconds = cards, listed, timeout_seconds
        self._calls = CheckpointCalls(cards, timeout_seconds)

    async def find(self) -> None:
        self.note(await asyncio.to_thread(marked, self.mark, self.processes))

    def note(self, processes: dict[int, Identity]) -> None:
        same = {pid for pid, identity in processes.items() if self.processes.get(pid) == identity}
        self.processes = processes
        self.parked = {pid: state for pid, state in self.parked.items() if pid in same}
        self.frozen &= same

    async def adopt(self) -> bool:
        """Learns how an earlier arbiter left the task. Returns whether it is at work on a card."""
        await self._calls.start()
        await self.find()
        for pid in self.processes:
            if _is_stopped(pid):
                self.frozen.add(pid)
            elif _has_loaded_cuda(pid):
                with suppress(BackendError):  # It has not begun to use CUDA.
                    if (state := await self._calls.state(pid)) is not State.RUNNING:
                        self.parked[pid] = state
        return bool(await self.at_work())

    async def at_work(self) -> set[int]:
        return (await self._listed() & self.processes.keys()) - self.parked.keys()

    def loose(self) -> set[int]:
        """The processes that could begin to use a card at any moment."""
        return self.processes.keys() - self.parked.keys() - self.frozen

    async def leave(self, *, swaps_out: bool) -> None:
        """Only a process with a CUDA context can be locked, so those without one are stopped until the next turn."""
        refused_at, earlier = 0.0, set(self.processes)
        try:  # At once, since a search takes time in which it would go on working.
            await self._park(await self.at_work(), swaps_out=False)
        except _InterlockedError:
            raise
        except BackendError:
            pass
        self.stopped_at = time.monotonic()
        to_park: set[int] = set()
        while True:
            await self.find()
            earlier |= self.processes.keys()
            try:
                on_card = await self._listed() & earlier
                to_park = on_card if swaps_out else on_card - self.parked.keys()
                to_freeze = self.loose() - on_card if swaps_out or not (self.parked or on_card) else set()
                if not (to_park or to_freeze):
                    return
                await self._park(to_park, swaps_out=swaps_out)
                await self._freeze(to_freeze)
            except _InterlockedError:
                raise
            except BackendError:
                refused_at = refused_at or time.monotonic()
                ending = any(map(self._is_ending, to_park))
                if time.monotonic() - refused_at > (self._timeout_seconds if ending else _REFUSAL_SECONDS):
                    raise
                await asyncio.sleep(_TRY_SECONDS)

    async def enter(self) -> None:
        for pid in [pid for pid, state in self.parked.items() if state is not State.LOCKED]:
            await self._unless_gone(self._calls.restore, pid)
            self.parked[pid] = State.LOCKED
        for pid in list(self.parked):
            await self._unless_gone(self._calls.unlock, pid)
            del self.parked[pid]
        self._thaw(set(self.frozen))

    def end(self, *, kills_all: bool = False) -> None:
        """A parked process counts as being on its card, where a reset would have killed it."""
        for pid in self.processes if kills_all else self.parked:
            kill(pid, self.processes[pid])
        self._thaw(set(self.frozen))
        self.close()

    def close(self) -> None:
        self._calls.close()

    def cpu_seconds(self) -> float:
        total = 0.0
        for pid in self.processes:
            with suppress(OSError):
                total += time.clock_gettime(~pid << 3 | 2)  # Linux's id for that process's CPU clock.
        return total

    async def _park(self, pids: set[int], *, swaps_out: bool) -> None:
        if going := pids - self.processes.keys():
            raise BackendError(f"process {min(going)} has ended, and the driver still lists it")
        self._thaw({pid for pid in pids if pid in self.frozen or _is_stopped(pid)})  # It must answer the driver.
        # All are locked first, since one's work may be waiting for another's.
        await self._lock_all(pids)
        for pid in pids if swaps_out else ():
            if self.parked[pid] is not State.LOCKED:
                raise BackendError(f"process {pid} is {self.parked[pid].name.lower()}, and the driver still lists it")
            await self._calls.checkpoint(pid)
            self.parked[pid] = State.CHECKPOINTED

    async def _lock_all(self, pids: set[int]) -> None:
        wanted, freed, may_interlock = pids | self._locked(), 0, True
        while waiting := wanted - self.parked.keys():
            locking = asyncio.ensure_future(self._calls.lock(pid := min(waiting)))
            try:
                if may_interlock and self._locked() and not await _ends_within(locking, _PATIENCE_SECONDS):
                    with suppress(BackendError):  # The lock is awaited all the same, or its answer would go astray.
                        await self._unlock_beside_a_call()
                    may_interlock = await _ends_within(locking, _FREED_SECONDS)
                    freed += may_interlock
                await locking
            finally:
                locking.cancel()
            self.parked[pid] = State.LOCKED
            if freed > _COINCIDENCES:
                raise _InterlockedError("its processes wait for each other, as NCCL's ranks do")

    async def _unlock_beside_a_call(self) -> None:
        with closing(CheckpointCalls(self._cards, self._timeout_seconds)) as spare:
            for pid in self._locked():
                await self._unless_gone(spare.unlock, pid)
                del self.parked[pid]

    def _locked(self) -> set[int]:
        return {pid for pid, state in self.parked.items() if state is State.LOCKED}

    async def _freeze(self, pids: set[int]) -> None:
        for pid in pids:
            kill(pid, self.processes[pid], signal.SIGSTOP)
        self.frozen |= pids
        deadline = time.monotonic() + _REFUSAL_SECONDS
        while time.monotonic() < deadline and not all(_is_stopped(pid) or self._is_ending(pid) for pid in pids):
            await asyncio.sleep(0.002)

    def _thaw(self, pids: set[int]) -> None:
        for pid in pids:
            kill(pid, self.processes[pid], signal.SIGCONT)
        self.frozen -= pids

    async def _unless_gone(self, call: Callable[[int], Awaitable[None]], pid: int) -> None:
        try:
            await call(pid)
        except BackendError:
            if not self._is_ending(pid):
                raise

    def _is_ending(self, pid: int) -> bool:
        """A process gives up its command line before its devices."""
        if (identity := self.processes.get(pid)) and Started(pid, identity.started_ms or 0).is_alive():
            with suppress(psutil.Error):
                return not psutil.Process(pid).cmdline()
        return True


async def _ends_within(call: asyncio.Future[None], seconds: float) -> bool:
    await asyncio.wait([call], timeout=seconds)
    return call.done()


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def _has_loaded_cuda(pid: int) -> bool:
    with suppress(OSError):
        return b"libcuda.so" in Path(f"/proc/{pid}/maps").read_bytes()
    return False
