"""Questions about the fleet's room that place no job."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackwise.facts.selector import Selector
from rackwise_scheduler.planner.index.card_kinds import CardKind
from rackwise_scheduler.planner.index.columns import DeviceFlag, NodeFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.levels import rows_by_area
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers, Reals
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand, JobDemand, ShardDemand
from rackwise_scheduler.planner.rules import LASTING_RULES
from rackwise_scheduler.planner.rules.filter import PASSED, Filter
from rackwise_scheduler.planner.rules.kinds import Reads
from rackwise_scheduler.planner.rules.location import IN_TENANTS_SITE
from rackwise_scheduler.planner.search.rankings import Rankings

_SHAPES_KEPT = 256
_OUT_OF_SERVICE = DeviceFlag.UNHEALTHY | DeviceFlag.OFFLINE | DeviceFlag.WITHHELD


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts of some of the fleet's nodes, devices and GPU memory."""

    nodes: int
    total_devices: int
    available_devices: int
    allocated_devices: int
    unhealthy_devices: int
    offline_devices: int
    silent_devices: int
    simulated_devices: int
    total_memory_mib: int
    free_memory_mib: int
    allocated_gpu_milli: int


class Spare(NamedTuple):
    """What is not booked on some nodes, with one value for each."""

    gpu_milli: Numbers
    whole_cards: Numbers
    card_milli: Numbers  # On its emptiest card.
    cpu_milli: Numbers
    host_memory_mib: Numbers


class Eligible(NamedTuple):
    """The nodes that a shard could have once every job had left them, and the devices for each of its requests."""

    nodes: Mask
    devices: Sequence[Mask]


class FreeCard(NamedTuple):
    """A card that a request could have now."""

    row: int
    memory_mib: int
    added_watts: int
    limit_watts: int
    model: str


class _PoolCards(NamedTuple):
    """How many of a pool's cards are in service, and where the rest are."""

    in_service: int
    others: Indexes  # Their places in the flattened columns.


class Capacity:
    """Counts what is free, in service or eligible, so that nobody outside the planner reads its columns."""

    def __init__(self, fleet: IndexedFleet, rankings: Rankings) -> None:
        self._fleet, self._rankings = fleet, rankings
        self._facts_version = -1
        self._pool_cards: dict[tuple[str, str | None], _PoolCards] = {}
        self._cards_by_model: dict[str, dict[str, int]] = {}
        self._kinds: dict[str, frozenset[CardKind]] = {}
        self._eligible: dict[ShardDemand, Eligible] = {}

    @property
    def slots(self) -> int:
        """The width of every mask of devices."""
        return len(self._fleet.columns.slot_numbers)

    @property
    def models(self) -> Collection[str]:
        """Every model that the fleet has had, and the empty name."""
        return self._fleet.model_codes.keys()

    @property
    def vendors(self) -> int:
        return self._fleet.kinds.vendors

    def name_ranks(self) -> Numbers:
        return self._fleet.name_ranks()

    def areas(self, keep_within: str) -> Mapping[str, Collection[int]]:
        return rows_by_area(self._fleet, keep_within)

    def domain_codes(self, key: str) -> Numbers:
        """By row, a number for its domain by this label, or `NO_DOMAIN`. It is shared, so it must not be changed."""
        return self._fleet.level(key).codes

    def count(self, selector: Selector, pool: str = "", *, simulated: bool | None = None) -> Stats:
        fleet, columns, rows = self._fleet, self._fleet.columns, self._rows
        fleet.pace.spend(8 + len(fleet.nodes) // 32)

        def node_has(flag: int) -> Mask:
            has: Mask = (columns.node_flags[rows] & int(flag) != 0)[:, None]
            return has

        def device_has(flag: int) -> Mask:
            has: Mask = columns.device_flags[rows] & int(flag) != 0
            return has

        nodes = fleet.labels.matching(selector, len(fleet.nodes))[:, None] & ~node_has(NodeFlag.ABSENT)
        devices = nodes & (self._in_pool(pool) if pool else ~device_has(DeviceFlag.ABSENT))
        if simulated is not None:
            devices &= device_has(DeviceFlag.SIMULATED) == simulated
        whole_card = Filter(ShardDemand((DeviceDemand("gpu", 1),)))
        taking_work = devices & whole_card.nodes(fleet, rows)[:, None]
        return Stats(
            nodes=int(nodes.sum()),
            total_devices=int(devices.sum()),
            available_devices=int((taking_work & whole_card.devices(fleet, rows)[0]).sum()),
            allocated_devices=int((devices & device_has(DeviceFlag.HELD)).sum()),
            unhealthy_devices=int((devices & device_has(DeviceFlag.UNHEALTHY)).sum()),
            offline_devices=int((devices & (device_has(DeviceFlag.OFFLINE) | node_has(NodeFlag.OFFLINE))).sum()),
            silent_devices=int((devices & node_has(NodeFlag.SILENT)).sum()),
            simulated_devices=int((devices & device_has(DeviceFlag.SIMULATED)).sum()),
            total_memory_mib=int(columns.memory_mib[rows][devices].sum()),
            free_memory_mib=int(columns.free_memory_mib[rows][taking_work & ~device_has(_OUT_OF_SERVICE)].sum()),
            allocated_gpu_milli=int((WHOLE_MILLI - columns.free_compute_milli[rows][devices]).sum()),
        )

    def spare(self, rows: Indexes | list[int]) -> Spare:
        columns = self._fleet.columns
        return Spare(
            gpu_milli=columns.free_gpu_milli[rows],
            whole_cards=(columns.device_flags[rows] & (DeviceFlag.HELD | DeviceFlag.ABSENT) == 0).sum(axis=1),
            card_milli=columns.free_compute_milli[rows].max(axis=1),
            cpu_milli=columns.free_cpu_milli[rows],
            host_memory_mib=columns.free_host_memory_mib[rows],
        )

    def has_room(self, shard: ShardDemand, row: int) -> bool:
        """Whether the node passes every rule for the shard. Power is not asked."""
        ranking = self._rankings.of(shard)
        ranking.refresh(self._fleet)
        return bool(ranking.steps[row] == PASSED)

    def lacks_room(self, job: JobDemand) -> bool:
        """Whether too few nodes pass every rule, so that nothing but a change on some node can help the job."""
        ranking = self._rankings.of(job.shard)
        ranking.refresh(self._fleet)
        return ranking.filter.reads is not Reads.ANYTHING and ranking.tally.passing < job.nodes

    def are_eligible(self, shard: ShardDemand, placements: Collection[Placement]) -> bool:
        """Whether the shard could still have these nodes and devices, once every job had left them."""
        fleet, eligible = self._fleet, self.eligible(shard)
        if not eligible.nodes[[fleet.row_of[each.node] for each in placements]].all():
            return False
        for request, devices in zip(shard.requests, eligible.devices, strict=True):
            shares = [share for each in placements for share in each.devices if share.request == request.name]
            places = [fleet.slot_of.get(share.uuid) for share in shares]
            if not all(place and devices.item(place) for place in places):
                return False
        return True

    def eligible(self, shard: ShardDemand) -> Eligible:
        """The masks are shared, so they must not be changed."""
        self._drop_what_is_stale()
        if found := self._eligible.get(shard):
            return found
        self._fleet.pace.spend(2 + len(self._fleet.nodes) // 128)
        lasting = Filter(shard, LASTING_RULES)
        nodes, devices = lasting.nodes(self._fleet, self._rows), lasting.devices(self._fleet, self._rows)
        for request, admitted in zip(shard.requests, devices, strict=True):
            nodes &= admitted.sum(axis=1) >= request.count
        if lasting.reads is not Reads.ANYTHING:
            self._eligible[shard] = Eligible(nodes, devices)
        return Eligible(nodes, devices)

    def usable_cards(self, pool: str, model: str | None = None) -> int:
        """The pool's cards that are in service, or that a job holds. Each grant under a reserve asks."""
        self._drop_what_is_stale()
        flags = self._fleet.columns.device_flags
        if (pool, model) not in self._pool_cards:
            ours = self._cards_in(pool)
            if model is not None:
                ours &= self._fleet.columns.model_code[self._rows] == self._fleet.model_codes[model]
            serving = ours & self._in_service()
            self._pool_cards[pool, model] = _PoolCards(int(serving.sum()), np.flatnonzero(ours & ~serving))
        count, others = self._pool_cards[pool, model]
        return count + int(np.count_nonzero(flags.take(others) & DeviceFlag.HELD.value)) if len(others) else count

    def cards_by_model(self, pool: str) -> Mapping[str, int]:
        """Whether or not they are in service."""
        self._drop_what_is_stale()
        if pool not in self._cards_by_model:
            counts = np.bincount(self._fleet.columns.model_code[self._rows][self._cards_in(pool)]).tolist()
            self._cards_by_model[pool] = {model: n for model, n in zip(self.models, counts, strict=False) if n}
        return self._cards_by_model[pool]

    def kinds_in(self, pool: str) -> frozenset[CardKind]:
        """Whether or not they are in service."""
        self._drop_what_is_stale()
        if pool not in self._kinds:
            counts = np.bincount(self._fleet.columns.kind_code[self._rows][self._cards_in(pool)])
            self._kinds[pool] = frozenset(self._fleet.kinds.by_code[code] for code in np.flatnonzero(counts).tolist())
        return self._kinds[pool]

    def cards_in_service(self, pool: str, model: str, sites: frozenset[str]) -> Mask:
        """Whether or not they are held. With no sites, any will do."""
        fleet = self._fleet
        cards: Mask = self._in_service() & self._in_pool(pool)
        cards &= fleet.columns.model_code[self._rows] == fleet.model_codes.get(model, -1)
        return cards & IN_TENANTS_SITE.admits(fleet, self._rows, ShardDemand(sites=sites))[:, None] if sites else cards

    def free_cards(self, shard: ShardDemand) -> list[FreeCard]:
        """For the shard's first request."""
        columns, models, free = self._fleet.columns, list(self.models), np.nonzero(self._free_for(shard))
        sizes_mib, watts = columns.memory_mib[free].tolist(), columns.added_watts[free].tolist()
        names = map(models.__getitem__, columns.model_code[free].tolist())
        cards = map(FreeCard, free[0].tolist(), sizes_mib, watts, columns.limit_watts[free].tolist(), names)
        return list(self._fleet.pace.through(cards, 16))

    def unshared_watts(self) -> Reals:
        """By row, what grants could still add that no limit holds back: cards that do not share power, and cores."""
        fleet, columns, rows = self._fleet, self._fleet.columns, self._rows
        is_unshared = (columns.floor_watts[rows] == 0) & (columns.limit_watts[rows] > 0)
        watts = (np.maximum(columns.added_watts[rows] - columns.measured_watts[rows], 0) * is_unshared).sum(axis=1)
        of_cores = columns.free_cpu_milli[rows] * (fleet.rates.core_milliwatts / 1e6)
        return np.where(columns.node_flags[rows] & NodeFlag.ABSENT, 0.0, watts + np.ceil(of_cores))

    def unmetered_watts(self) -> Reals:
        """By row, what it counts for without the meters of hosts and PDUs."""
        return self._fleet.columns.unmetered_watts[self._rows].astype(np.float64)

    def free_virtual_gpus(self, request: DeviceDemand) -> int:
        free_milli = self._fleet.columns.free_compute_milli[self._rows][self._free_for(ShardDemand((request,)))]
        return int((free_milli // (request.compute_milli or WHOLE_MILLI)).sum())

    def models_in(self, pool: str) -> list[str]:
        codes = set(self._fleet.columns.model_code[self._rows][self._in_pool(pool)].tolist())
        return [model for model, code in self._fleet.model_codes.items() if code in codes]

    def withheld_nodes(self, pool: str) -> list[str]:
        """Those with a device that has strayed from the pool."""
        fleet = self._fleet
        if not fleet.pools.by_name[pool].is_restricted:
            return []
        flags = fleet.columns.device_flags[self._rows] & (DeviceFlag.WITHHELD | DeviceFlag.ABSENT)
        strays = ((fleet.nodes[row], slot) for row, slot in np.argwhere(flags == DeviceFlag.WITHHELD).tolist())
        ours = (node for node, slot in strays if fleet.last_pools[node.devices[slot].uuid] == pool)
        return sorted({node.name for node in ours if not node.retired})

    @property
    def _rows(self) -> slice:
        return slice(len(self._fleet.nodes))

    def _free_for(self, shard: ShardDemand) -> Mask:
        rules = Filter(shard)
        return rules.nodes(self._fleet, self._rows)[:, None] & rules.devices(self._fleet, self._rows)[0]

    def _in_pool(self, pool: str) -> Mask:
        columns, rows = self._fleet.columns, self._rows
        exists: Mask = columns.device_flags[rows] & DeviceFlag.ABSENT.value == 0
        exists &= columns.pool_code[rows] == self._fleet.pool_codes.get(pool, -1)
        return exists

    def _cards_in(self, pool: str) -> Mask:
        is_card: Mask = self._fleet.columns.device_flags[self._rows] & DeviceFlag.DISPLAY_CHIP.value == 0
        return is_card & self._in_pool(pool)

    def _in_service(self) -> Mask:
        columns, rows = self._fleet.columns, self._rows
        on_good_nodes = (columns.node_flags[rows] & ~NodeFlag.IN_DOMAIN.value == 0)[:, None]
        in_service: Mask = on_good_nodes & (columns.device_flags[rows] & _OUT_OF_SERVICE == 0)
        return in_service

    def _drop_what_is_stale(self) -> None:
        if self._facts_version != self._fleet.facts_version or len(self._eligible) == _SHAPES_KEPT:
            self._facts_version = self._fleet.facts_version
            self._pool_cards.clear()
            self._cards_by_model.clear()
            self._kinds.clear()
            self._eligible.clear()
