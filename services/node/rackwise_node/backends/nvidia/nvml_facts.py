"""One card's facts, from NVML."""

import math

import pynvml

from rackwise_node.backends.device_ids import pci_address
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.nvidia.nvml_calls import Handle, available, call, if_known
from rackwise_node.backends.nvidia.nvml_mig import read_mig
from rackwise_node.backends.nvidia.nvml_readings import memory_info, power_limit_watts
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.backends.tool_output import MIB, mebibytes, printable

# By NVML_DEVICE_ARCH_* number, since older releases of pynvml lack the newer names. Spelt as nvidia-smi does.
_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada Lovelace",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
# By compute capability: a whole major version, unless the minor one is listed.
_CORES_PER_MULTIPROCESSOR: dict[tuple[int, ...], int] = {
    (3,): 192,
    (5,): 128,
    (6, 0): 64,
    (6,): 128,
    (7,): 64,
    (8, 0): 64,
    (8,): 128,
    (9,): 128,
    (10,): 128,
    (11,): 128,
    (12,): 128,
}
_FIRST_CAPABILITY_WITH_MPS = (3, 5)
_NUMA_MASK_WORDS = 16


def read_facts(handle: Handle) -> DeviceFacts:
    """Everything but the links, which depend on the other cards."""
    uuid = call(pynvml.nvmlDeviceGetUUID, handle)
    pci = if_known(pynvml.nvmlDeviceGetPciInfo, handle)
    memory = memory_info(handle)
    reserved_bytes = available(getattr(memory, "reserved", None))
    capability = if_known(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    power_range = if_known(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, handle) or (None, None)
    min_milliwatts, max_milliwatts = map(available, power_range)
    cuda = if_known(pynvml.nvmlSystemGetCudaDriverVersion_v2)
    facts = DeviceFacts(
        uuid=uuid,
        vendor="nvidia",
        model=printable(if_known(pynvml.nvmlDeviceGetName, handle)),
        architecture=_ARCHITECTURES.get(if_known(pynvml.nvmlDeviceGetArchitecture, handle), ""),
        memory_mib=mebibytes(getattr(memory, "total", None), bare_unit="B") or None,
        # Rounded so that what is left over can all be granted, and every limit in the range can be set.
        reserved_memory_mib=None if reserved_bytes is None else math.ceil(reserved_bytes / MIB),
        min_power_limit_watts=None if min_milliwatts is None else math.ceil(min_milliwatts / 1000),
        max_power_limit_watts=None if max_milliwatts is None else max_milliwatts // 1000,
        power_limit_watts=power_limit_watts(handle),
        compute_units=_multiprocessors(handle, capability),
        pci_address=pci_address(pci.busId) if pci else "",
        numa_node=_numa_node(handle),
        driver_version=printable(if_known(pynvml.nvmlSystemGetDriverVersion)),
        cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",
        supports_mps=capability is not None and capability >= _FIRST_CAPABILITY_WITH_MPS,
        mig=read_mig(handle),
    )
    return with_numa_node(facts)


def _multiprocessors(handle: Handle, capability: tuple[int, int] | None) -> int | None:
    """NVML counts only CUDA cores. Asking CUDA itself would open every card of the host."""
    cores: int | None = if_known(pynvml.nvmlDeviceGetNumGpuCores, handle)
    if not cores or capability is None:
        return None
    each = _CORES_PER_MULTIPROCESSOR.get(capability) or _CORES_PER_MULTIPROCESSOR.get(capability[:1])
    return cores // each if each and cores % each == 0 else None


def _numa_node(handle: Handle) -> int | None:
    """The nearest node of host memory. nvmlDeviceGetNumaNodeId is something else: the card's own memory."""
    words = if_known(pynvml.nvmlDeviceGetMemoryAffinity, handle, _NUMA_MASK_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE)
    mask: int = sum(word << (64 * position) for position, word in enumerate(words or ()))
    return mask.bit_length() - 1 if mask.bit_count() == 1 else None
