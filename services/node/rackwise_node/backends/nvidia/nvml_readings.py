"""One card's readings and processes, from NVML."""

from typing import Any

import pynvml

from rackwise_node.backends.facts import GpuProcess, Sample, Throttle
from rackwise_node.backends.interface import UnsupportedError
from rackwise_node.backends.nvidia.nvml_calls import Handle, NotPermittedError, available, call, if_known, if_supported
from rackwise_node.backends.tool_output import first_known, known_sum, mebibytes

_THROTTLE_BITS = {
    Throttle.HARDWARE_SLOWDOWN: 0x8 | 0x40 | 0x80,  # Any cause, heat, and the power brake.
    Throttle.THERMAL: 0x20,
}


def read_sample(handle: Handle) -> Sample:
    """Everything but the XIDs, which come as events."""
    temperature = if_supported(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    utilization = if_known(pynvml.nvmlDeviceGetUtilizationRates, handle)
    rows = if_supported(pynvml.nvmlDeviceGetRemappedRows, handle) or (None,) * 4
    corrected_rows, uncorrected_rows, remap_pending, remap_failed = map(available, rows)
    return Sample(
        temperature_celsius=temperature,
        utilization_percent=available(getattr(utilization, "gpu", None)),
        memory_used_mib=mebibytes(getattr(memory_info(handle), "used", None), bare_unit="B"),
        power_watts=_watts(if_known(pynvml.nvmlDeviceGetPowerUsage, handle)),
        power_limit_watts=power_limit_watts(handle),
        throttles=_throttles(handle),
        corrected_ecc_errors=_ecc_errors(handle, pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        uncorrected_ecc_errors=_ecc_errors(handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        remapped_rows=known_sum((corrected_rows, uncorrected_rows)),
        row_remap_pending=None if remap_pending is None else bool(remap_pending),
        row_remap_failed=None if remap_failed is None else bool(remap_failed),
        processes=_processes_if_listed(handle),
    )


def read_processes(handle: Handle) -> tuple[GpuProcess, ...]:
    """The processes with a context of their own, and the clients of an MPS server."""
    direct = call(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    through_mps = if_supported(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or []
    memory_by_pid: dict[int, int | None] = {}
    for listed in (through_mps, direct):
        # A process is listed once for each MIG instance that it uses, and may be in both lists.
        for pid in {process.pid for process in listed}:
            used = known_sum(process.usedGpuMemory for process in listed if process.pid == pid)
            memory_by_pid[pid] = first_known(mebibytes(used, bare_unit="B"), memory_by_pid.get(pid))
    places = sorted({(each.pid, each.gpuInstanceId) for each in (*direct, *through_mps)})
    return tuple(
        GpuProcess(
            pid, memory_by_pid[pid], tuple(at for user, at in places if user == pid and available(at) is not None)
        )
        for pid in sorted(memory_by_pid)
    )


def memory_info(handle: Handle) -> Any:
    """The second version where the driver has it: only that one tells the driver's share apart."""
    query = pynvml.nvmlDeviceGetMemoryInfo
    return if_known(query, handle, pynvml.nvmlMemory_v2) or if_known(query, handle)


def power_limit_watts(handle: Handle) -> int | None:
    """The limit in force, which a management controller can hold below the one that was set."""
    enforced = if_known(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    return _watts(enforced or if_known(pynvml.nvmlDeviceGetPowerManagementLimit, handle) or None)


def _watts(milliwatts: int | None) -> int | None:
    return None if milliwatts is None else round(milliwatts / 1000)


def _throttles(handle: Handle) -> frozenset[Throttle]:
    reasons = if_supported(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if reasons is None:  # Its name before driver 535.
        reasons = if_supported(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    return frozenset(throttle for throttle, bits in _THROTTLE_BITS.items() if (reasons or 0) & bits)


def _ecc_errors(handle: Handle, kind: int) -> int | None:
    count: int | None = if_supported(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, pynvml.NVML_VOLATILE_ECC)
    return count


def _processes_if_listed(handle: Handle) -> tuple[GpuProcess, ...] | None:
    try:
        return read_processes(handle)
    except (UnsupportedError, NotPermittedError):
        return None
