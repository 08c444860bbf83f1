"""The planner's two answers: a placement, or a refusal."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceShare:
    uuid: str
    request: str
    shared: bool
    compute_milli: int
    memory_mib: int | None
    power_watts: int | None  # The whole card's limit.


@dataclass(frozen=True, slots=True)
class Placement:
    node: str
    devices: tuple[DeviceShare, ...]
    cpu_milli: int
    host_memory_mib: int


@dataclass(frozen=True, slots=True)
class Shortfall:
    """Why one node will not do."""

    subject: str
    message: str
    need: int | None = None
    have: int | None = None
    unit: str = ""


@dataclass(frozen=True, slots=True)
class Cause:
    reason: str
    waiting_could_help: bool = False
    evicting_could_help: bool = False


@dataclass(frozen=True, slots=True)
class Rejection:
    cause: Cause
    nodes: int
    example: Shortfall


@dataclass(frozen=True, slots=True)
class Refusal:
    nodes: int
    rejections: tuple[Rejection, ...]  # Those that came closest first. Never empty.
