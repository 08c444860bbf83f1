"""The planner's two answers: a plan, or a refusal."""

from enum import IntEnum

from rackwise_scheduler.planner.model.demand import Mode
from rackwise_scheduler.planner.model.record import record

NOT_YET_GRANTED = 1 << 63  # Later than any reading.


class PowerBasis(IntEnum):
    """Where a card's booked watts come from. The numbers are the contract's."""

    UNKNOWN = 0
    DERIVED = 1
    DECLARED = 2
    CAPPED = 3
    ASSUMED = 4
    SHARED = 5


@record
class DeviceShare:
    """What one shard takes of one device."""

    uuid: str
    request: str
    mode: Mode
    compute_milli: int
    memory_mib: int | None
    power_watts: int | None  # Booked for the whole card.
    power_basis: PowerBasis = PowerBasis.DERIVED
    cap_watts: int | None = None
    granted_at_ns: int = NOT_YET_GRANTED
    tenant: str = ""
    pool: str = ""
    time_slice_ms: int = 0
    mig_profile: str = ""
    mig_start: int | None = None
    model: str = ""
    memory_milli: int = 0  # The part of the card's memory that it keeps from others, where that can exceed its compute.
    is_gpu: bool = True
    own_floor_watts: int = 0  # As in PowerTerms.
    most_watts: int = 0  # What quotas count in place of a floor.

    @property
    def counted_milli(self) -> int:
        """What quotas, fair share, reserves and metering count."""
        return max(self.compute_milli, self.memory_milli)

    @property
    def shared(self) -> bool:
        return self.mode is not Mode.WHOLE


@record
class Placement:
    """One shard's node, and what it takes there."""

    node: str
    devices: tuple[DeviceShare, ...]
    cpu_milli: int
    host_memory_mib: int
    host_watts: int = 0
    spread_group: str = ""
    granted_at_ns: int = NOT_YET_GRANTED


@record
class Shortfall:
    """Why one node will not do."""

    subject: str
    message: str
    need: int | None = None
    have: int | None = None
    unit: str = ""


@record
class Cause:
    """A reason for refusing, and whether waiting or evicting could remove it."""

    reason: str
    waiting_could_help: bool = False
    evicting_could_help: bool = False
    is_set_by_operator: bool = False
    is_stale_view: bool = False  # The scheduler cannot tell, so the caller should try again.


@record
class Rejection:
    """The nodes that one cause turned away, with the one that came closest."""

    cause: Cause
    nodes: int
    example: Shortfall
    more_examples: tuple[str, ...] = ()


@record
class Plan:
    """Where a job's shards would go, and why the other nodes were passed over."""

    placements: tuple[Placement, ...]
    nodes: int  # How many were considered.
    rejections: tuple[Rejection, ...]


@record
class Refusal:
    """Why a job fits nowhere."""

    nodes: int
    rejections: tuple[Rejection, ...]  # Those that came closest first. Never empty.
    progress: str = ""  # How far a job of several nodes got.
    lasting: "Refusal | None" = None  # Why it would not fit even in an idle fleet.
