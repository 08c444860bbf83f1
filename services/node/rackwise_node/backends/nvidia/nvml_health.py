"""What NVML says of a card's fabric, its links and the recovery that the driver wants."""

import ctypes
from dataclasses import dataclass, replace
from uuid import UUID

import pynvml

from rackwise_node.backends.facts import Recovery, Sample
from rackwise_node.backends.interface import UnsupportedError
from rackwise_node.backends.nvidia.nvml_calls import Handle, NotPermittedError, call, if_known, if_supported

_NO_FABRIC = "the NVLink fabric is not up: see that nvidia-fabricmanager runs, in the driver's version"
_FABRIC_TROUBLES = {  # By their place in the health mask, where 1 means true.
    0: "its NVLink bandwidth is degraded",
    2: "its NVLink routes are being recovered",
    4: "one of its NVLink routes is unhealthy",
}
_RECOVERIES = {0: Recovery.NONE, 1: Recovery.RESET, 3: Recovery.WAIT, 4: Recovery.RESET, 5: Recovery.WAIT}
# Before Hopper one counter covers all links. Hopper and Blackwell each have their own, for each link.
_LINK_RECOVERIES = [
    (pynvml.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, 0),
    *(
        (field, link)
        for field in (pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, pynvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS)
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS)
    ),
]
_SLOWEST_WORKING_STATE = pynvml.NVML_PSTATE_2


@dataclass(frozen=True, slots=True)
class Fabric:
    """A card's place among NVSwitches, from Hopper on."""

    domain: str = ""  # Empty unless it spans hosts.
    host_trouble: str = ""
    trouble: str = ""


def read_fabric(handle: Handle) -> Fabric | None:
    info = pynvml.c_nvmlGpuFabricInfo_v2_t()
    try:
        call(pynvml.nvmlDeviceGetGpuFabricInfoV, handle, ctypes.byref(info))
    except (UnsupportedError, NotPermittedError):
        return None
    if info.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    if info.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
        return Fabric(host_trouble=_NO_FABRIC)
    if info.status != pynvml.NVML_SUCCESS:
        return Fabric(trouble=f"it could not join the NVLink fabric (NVML's error {info.status})")
    cluster = UUID(bytes=bytes(info.clusterUuid))
    trouble = next((words for shift, words in _FABRIC_TROUBLES.items() if info.healthMask >> shift & 3 == 1), "")
    return Fabric(f"{cluster}.{info.cliqueId}" if cluster.int else "", trouble=trouble)


def with_health(sample: Sample, handle: Handle, *, has_nvlinks: bool) -> Sample:
    fabric = read_fabric(handle) or Fabric()
    actions = _fields(handle, [(pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0)])
    link_recoveries = _fields(handle, _LINK_RECOVERIES) if has_nvlinks else []
    # A card that is saving power may narrow its link.
    state = if_known(pynvml.nvmlDeviceGetPerformanceState, handle)
    is_awake = state is not None and state <= _SLOWEST_WORKING_STATE
    return replace(
        sample,
        trouble=fabric.trouble,
        host_trouble=fabric.host_trouble,
        recovery=_RECOVERIES.get(actions[0], Recovery.REBOOT) if actions else None,
        link_recoveries=sum(link_recoveries) if link_recoveries else None,
        pcie_lanes=if_known(pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle) or None if is_awake else None,
        most_pcie_lanes=if_known(pynvml.nvmlDeviceGetMaxPcieLinkWidth, handle) or None,
    )


def _fields(handle: Handle, wanted: list[tuple[int, int]]) -> list[int]:
    """Those that the card has."""
    return [
        each.value.uiVal if each.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT else each.value.ullVal
        for each in if_supported(pynvml.nvmlDeviceGetFieldValues, handle, wanted) or ()
        if each.nvmlReturn == pynvml.NVML_SUCCESS
    ]
