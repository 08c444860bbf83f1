"""Private. What a node and a launcher on its host, such as `rackwise run`, must agree on."""

import signal
from collections.abc import Mapping

import psutil

ALLOCATION_VARIABLE = "RACKWISE_ALLOCATION_ID"
"""A process's mark, which says whose it is where no control group does."""

SHIM_VARIABLE = "RACKWISE_SHIM"
"""The folder of a share's shim. A process loads that if the folder comes first in its LD_LIBRARY_PATH."""

DEVICE_VARIABLES = (
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
    "CUDA_MPS_PIPE_DIRECTORY",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    SHIM_VARIABLE,
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)
"""Left in a shell by an earlier job, each of these could hide or limit a granted device."""

EVICTION_SIGNAL = signal.SIGURG
"""Tells a launcher that its job is evicted. A process that does not handle this signal ignores it."""

EXECUTION_GROUP = "exec-"
"""How the control groups of a job's executions are named. They are beside that of its launcher's command."""


def started_ms(process: psutil.Process) -> int:
    """Tells a process from a later one with its id. It counts from boot, so setting the clock does not change it."""
    return round((process.create_time() - psutil.boot_time()) * 1000)


def with_shim(variables: Mapping[str, str]) -> dict[str, str]:
    """A command's whole environment. Its own library path is kept, behind the shim."""
    path = ":".join(filter(None, (variables.get(SHIM_VARIABLE), variables.get("LD_LIBRARY_PATH"))))
    return {**variables, "LD_LIBRARY_PATH": path} if SHIM_VARIABLE in variables else dict(variables)


def without_shim(variables: Mapping[str, str]) -> dict[str, str]:
    """An earlier job's shim would show a command that job's cards, and hold it to that job's share."""
    if not (shim := variables.get(SHIM_VARIABLE)) or "LD_LIBRARY_PATH" not in variables:
        return dict(variables)
    path = ":".join(each for each in variables["LD_LIBRARY_PATH"].split(":") if each != shim)
    return {**variables, "LD_LIBRARY_PATH": path}
