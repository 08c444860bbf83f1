"""The program that holds one card's device memory by opaque handle, through the CUDA driver API.

`python -m rackwise_node.backends.nvidia.cuda_memory UUID` answers each line, `allocate MIB` or `free HANDLE`, with a
line that starts with a `CheckStatus`. It frees what is left when its input ends.
"""

import ctypes
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from rackwise_node.backends.interface import BackendError, CheckStatus, UnsupportedError
from rackwise_node.backends.nvidia.cuda_driver import call, find_device
from rackwise_node.backends.tool_output import MIB

_MAX_SIZE_MIB = 2**31


@dataclass(frozen=True, slots=True)
class _Allocation:
    device: ctypes.c_int
    context: ctypes.c_void_p
    address: ctypes.c_uint64


class CudaMemory:
    """Each allocation retains the card's primary context, so the driver drops it with the last one."""

    def __init__(self) -> None:
        self._allocations: dict[str, _Allocation] = {}

    def allocate(self, uuid: str, size_mib: int) -> str:
        if not 0 < size_mib <= _MAX_SIZE_MIB:
            raise BackendError(f"the size must be from 1 to {_MAX_SIZE_MIB} MiB, not {size_mib}")
        call("cuInit", ctypes.c_uint(0))
        allocation = _Allocation(find_device(uuid), ctypes.c_void_p(), ctypes.c_uint64())
        call("cuDevicePrimaryCtxRetain", ctypes.byref(allocation.context), allocation.device)
        try:
            with _current(allocation.context):
                call("cuMemAlloc_v2", ctypes.byref(allocation.address), ctypes.c_size_t(size_mib * MIB))
                _check_pattern(allocation.address.value, size_mib)
        except BackendError as error:
            with suppress(BackendError):
                _release(allocation)
            raise BackendError(f"cannot allocate {size_mib} MiB on {uuid}: {error}") from error
        handle = secrets.token_hex(16)
        self._allocations[handle] = allocation
        return handle

    def free(self, handle: str) -> None:
        allocation = self._allocations.pop(handle, None)
        if allocation is None:
            raise BackendError(f"no device memory is held under the handle {handle!r}")
        _release(allocation)

    def close(self) -> None:
        for handle in list(self._allocations):
            with suppress(BackendError):
                self.free(handle)


@contextmanager
def _current(context: ctypes.c_void_p) -> Iterator[None]:
    """A context is current to a thread, and any worker thread may call."""
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        with suppress(BackendError):
            call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def _release(allocation: _Allocation) -> None:
    with ExitStack() as afterwards:
        afterwards.callback(call, "cuDevicePrimaryCtxRelease_v2", allocation.device)
        if allocation.address.value:
            with _current(allocation.context):
                call("cuMemFree_v2", allocation.address)


def _check_pattern(address: int, size_mib: int) -> None:
    """Every MiB is different, and all are written before any is read, so two that share cells show."""
    noise = random.Random(0).randbytes(MIB - 8)
    size = ctypes.c_size_t(MIB)
    for position in range(size_mib):
        pattern = position.to_bytes(8) + noise
        call("cuMemcpyHtoD_v2", ctypes.c_uint64(address + position * MIB), pattern, size)
    read_back = ctypes.create_string_buffer(MIB)
    for position in range(size_mib):
        call("cuMemcpyDtoH_v2", read_back, ctypes.c_uint64(address + position * MIB), size)
        if read_back.raw != position.to_bytes(8) + noise:
            raise BackendError(f"the memory did not hold what was written to it, {position} MiB in")


def _serve(uuid: str) -> None:
    memory = CudaMemory()
    for verb, argument in map(str.split, sys.stdin):
        try:
            if verb == "allocate":
                print(CheckStatus.PASSED, memory.allocate(uuid, int(argument)), flush=True)
            else:
                memory.free(argument)
                print(CheckStatus.PASSED, flush=True)
        except BackendError as error:
            print(CheckStatus.NOT_RUN if isinstance(error, UnsupportedError) else CheckStatus.FAILED, error, flush=True)
    memory.close()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _serve(sys.argv[1])
