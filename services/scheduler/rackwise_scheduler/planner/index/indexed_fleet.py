"""Derives the planner's columns from the fleet's facts and bookings, a row at a time."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Self

import numpy as np

from rackwise.facts.annotations import NVLINK_DOMAIN
from rackwise.facts.domains import domains_of
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.index.card_kinds import CardKinds, kind_of
from rackwise_scheduler.planner.index.card_masks import CardMasks
from rackwise_scheduler.planner.index.card_use import card_use, hardware_flags, mig_layout
from rackwise_scheduler.planner.index.change_log import ChangeLog
from rackwise_scheduler.planner.index.columns import CardHardware, Columns, DeviceFlag, NodeFlag
from rackwise_scheduler.planner.index.idle_nodes import DomainRoom, IdleNodes
from rackwise_scheduler.planner.index.job_mix import JobMix
from rackwise_scheduler.planner.index.levels import Level, Levels
from rackwise_scheduler.planner.index.mig_index import MigIndex
from rackwise_scheduler.planner.index.node_states import NodeStates
from rackwise_scheduler.planner.index.spread_costs import SpreadCosts
from rackwise_scheduler.planner.index.value_tables import ValueTables, value_tables
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts
from rackwise_scheduler.planner.model.mig_geometry import Layout
from rackwise_scheduler.planner.model.pace import Pace
from rackwise_scheduler.planner.model.pools import DEFAULT_POOL, Packing
from rackwise_scheduler.planner.model.twins import twin_of
from rackwise_scheduler.planner.model.usage import NO_USE
from rackwise_scheduler.planner.power.draw import PowerRates

_hardware_of = attrgetter(
    "model",
    "vendor",
    "is_gpu",
    "memory_mib",
    "mig_geometry",
    "runtimes",
    "power_limit_watts",
    "floor_watts",
    "missing",
    "retired",
)


class IndexedFleet(Fleet):
    """The fleet with the columns, codes and caches that rules and scores read. Only the planner sees this side."""

    def __init__(self, rates: PowerRates, pace: Pace) -> None:
        super().__init__(rates, pace)
        self.columns = Columns(rows=64, slots=1)
        self.states = NodeStates()
        self.kinds = CardKinds()
        self.mig = MigIndex()
        self.spread = SpreadCosts()
        self.pool_codes = {DEFAULT_POOL: 0}
        """A pool keeps its code, so a change to one pool leaves the other pools' rows as they are."""
        self.model_codes: dict[str, int] = {"": 0}
        self.runtimes_codes: dict[tuple[str, ...], int] = {(): 0}
        self.memory_sizes_mib = np.zeros(1, np.int64)
        self.mixes: dict[str, JobMix] = {}
        self.tables: dict[str, ValueTables | None] = {}
        self.unsettled_tables: set[str] = set()
        """The pools whose tables are only what some question needed, which no grant may rest on."""
        self.layout_version = 0
        """It moves when a device changes its slot, or a node its domains."""
        self.changes = ChangeLog()
        """The rows whose columns have changed, which rankings follow. It has transactions' changes too."""
        self.commits = ChangeLog()
        """The same, without transactions."""
        self.open_transactions = 0
        self._hardware_flags: list[list[int]] = []  # By row and slot.
        self._masks = CardMasks()
        self._levels, self._idle_nodes = Levels(), IdleNodes()
        self._name_ranks = np.zeros(0, np.int64)

    def fork(self, pace: Pace) -> Self:
        """The job mixes are shared, since a fork learns nothing."""
        assert not self.open_transactions, "a fork would keep what the transaction has booked"
        fork = super().fork(pace)
        fork.columns, fork.spread = self.columns.fork(), SpreadCosts()
        fork.states, fork.kinds, fork.mig = twin_of(self.states), twin_of(self.kinds), twin_of(self.mig)
        fork.changes, fork.commits, fork._masks = twin_of(self.changes), twin_of(self.commits), twin_of(self._masks)
        fork._levels, fork._idle_nodes = twin_of(self._levels), twin_of(self._idle_nodes)
        return fork

    def value_tables(self, pool: str) -> ValueTables | None:
        """None while the pool has another policy, or has seen too few jobs."""
        if (name := pool or DEFAULT_POOL) not in self.tables:
            mix, self.tables[name] = self.mixes.get(name), None
            if mix and self.pools.by_name[name].packing is Packing.FRAGMENTATION_AWARE:
                self.tables[name] = value_tables(mix, self.columns, self.kinds.by_code, self.pool_codes[name])
        return self.tables[name]

    def outdate_tables(self, pools: Iterable[str] | None = None) -> None:
        """Of every pool, unless some are named."""
        for name in self.pools.by_name if pools is None else pools:
            self.tables.pop(name, None)
            self.unsettled_tables.add(name)

    def mask_of(self, *sets: frozenset[str]) -> Mask:
        """The slots of these devices, in the shape of the wide columns. It is shared, so it must not be changed."""
        return self._masks.of(sets, self.slot_of, self.columns.device_flags.shape)

    def level(self, key: str) -> Level:
        return self._levels.of(self, key)

    def domain_room(self, rows: Indexes) -> DomainRoom:
        """What is left of each row's NVLink domain."""
        return self._idle_nodes.around(rows, self.level(NVLINK_DOMAIN), self.columns, self.changes)

    def name_ranks(self) -> Numbers:
        """Each row's place in the order of names."""
        if len(self._name_ranks) != len(self.nodes):
            self._name_ranks = np.argsort(np.argsort([node.name for node in self.nodes]))
        return self._name_ranks

    def put_node(self, node: NodeFacts) -> None:
        row, domains = self.row_of.setdefault(node.name, len(self.nodes)), domains_of(node.labels)
        percent = self.power.floor_percent(domains) if self.power.sharing else 0
        if percent or any(device.floor_watts for device in node.devices):
            node = replace(node, devices=tuple(device.with_floor(percent) for device in node.devices))
        if row == len(self.nodes):
            self.nodes.append(NodeFacts(node.name, 0, 0, retired=True))
            self._hardware_flags.append([])
            self.note_everything()
            self._levels.clear()
        before, self.nodes[row] = self.nodes[row], node
        if before.labels != node.labels:
            self._levels.clear()
        if _uuids(before) != _uuids(node) or self.power.domains_of.get(row) != domains or self._has_lost_a_card(row):
            self.layout_version += 1
            self._masks.clear()
            self.spread.clear()
        self.nodes_in_service += before.retired - node.retired
        for device in before.devices:
            if self.slot_of.get(device.uuid, (None,))[0] == row:
                del self.slot_of[device.uuid]
        if len(node.devices) > len(self.columns.slot_numbers):
            self.outdate_tables()
        columns = self.columns = self.columns.grown(row + 1, len(node.devices))
        columns.of_cards[:, row] = columns.measured_watts[row] = columns.judged_at_ns[row] = 0
        columns.device_flags[row] = DeviceFlag.ABSENT
        self._hardware_flags[row] = list(map(hardware_flags, node.devices))
        columns.cpu_milli[row], columns.host_memory_mib[row] = node.cpu_milli, node.host_memory_mib
        for _, alike in groupby(enumerate(node.devices), key=lambda each: _hardware_of(each[1])):
            self._add_devices(row, list(alike))
        self.refresh_pools(row)
        self.labels.replace(row, before.labels, node.labels)
        self.power.set_domains(row, domains)
        self.refresh_node_flags(row)
        self._refresh_totals(row)

    def refresh_pass(self, uuid: str) -> None:
        fresh, place = self.passes.get(uuid), self.slot_of[uuid]
        self.columns.trust_tier[place] = fresh.tier if fresh else 0
        self.columns.judged_at_ns[place] = fresh.judged_at_ns if fresh else 0

    def refresh_pools(self, row: int) -> None:
        assert self._pool_of is not self._for_forks.get("_pool_of"), "forks share what this would change"
        self._for_forks = {}
        node, pools = self.nodes[row], self.pools
        of_node = pools.of_node(node)
        self.columns.node_pool_code[row] = self.pool_codes[of_node.name]
        for slot, device in enumerate(node.devices):
            name = self._pool_of[device.uuid] = pools.of_device(device.uuid, node, of_node).name
            self.columns.pool_code[row, slot] = self.pool_codes[name]
            self.refresh_device(row, slot)

    def has_moved_pools(self, row: int) -> bool:
        """Whether the node or one of its devices is now in another pool than its columns say."""
        node, pools = self.nodes[row], self.pools
        of_node = pools.of_node(node)
        codes = [self.pool_codes[pools.of_device(each.uuid, node, of_node).name] for each in node.devices]
        is_same = self.columns.node_pool_code.item(row) == self.pool_codes[of_node.name]
        return not (is_same and codes == self.columns.pool_code[row, : len(codes)].tolist())

    def book(self, placement: Placement) -> None:
        self.usage.add(placement)
        self._refresh_placement(placement, 1)

    def unbook(self, placement: Placement) -> None:
        self.usage.remove(placement)
        self._refresh_placement(placement, -1)

    def _refresh_placement(self, placement: Placement, change: int) -> None:
        if not self.nodes:
            return  # At a restart, every booking comes before any node.
        if placement.spread_group:
            self.spread.note(self, placement.spread_group, placement.node, change)
        rows = {self.row_of[placement.node]} if placement.node in self.row_of else set()
        for share in placement.devices:
            if share.uuid in self.slot_of:
                row, slot = self.slot_of[share.uuid]
                self.refresh_device(row, slot)
                rows.add(row)
        for row in rows:
            self._refresh_totals(row)

    def refresh_device(self, row: int, slot: int) -> None:
        device = self.nodes[row].devices[slot]
        shares, fixed_profile = self.usage.shares.get(device.uuid, ()), self.fixed_profiles.get(device.uuid, "")
        flags = self._hardware_flags[row][slot]
        flags |= DeviceFlag.PARTITIONED if fixed_profile else DeviceFlag.NOT_PARTITIONED
        if device.uuid in self.offline_devices:
            flags |= DeviceFlag.OFFLINE
        if self.last_pools and self.is_withheld(device.uuid):
            flags |= DeviceFlag.WITHHELD
        layout_code = self.mig.code_of(mig_layout(device, shares, fixed_profile)) if device.mig_geometry else 0
        use = card_use(device, flags, shares, self.pools.by_name[self._pool_of[device.uuid]], self.draw, layout_code)
        self.columns.set_use(row, slot, use)

    def refresh_node_flags(self, row: int) -> None:
        node, domains, feeds = self.nodes[row], self.power.domains_of[row], self.power.group_of(row)
        self.columns.node_flags[row] = (
            NodeFlag.ABSENT * node.retired
            | NodeFlag.SILENT * node.silent
            | NodeFlag.OFFLINE * (node.name in self.offline_nodes)
            | NodeFlag.OBSERVE_ONLY * node.observe_only
            | NodeFlag.IN_REPAIR * node.awaits_reboot
            | NodeFlag.RDMA_DOWN * bool(node.rdma_fault)
            | NodeFlag.IN_DOMAIN * bool(domains)
            | NodeFlag.ON_HOLD * any(domain in self.holds for domain in domains)
            | NodeFlag.UNPOWERED * bool(feeds and not self.power.feeds.live(feeds))
        )
        drain = self.next_drain(row) if self.planned_drains else None
        self.columns.drain_at_ns[row] = drain.start_ns if drain else 0

    def refresh_draw(self, row: int) -> None:
        node = self.nodes[row]
        self.columns.unmetered_watts[row] = watts = self.draw.without_host_meter(node)
        if reading := self.draw.host_readings.get(node.name):
            watts = self.draw.with_host_meter(node, watts)
        self.columns.host_meter_leads[row] = (
            watts == reading.watts + self.draw.on_top_of(node, reading) if reading else 0
        )
        self.power.set_draw(row, watts)

    def note_change(self, row: int) -> None:
        self.changes.add(row)
        self.states.stale_rows.add(row)
        if not self.open_transactions:
            self.commits.add(row)

    def note_everything(self) -> None:
        self.changes.add_everything()
        self.commits.add_everything()

    def _has_lost_a_card(self, row: int) -> bool:
        """Whether another node has reported one of its devices since it last did."""
        return any(self.slot_of.get(device.uuid, (None,))[0] != row for device in self.nodes[row].devices)

    def _add_devices(self, row: int, by_slot: list[tuple[int, DeviceFacts]]) -> None:
        """They are neighbours, and alike in all that `_hardware_of` reads."""
        first, device = by_slot[0]
        memory_mib = device.memory_mib or 0
        if (kind := kind_of(device)) not in self.kinds.codes:
            self.kinds.add(kind)
            self.memory_sizes_mib = np.union1d(self.memory_sizes_mib, [memory_mib])
            self.outdate_tables()
            self.note_everything()
        self.most_card_watts = max(self.most_card_watts, self.rates.limit_watts(device) or 0)
        hardware = CardHardware(
            model_code=self.model_codes.setdefault(device.model, len(self.model_codes)),
            kind_code=self.kinds.codes[kind],
            runtimes_code=self.runtimes_codes.setdefault(device.runtimes, len(self.runtimes_codes)),
            memory_mib=memory_mib,
            empty_layout_code=self.mig.code_of(Layout(device.mig_geometry)) if device.mig_geometry else 0,
            limit_watts=0 if device.missing or device.retired else self.rates.limit_watts(device) or 0,
            floor_watts=0 if device.missing or device.retired else device.floor_watts,
        )
        self.columns.set_hardware(row, slice(first, first + len(by_slot)), hardware)
        for slot, device in by_slot:
            self.slot_of[device.uuid] = row, slot
            if device.uuid in self.passes:
                self.refresh_pass(device.uuid)
            if (reading := self.draw.gpu_readings.get(device.uuid)) and not device.floor_watts:
                self.columns.measured_watts[row, slot] = reading.watts

    def _refresh_totals(self, row: int) -> None:
        node, columns = self.nodes[row], self.columns
        host = self.usage.hosts.get(node.name, NO_USE)
        columns.free_cpu_milli[row] = max(node.cpu_milli - host.cpu_milli, 0)
        columns.free_host_memory_mib[row] = max(node.host_memory_mib - host.host_memory_mib, 0)
        columns.free_gpu_milli[row] = sum(columns.free_compute_milli[row].tolist())
        self.refresh_draw(row)
        self.note_change(row)


def _uuids(node: NodeFacts) -> list[str]:
    return [device.uuid for device in node.devices]
