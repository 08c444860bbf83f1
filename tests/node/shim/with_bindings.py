"""Cases for NVIDIA's cuda-bindings, which run under the shim: each line of this program's input names one.

Each runs in a child of its own, in a share of 1,024 MiB. The answer is an empty line, or else what went wrong.
"""

import ctypes
import os
import sys
import traceback
from functools import partial

from cuda.bindings import driver as cu

MIB, SHARE = 1 << 20, 1024
FLOAT = cu.CUarray_format.CU_AD_FORMAT_FLOAT
PLACES = cu.CUmemLocationType


def must(answer):
    assert answer[0] == cu.CUresult.CUDA_SUCCESS, answer
    return answer[1] if len(answer) > 1 else None


def refused(answer):
    return answer[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def used_mib():
    _, free, total = cu.cuMemGetInfo()
    return (total - free) // MIB


def of_double(name):
    return ctypes.c_uint64.in_dll(ctypes.CDLL("libcuda.so.1"), name).value


def create(mib, place=PLACES.CU_MEM_LOCATION_TYPE_DEVICE):
    wanted = cu.CUmemAllocationProp()
    wanted.type, wanted.location.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED, place
    return cu.cuMemCreate(mib * MIB, wanted, 0)


def new_pool(place=PLACES.CU_MEM_LOCATION_TYPE_DEVICE):
    wanted = cu.CUmemPoolProps()
    wanted.location.type = place
    return must(cu.cuMemPoolCreate(wanted))


def shape(mib, kind=cu.CUDA_ARRAY3D_DESCRIPTOR, **fields):
    described = kind()
    for name, value in ({"Width": MIB // 16, "Height": mib, "Format": FLOAT, "NumChannels": 4} | fields).items():
        setattr(described, name, value)
    return described


def captured(*steps_mib):
    """A positive step allocates, and a negative one frees the oldest."""
    stream, live = must(cu.cuStreamCreate(0)), []
    must(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    for mib in steps_mib:
        if mib > 0:
            live.append(must(cu.cuMemAllocAsync(mib * MIB, stream)))
        else:
            must(cu.cuMemFreeAsync(live.pop(0), stream))
    return cu.cuGraphInstantiate(must(cu.cuStreamEndCapture(stream)), 0)


def free_in_stream(address):
    must(cu.cuMemFreeAsync(address, 0))
    return cu.cuStreamSynchronize(0)


SPILLING = {
    "plain": (lambda mib: cu.cuMemAlloc(mib * MIB), cu.cuMemFree),
    "pitched": (lambda mib: cu.cuMemAllocPitch(MIB - 100, mib, 4), cu.cuMemFree),
    "managed": (lambda mib: cu.cuMemAllocManaged(mib * MIB, 1), cu.cuMemFree),
    "async": (lambda mib: cu.cuMemAllocAsync(mib * MIB, 0), free_in_stream),
    "pooled": (lambda mib: cu.cuMemAllocFromPoolAsync(mib * MIB, must(cu.cuDeviceGetMemPool(0)), 0), free_in_stream),
    "created": (create, cu.cuMemRelease),
}
WAYS = SPILLING | {
    "array": (lambda mib: cu.cuArrayCreate(shape(mib, cu.CUDA_ARRAY_DESCRIPTOR)), cu.cuArrayDestroy),
    "volume": (lambda mib: cu.cuArray3DCreate(shape(mib // 2, Depth=2)), cu.cuArrayDestroy),
    "mipmap": (lambda mib: cu.cuMipmappedArrayCreate(shape(mib * 4 // 5), 2), cu.cuMipmappedArrayDestroy),
    "graph": (captured, cu.cuGraphExecDestroy),
}


def limit(way):
    take, give = WAYS[way]
    held = must(take(640))
    assert used_mib() == 640
    assert refused(take(480))
    assert refused(cu.cuMemAlloc(386 * MIB))
    must(cu.cuMemFree(must(cu.cuMemAlloc(384 * MIB))))
    must(give(held))
    assert used_mib() == 0
    must(take(960))


def spill(way):
    """With room for 512 MiB in host memory."""
    take, give = WAYS[way]
    must(cu.cuMemAlloc(SHARE * MIB))
    held = must(take(320))
    assert (used_mib(), of_double("double_host_bytes")) == (SHARE, 320 * MIB)
    assert refused(take(320))
    must(give(held))
    assert of_double("double_host_bytes") == 0
    must(take(512))


def the_share_is_the_cards_memory():
    assert must(cu.cuDeviceTotalMem(0)) == SHARE * MIB
    assert cu.cuMemGetInfo()[1:] == (SHARE * MIB, SHARE * MIB)


def sizes_that_overflow_are_refused():
    assert refused(cu.cuMemAlloc(2**64 - 1))
    assert refused(cu.cuMemAllocAsync(2**64 - 1, 0))
    assert refused(cu.cuMemAllocPitch(2**40, 2**24, 4))
    assert refused(cu.cuArray3DCreate(shape(2**30, Depth=2**30)))
    assert used_mib() == 0


def the_drivers_own_errors_come_through():
    assert cu.cuMemAlloc(0)[0] == cu.cuMemFree(0)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    must(cu.cuCtxSetCurrent(0))
    assert cu.cuMemAlloc(MIB)[0] == cu.cuMemGetInfo()[0] == cu.CUresult.CUDA_ERROR_INVALID_CONTEXT


def memory_that_is_asked_for_on_the_host_is_not_counted():
    for place in (PLACES.CU_MEM_LOCATION_TYPE_HOST, PLACES.CU_MEM_LOCATION_TYPE_HOST_NUMA):
        handle = must(create(4 * SHARE, place))
        must(cu.cuMemAllocFromPoolAsync(4 * SHARE * MIB, new_pool(place), 0))
        assert used_mib() == 0
        must(cu.cuMemRelease(handle))
    must(cu.cuArray3DCreate(shape(4 * SHARE, Flags=cu.CUDA_ARRAY3D_SPARSE)))
    assert used_mib() == 0


def created_memory_counts_until_its_last_mapping_and_handle_have_gone():
    start, on_host = 1 << 40, PLACES.CU_MEM_LOCATION_TYPE_HOST
    for index, handle in enumerate((must(create(256)), must(create(256, on_host)), must(create(256)))):
        must(cu.cuMemMap(start + index * 256 * MIB, 256 * MIB, 0, handle, 0))
        must(cu.cuMemRelease(handle))
    assert used_mib() == 512
    again = must(cu.cuMemRetainAllocationHandle(start))
    must(cu.cuMemUnmap(start, 768 * MIB))
    assert used_mib() == 256
    must(cu.cuMemRelease(again))
    assert used_mib() == 0


def _pool_that_keeps(mib):
    pool = must(cu.cuDeviceGetMemPool(0))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    must(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**63)))
    must(free_in_stream(must(cu.cuMemAllocAsync(mib * MIB, 0))))
    return pool


def a_pool_counts_for_what_it_has_reserved_and_its_idle_memory_is_used_first():
    _pool_that_keeps(SHARE)
    assert used_mib() == SHARE
    must(cu.cuMemAllocAsync(MIB, 0))
    assert used_mib() == SHARE
    must(cu.cuMemAlloc(512 * MIB))
    assert used_mib() == 32 + 512


def a_pool_that_grows_past_the_share_after_all_is_made_to_give_it_back():
    reuse = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC
    must(cu.cuMemPoolSetAttribute(_pool_that_keeps(768), reuse, 0))
    assert refused(cu.cuMemAllocAsync(512 * MIB, 0))
    assert used_mib() == 0


def what_a_stream_has_yet_to_free_is_waited_for_before_a_refusal():
    must(cu.cuMemFreeAsync(must(cu.cuMemAllocAsync(640 * MIB, 0)), 0))
    must(cu.cuMemAllocAsync(768 * MIB, 0))
    assert used_mib() == 768


def a_destroyed_pool_counts_until_its_memory_is_freed():
    must(cu.cuDeviceSetMemPool(0, pool := new_pool()))
    held = must(cu.cuMemAllocAsync(640 * MIB, 0))
    must(cu.cuMemPoolDestroy(pool))
    assert int(must(cu.cuDeviceGetMemPool(0))) == int(must(cu.cuDeviceGetDefaultMemPool(0)))
    assert refused(cu.cuMemAlloc(640 * MIB))
    must(cu.cuMemFreeAsync(held, 0))
    must(cu.cuMemAlloc(SHARE * MIB))


def a_graph_counts_for_the_most_that_it_holds_at_once():
    must(captured(512, -1, 256, 384, -1, -1, 512))
    assert used_mib() == 640


def the_shims_own_calls_break_no_capture():
    _pool_that_keeps(SHARE)
    must(cu.cuStreamBeginCapture(stream := must(cu.cuStreamCreate(0)), cu.CUstreamCaptureMode(0)))
    must(cu.cuMemAlloc(SHARE * MIB))
    must(cu.cuMemFreeAsync(must(cu.cuMemAllocAsync(MIB, 0)), 0))
    must(cu.cuStreamEndCapture(stream))


def the_end_of_a_context_frees_its_memory_and_no_other():
    must(create(128))
    primary = must(cu.cuCtxGetCurrent())
    must(cu.cuMemAlloc(256 * MIB))
    other = must(cu.cuCtxCreate(None, 0, 0))
    must(cu.cuMemAlloc(512 * MIB))
    must(cu.cuCtxDestroy(other))
    must(cu.cuCtxSetCurrent(primary))
    must(cu.cuDevicePrimaryCtxRetain(0))
    must(cu.cuDevicePrimaryCtxRelease(0))
    assert used_mib() == 128 + 256
    for end in (cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset):
        must(cu.cuMemAlloc(256 * MIB))
        must(end(0))
        must(cu.cuDevicePrimaryCtxRetain(0))
        assert used_mib() == 128


def the_default_stream_stays_the_one_that_was_meant():
    expected = 2 * bool(os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"))
    held = must(cu.cuMemAllocAsync(MIB, 0))
    assert of_double("double_last_stream") == expected
    must(cu.cuMemFreeAsync(held, 0))
    assert of_double("double_last_stream") == expected


def many_small_allocations_are_all_found_again():
    held = [must(cu.cuMemAlloc(4096)) for _ in range(256 * 20)]
    assert used_mib() == 20
    for each in held:
        must(cu.cuMemFree(each))
    assert cu.cuMemGetInfo()[1] == SHARE * MIB


if __name__ == "__main__":
    must(cu.cuInit(0))
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                must(cu.cuCtxSetCurrent(must(cu.cuDevicePrimaryCtxRetain(0))))
                name, *arguments = line.split()
                partial(globals()[name], *arguments)()
            except BaseException:
                print(repr(traceback.format_exc()), end="", flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1] or "", flush=True)
