"""Changes a card's MIG mode and instances through NVML."""

import ctypes
from contextlib import suppress
from typing import Any

import pynvml

from rackwise_node.backends.interface import BackendError, ResetNeededError
from rackwise_node.backends.nvidia.nvml_calls import Handle, call, if_known

_NEEDS_RESET = {
    pynvml.NVML_ERROR_RESET_REQUIRED: "",
    pynvml.NVML_ERROR_IN_USE: ", since another program has the card open",
}


def set_mode(handle: Handle, enabled: bool) -> None:
    before, _pending = call(pynvml.nvmlDeviceGetMigMode, handle)
    wanted = pynvml.NVML_DEVICE_MIG_ENABLE if enabled else pynvml.NVML_DEVICE_MIG_DISABLE
    status = call(pynvml.nvmlDeviceSetMigMode, handle, wanted)
    if call(pynvml.nvmlDeviceGetMigMode, handle)[0] == wanted:
        return
    # Left pending, the mode would change under some later job at the next reset.
    call(pynvml.nvmlDeviceSetMigMode, handle, before)
    if status == pynvml.NVML_SUCCESS or status in _NEEDS_RESET:
        raise ResetNeededError(f"switching the mode needs a GPU reset{_NEEDS_RESET.get(status, '')}")
    raise BackendError(f"nvmlDeviceSetMigMode: {pynvml.NVMLError(status)}")


def create_instance(handle: Handle, profile_id: int, start: int, size: int) -> None:
    placement = pynvml.c_nvmlGpuInstancePlacement_t(start, size)
    instance = call(pynvml.nvmlDeviceCreateGpuInstanceWithPlacement, handle, profile_id, ctypes.byref(placement))
    try:
        if not (profiles := _compute_profiles(instance)):
            raise BackendError("the driver offers no compute instance for it")
        largest = max(profiles, key=lambda info: (info.sliceCount, info.multiprocessorCount))
        call(pynvml.nvmlGpuInstanceCreateComputeInstance, instance, largest.id)
    except BackendError:
        with suppress(BackendError):  # An empty one is of no use to a job, and is removed when it is in the way.
            call(pynvml.nvmlGpuInstanceDestroy, instance)
        raise


def destroy_instance(handle: Handle, gpu_instance_id: int) -> None:
    instance = call(pynvml.nvmlDeviceGetGpuInstanceById, handle, gpu_instance_id)
    for profile in _compute_profiles(instance):
        count = ctypes.c_uint()
        parts = (pynvml.c_nvmlComputeInstance_t * profile.instanceCount)()
        call(pynvml.nvmlGpuInstanceGetComputeInstances, instance, profile.id, parts, ctypes.byref(count))
        for part in parts[: count.value]:
            call(pynvml.nvmlComputeInstanceDestroy, part)
    call(pynvml.nvmlGpuInstanceDestroy, instance)


def _compute_profiles(instance: Handle) -> list[Any]:
    query = pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo
    return [
        info
        for kind in range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
        if (info := if_known(query, instance, kind, pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)) is not None
    ]
