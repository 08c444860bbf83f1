"""What one shard asks of a node. Equal demands have the same shape, and share their ranking of the fleet."""

from dataclasses import field, replace
from enum import IntEnum
from typing import Any, NamedTuple

from rackwise.facts.selector import EVERYTHING, Selector
from rackwise_scheduler.planner.model.mig_geometry import MigWant
from rackwise_scheduler.planner.model.record import record

WHOLE_MILLI = 1000
FULL_POWER = 1 << 30
"""As a job's own floor: whatever each card's limit is."""


class Mode(IntEnum):
    """How a card is used. The first job on it sets this. The first four numbers are the contract's."""

    WHOLE = 1
    MPS = 2
    TIME_SLICE = 3
    MIG = 4
    TURNS = 5  # Virtual GPUs that can be swapped out, so that their memory need not fit together.


class Fence(NamedTuple):
    """Cards that are set aside for someone else. It is a tuple, since a demand with hundreds must hash quickly."""

    uuids: frozenset[str]
    why: str  # Follows a card's id.


@record
class DeviceDemand:
    """One request of a shard: how many devices of what kind, and how much of each."""

    name: str
    count: int
    models: tuple[str, ...] = ()
    min_memory_mib: int = 0
    uuids: tuple[str, ...] = ()
    # A share. Of these, 0 follows the other in proportion.
    memory_mib: int = 0
    compute_milli: int = 0
    time_slice_ms: int = 0
    mig: MigWant | None = None
    virtual: bool = False  # Load is levelled across the cards, instead of packed.
    takes_turns: bool = False
    asked_spill_mib: int | None = None
    # From its pool's settings.
    pool: str = ""  # Empty while there is only the default one.
    sole_tenant: str = ""  # No other tenant may be on the card.
    time_quantum_ms: int = 0  # Only for a time slice.
    fixed_mig_only: bool = False
    spill_mib: int = 0  # For each card. `memory_mib` may pass a card's size by this much.
    runtime: str = ""
    least_tier: int = 0  # Of a fresh pass; 0 if it needs none.
    judged_since_ns: int = 0
    # From quotas and reservations.
    avoided_models: frozenset[str] = frozenset()
    fences: tuple[Fence, ...] = ()
    favoured_uuids: frozenset[str] = frozenset()
    # Set by the planner, where the job would otherwise get unlike cards.
    sole_model: str | None = None
    sole_vendor: str = ""
    # Derived, and kept because nearly every rule asks.
    mode: Mode = field(init=False, repr=False, compare=False)
    shared: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.mig is not None:
            mode = Mode.MIG
        elif self.time_slice_ms:
            mode = Mode.TIME_SLICE
        elif self.takes_turns:
            mode = Mode.TURNS
        else:
            mode = Mode.MPS if self.memory_mib or self.compute_milli else Mode.WHOLE
        object.__setattr__(self, "mode", mode)
        object.__setattr__(self, "shared", mode is not Mode.WHOLE)

    @property
    def least_milli(self) -> int:
        """No card with less free compute than this can serve it. Compute does not limit a time slice or MIG."""
        if self.mode in (Mode.TIME_SLICE, Mode.MIG):
            return 0
        return (self.compute_milli or 1) if self.shared else WHOLE_MILLI


@record
class ShardDemand:
    """What a job asks of each of its nodes."""

    requests: tuple[DeviceDemand, ...] = ()
    cpu_milli: int = 0
    host_memory_mib: int = 0
    selector: Selector = EVERYTHING
    adopting: bool = False
    budgets_unknown: bool = False  # The view of facility is stale.
    keep_within: str = ""  # A label's key.
    pool: str = ""
    sites: frozenset[str] = frozenset()  # Those that its tenant is confined to; empty means any.
    cut_short_until_ns: int = 0  # It must keep off the nodes whose planned drain begins by then.
    segment_within: str = ""  # A label's key. It goes with the job's `segment_nodes`.
    spans_nodes: bool = False  # Its job has other shards.

    @property
    def least_gpu_milli(self) -> int:
        """No node with less free compute than this can take it."""
        return sum(each.count * each.least_milli for each in self.requests)


@record
class PowerTerms:
    """What a job says of its own draw, and the cap that the planner is trying."""

    declared_watts: int | None = None  # For one shard.
    trusted: bool = False  # A declared figure below the derived one is believed.
    cap_watts: int | None = None  # Cap each whole card as near to this as it allows.
    own_floor_watts: int = 0  # On each whole card, where a budget shares power. 0 leaves it to the budget.


@record
class JobDemand:
    """What a whole job asks: a number of equal shards, and the terms that span them."""

    shard: ShardDemand
    nodes: int = 1
    power: PowerTerms = PowerTerms()
    min_gpu_watts: int = 0
    spread_group: str = ""  # Unique across tenants.
    is_open_ended: bool = False  # Any planned drain would evict it, so nodes that have one come last.
    reserved_uuids: tuple[frozenset[str], ...] = ()  # Cards of others' reservations, whose watts it must leave.
    prefer_within: tuple[str, ...] = ()  # Labels' keys, the tightest first.
    segment_nodes: int = 0  # It divides `nodes`.

    @property
    def levels(self) -> tuple[str, ...]:
        """The keys by which its shards are kept close, the tightest first."""
        if not self.segment_nodes or self.shard.segment_within in self.prefer_within:
            return self.prefer_within
        return self.shard.segment_within, *self.prefer_within

    def one_shard(self) -> "JobDemand":
        return replace(self, nodes=1, prefer_within=(), segment_nodes=0)

    def with_each_request(self, **changes: Any) -> "JobDemand":
        requests = tuple(replace(request, **changes) for request in self.shard.requests)
        return replace(self, shard=replace(self.shard, requests=requests))
