"""Overwrites all of a card's free memory with zeros.

It is a program of its own, so that the node service keeps no CUDA context and a scrub that hangs can be killed:
`python -m rackwise_node.backends.nvidia.scrub UUID` prints how many MiB it covered.
"""

import ctypes
import os
import subprocess
import sys

from rackwise_node.backends.interface import BackendError, CheckStatus, HostNotReadyError, UnsupportedError
from rackwise_node.backends.nvidia.cuda_driver import HOST_NOT_READY, CudaError, call, find_device
from rackwise_node.backends.tool_output import MIB

TIMEOUT_SECONDS = 100.0

_BLOCKS_MIB = (1024, 64, 2)  # The driver's pages are 2 MiB.
_MOST_LEFT_MIB = 256  # The driver never gives out quite all that it calls free.
_CHECKED_BYTES = 4096
_OUT_OF_MEMORY = 2


def scrub(uuid: str, environment: dict[str, str]) -> int:
    """Returns the MiB that were overwritten."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, uuid],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **environment, "CUDA_VISIBLE_DEVICES": uuid},
        )
    except OSError as error:
        raise BackendError(f"its memory cannot be scrubbed: {error}") from None
    try:
        said = process.communicate(timeout=TIMEOUT_SECONDS)[0].strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        process.kill()  # Not waited for: a process that is stuck in the driver outlives SIGKILL.
        raise BackendError(f"scrubbing its memory took more than {TIMEOUT_SECONDS:g} s") from None
    if process.returncode == CheckStatus.NOT_RUN:
        raise UnsupportedError(said)
    if process.returncode == CheckStatus.HOST_NOT_READY:
        raise HostNotReadyError(said)
    if process.returncode or not said.isdigit():
        raise BackendError(f"its memory cannot be scrubbed: {said or f'status {process.returncode}'}")
    return int(said)


def _overwrite(uuid: str) -> int:
    """Frees nothing, since the driver would give the same block again. The memory goes with the process."""
    call("cuInit", ctypes.c_uint(0))
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), find_device(uuid))
    call("cuCtxPushCurrent_v2", context)
    blocks: list[tuple[int, int]] = []
    left = _free_bytes()  # Counted, since some drivers go on into the host's memory when the card's is full.
    for size in (mib * MIB for mib in _BLOCKS_MIB):
        while size <= left and (address := _take(size)) is not None:
            left -= size
            call("cuMemsetD8_v2", ctypes.c_uint64(address), ctypes.c_ubyte(0), ctypes.c_size_t(size))
            blocks.append((address, size))
    call("cuCtxSynchronize")
    end = ctypes.create_string_buffer(_CHECKED_BYTES)
    for address, size in blocks:
        call("cuMemcpyDtoH_v2", end, ctypes.c_uint64(address + size - len(end)), ctypes.c_size_t(len(end)))
        if any(end.raw):
            raise BackendError("it did not read back as zeros")
    if (left_mib := _free_bytes() // MIB) > _MOST_LEFT_MIB:
        raise BackendError(f"the driver would not give out the last {left_mib} MiB")
    return sum(size for _, size in blocks) // MIB


def _free_bytes() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def _take(size: int) -> int | None:
    address = ctypes.c_uint64()
    try:
        call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    except CudaError as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        return None
    return address.value


if __name__ == "__main__":
    try:
        print(_overwrite(sys.argv[1]))
    except BackendError as failure:
        print(failure)
        if isinstance(failure, CudaError) and failure.status in HOST_NOT_READY:
            sys.exit(CheckStatus.HOST_NOT_READY)
        sys.exit(CheckStatus.NOT_RUN if isinstance(failure, UnsupportedError) else CheckStatus.FAILED)
