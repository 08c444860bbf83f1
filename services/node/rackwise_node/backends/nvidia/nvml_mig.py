"""A card's MIG mode, profiles and instances, from NVML."""

import ctypes
import re
from dataclasses import replace
from typing import Any

import pynvml

from rackwise_node.backends.facts import Mig, MigInstance, MigProfile
from rackwise_node.backends.nvidia.nvml_calls import Handle, if_known
from rackwise_node.backends.nvidia.nvml_readings import memory_info
from rackwise_node.backends.tool_output import mebibytes

# A compute instance "1c.3g.40gb" is part of the GPU instance "3g.40gb".
_PROFILE_IN_NAME = re.compile(r"(?:MIG |^)(?:\d+c\.)?(\d+g\.\S+)")
_DIVIDED = re.compile(r"\b\d+c\.\d+g\.")


def read_mig(handle: Handle) -> Mig | None:
    modes = if_known(pynvml.nvmlDeviceGetMigMode, handle)
    if modes is None:
        return None
    enabled = modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    offered = [
        info
        for kind in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
        if (info := if_known(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, kind)) is not None
    ]
    profiles = tuple(profile for info in offered if (profile := _profile(handle, info)))
    if not enabled:
        return Mig(False, profiles)
    return Mig(True, profiles, _instances(handle, offered), manageable=bool(offered) and _may_list(handle, offered[0]))


def _may_list(handle: Handle, profile: Any) -> bool:
    """Listing GPU instances takes privileges, as making them does, and changes nothing."""
    handles = (pynvml.c_nvmlGpuInstance_t * profile.instanceCount)()
    return (
        if_known(pynvml.nvmlDeviceGetGpuInstances, handle, profile.id, handles, ctypes.byref(ctypes.c_uint()))
        is not None
    )


def _profile(handle: Handle, info: Any) -> MigProfile | None:
    """None if the driver will not say where the profile fits, since it then cannot be planned."""
    count = ctypes.c_uint()
    query = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements
    if if_known(query, handle, info.id, None, ctypes.byref(count)) is None or not count.value:
        return None
    placements = (pynvml.c_nvmlGpuInstancePlacement_t * count.value)()
    if if_known(query, handle, info.id, placements, ctypes.byref(count)) is None:
        return None
    return MigProfile(
        name=_profile_name(info.name),
        profile_id=info.id,
        compute_slices=info.sliceCount,
        memory_mib=info.memorySizeMB or None,
        max_instances=info.instanceCount,
        placement_starts=tuple(sorted(placement.start for placement in placements[: count.value])),
        placement_size=placements[0].size,
    )


def _instances(handle: Handle, offered: list[Any]) -> tuple[MigInstance, ...]:
    """Only root sees positions and empty GPU instances. Anyone sees the MIG devices inside them."""
    instances = {each.gpu_instance_id: each for info in offered for each in _gpu_instances(handle, info)}
    for index in range(if_known(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        device = if_known(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        if device is None or (instance_id := if_known(pynvml.nvmlDeviceGetGpuInstanceId, device)) is None:
            continue
        name = if_known(pynvml.nvmlDeviceGetName, device) or ""
        instance = instances.get(instance_id) or MigInstance(
            instance_id,
            profile=_profile_name(name),
            memory_mib=mebibytes(getattr(memory_info(device), "total", None), bare_unit="B"),
        )
        uuid = if_known(pynvml.nvmlDeviceGetUUID, device)
        instances[instance_id] = replace(
            instance,
            device_uuids=(*instance.device_uuids, uuid) if uuid else instance.device_uuids,
            compute_instances=instance.compute_instances + 1,
            divided=bool(_DIVIDED.search(name)),
        )
    return tuple(instances[instance_id] for instance_id in sorted(instances))


def _gpu_instances(handle: Handle, profile: Any) -> list[MigInstance]:
    count = ctypes.c_uint()
    handles = (pynvml.c_nvmlGpuInstance_t * profile.instanceCount)()
    if if_known(pynvml.nvmlDeviceGetGpuInstances, handle, profile.id, handles, ctypes.byref(count)) is None:
        return []
    return [
        MigInstance(info.id, _profile_name(profile.name), info.placement.start, profile.memorySizeMB or None)
        for instance in handles[: count.value]
        if (info := if_known(pynvml.nvmlGpuInstanceGetInfo, instance)) is not None
    ]


def _profile_name(name: str) -> str:
    match = _PROFILE_IN_NAME.search(name)
    return match[1] if match else ""
