"""Which of this host's GPUs a running workload uses."""

from contextlib import suppress
from functools import partial

import psutil

from rackwise.errors import FailedPreconditionError, NotFoundError
from rackwise_node.backends.background_calls import BackgroundCalls
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.backends.registry import load_backends, probe_all


def gpus_used_by(pid: int, timeout_seconds: float) -> list[str]:
    """By the process or any descendant."""
    try:
        family = {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    except (psutil.Error, OverflowError):
        raise NotFoundError(f"there is no process {pid} on this host") from None
    backends, uuids = load_backends(), []
    calls: BackgroundCalls[tuple[GpuProcess, ...]] = BackgroundCalls("list-processes")
    for backend, probe in zip(backends, probe_all(backends, timeout_seconds), strict=True):
        for device in probe.devices:
            try:
                with suppress(UnsupportedError):
                    listed = calls.start(device.uuid, partial(backend.processes, device.uuid)).result(timeout_seconds)
                    if any(process.pid in family for process in listed):
                        uuids.append(device.uuid)
            except (BackendError, TimeoutError) as error:
                cause = str(error) or "the driver gave no answer"
                raise FailedPreconditionError(f"cannot list the processes on {device.uuid}: {cause}") from None
    return uuids
