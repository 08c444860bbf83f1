"""What a backend reports about a device. Whatever the hardware does not say is None or empty, never zero."""

from dataclasses import dataclass
from enum import Enum, auto


class LinkKind(Enum):
    """The path between two GPUs of one host, from worst to best."""

    SYSTEM = auto()  # Across the link between CPU sockets.
    NUMA_NODE = auto()  # Between PCIe host bridges of one NUMA node.
    HOST_BRIDGE = auto()
    PCIE_SWITCHES = auto()
    PCIE_SWITCH = auto()
    DIRECT = auto()  # NVLink (through NVSwitch too), xGMI or Xe Link.


@dataclass(frozen=True, slots=True)
class Link:
    peer_uuid: str
    kind: LinkKind
    lanes: int = 0  # How many direct links; 0 for the other kinds.


@dataclass(frozen=True, slots=True)
class MigProfile:
    name: str  # Such as "3g.40gb".
    profile_id: int
    compute_slices: int
    memory_mib: int | None
    max_instances: int
    placement_starts: tuple[int, ...]
    placement_size: int


@dataclass(frozen=True, slots=True)
class MigInstance:
    """A GPU instance, which may hold several compute instances."""

    gpu_instance_id: int
    profile: str = ""
    start: int | None = None
    memory_mib: int | None = None
    device_uuids: tuple[str, ...] = ()
    compute_instances: int = 0
    divided: bool = False  # Its compute instances are smaller than it is.


@dataclass(frozen=True, slots=True)
class Mig:
    enabled: bool
    profiles: tuple[MigProfile, ...] = ()
    instances: tuple[MigInstance, ...] = ()
    manageable: bool = False  # The backend can make and remove instances while the mode is on.
    switch_obstacle: str = ""  # Why a backend that can do that cannot switch the mode, in words that follow "and".


@dataclass(frozen=True, slots=True)
class DeviceFacts:
    """What stays the same from one reading to the next."""

    uuid: str
    vendor: str  # Lower case: "nvidia", "amd", "intel", "apple".
    model: str
    architecture: str = ""
    memory_mib: int | None = None
    reserved_memory_mib: int | None = None  # The driver's share of memory_mib.
    compute_units: int | None = None
    pci_address: str = ""  # Such as "0000:3b:00.0".
    numa_node: int | None = None
    power_limit_watts: int | None = None
    min_power_limit_watts: int | None = None
    max_power_limit_watts: int | None = None
    driver_version: str = ""
    cuda_version: str = ""
    supports_mps: bool = False
    mps_client_limit: int | None = None
    supports_time_slicing: bool = False
    mig: Mig | None = None  # None where the card has no MIG, or does not say.
    links: tuple[Link, ...] = ()
    simulated: bool = False
    kind: str = ""  # Lower case, such as "fpga"; empty for a GPU.
    runtimes: tuple[str, ...] = ()  # Each with the newest version that it supports, such as "cuda:12.8".
    supports_swapping: bool = False
    nvlink_domain: str = ""  # Empty unless its NVLinks reach other hosts.
    hides_fabric_state: bool = False  # It is on NVSwitches, and only starting CUDA shows whether they are up.


class Throttle(Enum):
    """Why a card runs below its clocks. Idling and the power cap are normal, and are not listed."""

    HARDWARE_SLOWDOWN = auto()
    THERMAL = auto()


class Recovery(Enum):
    """What a card's driver says that it needs."""

    NONE = auto()
    WAIT = auto()  # Its peers' traffic must drain, or its IMEX domain recover.
    RESET = auto()
    REBOOT = auto()


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: int
    memory_mib: int | None = None
    gpu_instance_ids: tuple[int, ...] = ()  # The MIG instances that it uses, where the driver says.

    def may_use(self, gpu_instance_id: int) -> bool:
        return gpu_instance_id in self.gpu_instance_ids or not self.gpu_instance_ids


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of a device."""

    temperature_celsius: int | None = None
    utilization_percent: int | None = None
    memory_used_mib: int | None = None
    power_watts: int | None = None
    power_limit_watts: int | None = None
    throttles: frozenset[Throttle] = frozenset()
    corrected_ecc_errors: int | None = None  # Since the driver loaded.
    uncorrected_ecc_errors: int | None = None
    remapped_rows: int | None = None
    row_remap_pending: bool | None = None
    row_remap_failed: bool | None = None
    xids: tuple[int, ...] = ()  # Raised since the last sample of this device.
    processes: tuple[GpuProcess, ...] | None = None  # Compute processes; None where they cannot be listed.
    trouble: str = ""  # A passing fault, in the backend's own words.
    fault: str = ""  # Likewise, one that lasts until the card is repaired.
    host_trouble: str = ""  # Likewise, a passing one that keeps all of the backend's cards from working.
    unwatched: str = ""  # Why a fault would go unseen.
    recovery: Recovery | None = None
    link_recoveries: int | None = None  # How often its NVLinks have had to retrain since the driver loaded.
    pcie_lanes: int | None = None  # None while it is saving power, too.
    most_pcie_lanes: int | None = None
