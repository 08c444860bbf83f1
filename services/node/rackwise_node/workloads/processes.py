"""Which allocation a process belongs to. Prepared processes carry its id in their environment."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from rackwise_node.backends.facts import GpuProcess

ALLOCATION_VARIABLE = "RACKWISE_ALLOCATION_ID"


def allocations_of(processes: Iterable[GpuProcess]) -> dict[int, str]:
    """By process id. One whose environment cannot be read belongs to none."""
    found = {}
    for process in processes:
        with suppress(psutil.Error, ValueError, KeyError):
            found[process.pid] = psutil.Process(process.pid).environ()[ALLOCATION_VARIABLE]
    return found


def kill_if_owned(pid: int, allocation_id: str) -> None:
    # psutil checks that the id has not passed to another process since the Process was made.
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        if process.environ().get(ALLOCATION_VARIABLE) == allocation_id:
            process.kill()
