"""What the planner knows of a node and its devices, apart from bookings."""

from collections.abc import Container, Mapping
from dataclasses import field, replace

from rackwise.limits import MAX_MPS_CLIENTS
from rackwise_scheduler.planner.model.mig_geometry import Geometry, Instance
from rackwise_scheduler.planner.model.record import record


@record
class DeviceFacts:
    """One device as its node last reported it."""

    uuid: str
    model: str
    memory_mib: int | None = None  # Grantable.
    power_limit_watts: int | None = None
    least_power_watts: int | None = None  # The lowest cap that may be set; None if it cannot be capped.
    supports_mps: bool = True
    mps_client_limit: int = MAX_MPS_CLIENTS
    supports_time_slicing: bool = True
    mig_geometry: Geometry | None = None
    mig_enabled: bool = False
    mig_manageable: bool = True
    mig_switch_obstacle: str = ""  # Why its mode cannot be switched; empty if it can.
    mig_instances: tuple[Instance, ...] = ()
    missing: bool = False
    retired: bool = False
    unhealthy: str = ""  # Such as "is quarantined"; empty if it is healthy.
    health_reason: str = field(default="", kw_only=True)
    foreign_processes: int = 0
    foreign_memory_mib: int | None = None
    unmarked_mib: Mapping[str, int | None] = field(default_factory=dict)  # By allocation; None for the whole card.
    link_scores: Mapping[str, int] = field(default_factory=dict)  # By peer; higher is better.
    simulated: bool = False
    quarantined: bool = False
    is_gpu: bool = True
    runtimes: tuple[str, ...] = ()
    supports_swapping: bool = True
    supports_spill: bool = True
    vendor: str = ""  # As its node reports it.
    floor_watts: int = 0  # The planner sets it, where a budget shares power and the card can be capped.

    def with_floor(self, percent: int) -> "DeviceFacts":
        """0 where no budget shares power."""
        least, limit = self.least_power_watts, self.power_limit_watts
        watts = min(max(limit * percent // 100, least), limit) if percent and least and limit else 0
        return self if watts == self.floor_watts else replace(self, floor_watts=watts)

    def within_range(self, watts: int) -> int:
        """The nearest power limit that can be set."""
        return min(max(watts, self.least_power_watts or 0), self.power_limit_watts or watts)

    def with_leftovers(self, booked: Container[str]) -> "DeviceFacts":
        """Unmarked work is foreign once its allocation is not booked, which its node learns only later."""
        sizes_mib = [size for allocation_id, size in self.unmarked_mib.items() if allocation_id not in booked]
        if not sizes_mib:
            return self
        processes = self.foreign_processes + len(sizes_mib)
        if self.foreign_processes:
            sizes_mib.append(self.foreign_memory_mib)
        memory_mib = None if None in sizes_mib else sum(size or 0 for size in sizes_mib)
        return replace(self, foreign_processes=processes, foreign_memory_mib=memory_mib)


@record
class Pass:
    """A device's fresh passing verdict."""

    tier: int
    judged_at_ns: int = 0


@record
class PlannedDrain:
    """A drain of a domain that has not begun."""

    domain: str
    start_ns: int
    grace_ns: int | None = None  # None leaves each job its own.
    text: str = ""  # When and why, in words that follow the domain's name.


@record
class NodeFacts:
    """One node as the inventory last gave it."""

    name: str
    cpu_milli: int
    host_memory_mib: int
    devices: tuple[DeviceFacts, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    idle_watts: int = 0
    silent: bool = False
    retired: bool = False
    observe_only: bool = False
    simulated: bool = False
    idle_watts_estimated: bool = False
    awaits_reboot: bool = False
    rdma_fault: str = ""
