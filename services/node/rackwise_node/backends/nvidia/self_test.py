"""A short test of a card's memory and arithmetic. It is a program of its own, so that the service never starts CUDA.

`python -m rackwise_node.backends.nvidia.self_test UUID` prints what it found, and exits as a check does. Without a
UUID it only says whether CUDA starts.
"""

import ctypes
import sys
from itertools import product
from random import Random
from typing import Any

from rackwise_node.backends.interface import BackendError, CheckStatus, UnsupportedError
from rackwise_node.backends.nvidia.cuda_driver import HOST_NOT_READY, CudaError, call, find_device

_MIB = 1 << 20
_COPIED_MIB, _BLOCK_MIB, _SPARE_MIB = 16, 1024, 256
_OUT_OF_MEMORY, _UNAVAILABLE = 2, 46
_BLOCKS, _THREADS, _ROUNDS = 1024, 256, 4096
_MULTIPLIER, _INCREMENT, _WORD = 1664525, 1013904223, 1 << 32
# In churn, each thread steps a generator from its own number, and counts the steps in floating point, where that is
# exact. Sweep gives each word a value from its address, or with `errors` counts the words that lack it.
_KERNELS = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry churn(.param .u64 results, .param .u32 rounds) {{
    .reg .u32 %index, %value, %left, %block, %width, %counted;
    .reg .u64 %address, %offset;
    .reg .f32 %count;
    .reg .pred %more;
    mov.u32 %index, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mad.lo.u32 %index, %block, %width, %index;
    mov.u32 %value, %index;
    mov.f32 %count, 0f00000000;
    ld.param.u32 %left, [rounds];
again:
    mad.lo.u32 %value, %value, {_MULTIPLIER}, {_INCREMENT};
    fma.rn.f32 %count, 0f3FC00000, 0f40000000, %count;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    cvt.rzi.u32.f32 %counted, %count;
    add.u32 %value, %value, %counted;
    ld.param.u64 %address, [results];
    cvta.to.global.u64 %address, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    st.global.u32 [%address], %value;
    ret;
}}
.visible .entry sweep(.param .u64 start, .param .u64 size, .param .u32 flip, .param .u64 errors) {{
    .reg .u32 %index, %block, %width, %flip, %value, %high, %found;
    .reg .u64 %address, %end, %offset, %errors;
    .reg .pred %done, %writes, %differs;
    mov.u32 %index, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mad.lo.u32 %index, %block, %width, %index;
    ld.param.u64 %address, [start];
    ld.param.u64 %end, [size];
    ld.param.u32 %flip, [flip];
    ld.param.u64 %errors, [errors];
    setp.eq.u64 %writes, %errors, 0;
    cvta.to.global.u64 %errors, %errors;
    cvta.to.global.u64 %address, %address;
    add.u64 %end, %end, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
next:
    setp.ge.u64 %done, %address, %end;
    @%done ret;
    mov.b64 {{%value, %high}}, %address;
    mad.lo.u32 %value, %value, {_MULTIPLIER}, %high;
    xor.b32 %value, %value, %flip;
    mov.u32 %found, %value;
    @%writes st.global.u32 [%address], %value;
    @!%writes ld.global.u32 %found, [%address];
    setp.ne.u32 %differs, %found, %value;
    @%differs red.global.add.u64 [%errors], 1;
    add.u64 %address, %address, {4 * _BLOCKS * _THREADS};
    bra next;
}}
""".encode()


def _test(uuid: str) -> str:
    call("cuInit", ctypes.c_uint(0))
    if not uuid:
        return "CUDA starts"
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), find_device(uuid))
    call("cuCtxPushCurrent_v2", context)
    _test_copies()
    module, churn, sweep = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    try:
        call("cuModuleLoadData", ctypes.byref(module), _KERNELS)
        call("cuModuleGetFunction", ctypes.byref(churn), module, b"churn")
        call("cuModuleGetFunction", ctypes.byref(sweep), module, b"sweep")
    except BackendError as error:  # The driver's compiler is no part of the card.
        raise UnsupportedError(f"only copies were tested, since the driver cannot load the kernels ({error})") from None
    return f"{_test_arithmetic(churn)}, and {_test_memory(sweep)}"


def _test_copies() -> None:
    written = Random(0).randbytes(_COPIED_MIB * _MIB)
    address, read = _take(len(written)), bytearray(len(written))
    call("cuMemcpyHtoD_v2", address, written, ctypes.c_size_t(len(written)))
    _read(address, (ctypes.c_char * len(read)).from_buffer(read))
    if read != written:
        raise BackendError("what was copied to its memory did not come back the same")


def _test_memory(sweep: ctypes.c_void_p) -> str:
    """All words are written before any is read, so two that share cells show. Each bit is tried both ways."""
    free, total, wrong = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    errors, size = _take(ctypes.sizeof(wrong)), ctypes.c_uint64(_BLOCK_MIB * _MIB)
    call("cuMemsetD8_v2", errors, ctypes.c_ubyte(0), ctypes.c_size_t(ctypes.sizeof(wrong)))
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    blocks = [_take(size.value) for _ in range((free.value // _MIB - _SPARE_MIB) // _BLOCK_MIB)]
    for flip, counter, block in product((0, _WORD - 1), (ctypes.c_uint64(), errors), blocks):
        _launch(sweep, block, size, ctypes.c_uint32(flip), counter)
    _read(errors, wrong)
    if wrong.value:
        raise BackendError(f"{wrong.value} words of its memory did not hold what was written to them")
    return f"{len(blocks) * _BLOCK_MIB} MiB held two patterns"


def _test_arithmetic(churn: ctypes.c_void_p) -> str:
    results = (ctypes.c_uint32 * (threads := _BLOCKS * _THREADS))()
    address = _take(ctypes.sizeof(results))
    _launch(churn, address, ctypes.c_uint32(_ROUNDS))
    _read(address, results)
    factor, offset = 1, 0  # All the rounds together are one step of the same form.
    for _ in range(_ROUNDS):
        factor, offset = factor * _MULTIPLIER % _WORD, (offset * _MULTIPLIER + _INCREMENT) % _WORD
    if wrong := sum(found != (factor * index + offset + 3 * _ROUNDS) % _WORD for index, found in enumerate(results)):
        raise BackendError(f"{wrong} of {threads} threads computed a wrong result")
    return f"{threads} threads computed rightly"


def _launch(kernel: ctypes.c_void_p, *values: ctypes.c_uint32 | ctypes.c_uint64) -> None:
    arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", kernel, _BLOCKS, 1, 1, _THREADS, 1, 1, 0, None, arguments, None)
    call("cuCtxSynchronize")


def _read(address: ctypes.c_uint64, target: "ctypes.Array[Any] | ctypes.c_uint64") -> None:
    call("cuMemcpyDtoH_v2", ctypes.byref(target), address, ctypes.c_size_t(ctypes.sizeof(target)))


def _take(size: int) -> ctypes.c_uint64:
    address = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address


def _status_of(failure: BackendError) -> CheckStatus:
    status = failure.status if isinstance(failure, CudaError) else 0
    if status in HOST_NOT_READY:
        return CheckStatus.HOST_NOT_READY
    cannot_run = isinstance(failure, UnsupportedError) or status in (_OUT_OF_MEMORY, _UNAVAILABLE)
    return CheckStatus.NOT_RUN if cannot_run else CheckStatus.FAILED


if __name__ == "__main__":
    try:
        print(_test("".join(sys.argv[1:])))
    except BackendError as failure:
        print(failure)
        sys.exit(_status_of(failure))
