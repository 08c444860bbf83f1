"""The jobs that this host's processes say they belong to. It is all that a node has once its state folder is lost."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from rackwise.errors import InvalidArgumentError
from rackwise.facts.names import check_name
from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise_node.processes.marks import DEVICES_VARIABLE, Started, started


@dataclass(slots=True)
class MarkedJob:
    """The processes that carry one mark, and the devices that they name."""

    device_ids: set[str] = field(default_factory=set)
    processes: list[Started] = field(default_factory=list)
    last_start_ns: int = 0


class MarkedJobs:
    """The nodes of a simulated fleet share the host's processes, and so each look at them."""

    def __init__(self) -> None:
        self._found: dict[str, MarkedJob] = {}
        self._began_at = float("-inf")
        self._lock = asyncio.Lock()

    async def by_mark(self) -> dict[str, MarkedJob]:
        """From a look that began after this call."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._began_at < asked_at:
                began_at, self._found = time.monotonic(), await asyncio.to_thread(_look)
                self._began_at = began_at
        return self._found


def _look() -> dict[str, MarkedJob]:
    found: dict[str, MarkedJob] = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, ValueError, InvalidArgumentError):
            environment = (process := psutil.Process(pid)).environ()
            check_name(ALLOCATION_VARIABLE, mark := environment.get(ALLOCATION_VARIABLE, ""))
            if alive := started(pid):
                job = found.setdefault(mark, MarkedJob())
                job.device_ids.update(environment.get(DEVICES_VARIABLE, "").split(","))
                job.processes.append(alive)
                job.last_start_ns = max(job.last_start_ns, int(process.create_time() * NS_PER_SECOND))
    return found
