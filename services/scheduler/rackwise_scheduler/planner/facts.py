"""What the planner knows of a node and its devices, apart from bookings."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class DeviceFacts:
    uuid: str
    model: str
    memory_mib: int | None = None  # Grantable.
    power_limit_watts: int | None = None
    least_power_watts: int | None = None  # The lowest cap that may be set; None if it cannot be capped.
    supports_mps: bool = True
    mig_enabled: bool = False
    missing: bool = False
    retired: bool = False
    unhealthy: str = ""  # Why it takes no work; empty if it is healthy.
    foreign_processes: int = 0
    foreign_memory_mib: int | None = None
    link_scores: Mapping[str, int] = field(default_factory=dict)  # By peer; higher is better.
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class NodeFacts:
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
