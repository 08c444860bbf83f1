"""What one shard asks of a node. Equal demands have the same shape, and share their ranking of the fleet."""

from dataclasses import dataclass

from rackwise.facts.selector import EVERYTHING, Selector

WHOLE_MILLI = 1000


@dataclass(frozen=True, slots=True)
class DeviceDemand:
    name: str
    count: int
    models: tuple[str, ...] = ()
    min_memory_mib: int = 0
    uuids: tuple[str, ...] = ()
    # A share through MPS. Of these, 0 follows the other in proportion; both 0 is the whole card.
    memory_mib: int = 0
    compute_milli: int = 0

    @property
    def shared(self) -> bool:
        return bool(self.memory_mib or self.compute_milli)


@dataclass(frozen=True, slots=True)
class ShardDemand:
    requests: tuple[DeviceDemand, ...] = ()
    cpu_milli: int = 0
    host_memory_mib: int = 0
    selector: Selector = EVERYTHING
    external: bool = False
    adopting: bool = False
    budgets_unknown: bool = False  # The view of facility is stale.
    keep_within: str = ""  # A label's key.


@dataclass(frozen=True, slots=True)
class PowerTerms:
    declared_watts: int | None = None  # For one shard.
    trusted: bool = False  # A declared figure below the derived one is believed.
    cap_watts: int | None = None  # Cap each whole card as near to this as it allows.


@dataclass(frozen=True, slots=True)
class JobDemand:
    shard: ShardDemand
    nodes: int = 1
    power: PowerTerms = PowerTerms()
    min_gpu_watts: int = 0
    spread_group: str = ""  # Unique across tenants.
