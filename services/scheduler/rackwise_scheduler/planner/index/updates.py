"""Every lasting change to the fleet."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TypeVar

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.job_mix import JobMix
from rackwise_scheduler.planner.index.pool_change import change_pools
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.model.facts import NodeFacts, Pass, PlannedDrain
from rackwise_scheduler.planner.model.pools import DEFAULT_POOL, Pools
from rackwise_scheduler.planner.power.draw import Reading
from rackwise_scheduler.planner.power.ledger import Limit

T = TypeVar("T")


class Updates:
    """Tells the planner what has changed. Health, bookings, marks and verdicts are apart, and none changes another."""

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet = fleet
        self._booked_ids: dict[str, Container[str]] = {}
        self._with_unmarked_use: dict[str, NodeFacts] = {}  # These are as their nodes reported them.

    def book(self, placement: Placement) -> None:
        assert not self._fleet.open_transactions, "a transaction was left open, so this booking could be wrong"
        self._fleet.book(placement)

    def unbook(self, placement: Placement) -> None:
        self._fleet.unbook(placement)

    def set_node(self, node: NodeFacts) -> None:
        self._fleet.facts_version += 1
        self._with_unmarked_use.pop(node.name, None)
        if any(device.unmarked_mib for device in node.devices):
            self._with_unmarked_use[node.name], booked = node, self._booked_ids.get(node.name, ())
            node = replace(node, devices=tuple(device.with_leftovers(booked) for device in node.devices))
        self._fleet.put_node(node)

    def remove_node(self, name: str) -> None:
        self.set_node(replace(self._fleet.nodes[self._fleet.row_of[name]], devices=(), retired=True))

    def set_booked_ids(self, name: str, allocation_ids: Container[str]) -> None:
        self._booked_ids[name] = allocation_ids
        if name in self._with_unmarked_use:
            self.set_node(self._with_unmarked_use[name])

    def set_node_offline(self, name: str, reason: str | None) -> None:
        fleet = self._fleet
        fleet.facts_version += 1
        _mark(fleet.offline_nodes, name, reason)
        if name in fleet.row_of:
            fleet.refresh_node_flags(fleet.row_of[name])
            fleet.note_change(fleet.row_of[name])

    def set_device_offline(self, uuid: str, reason: str | None) -> None:
        _mark(self._fleet.offline_devices, uuid, reason)
        self._refresh_uuid(uuid)

    def set_fixed_profile(self, uuid: str, profile: str | None) -> None:
        _mark(self._fleet.fixed_profiles, uuid, profile)
        self._refresh_uuid(uuid)

    def set_pass(self, uuid: str, fresh: Pass | None) -> None:
        fleet = self._fleet
        if fresh != (before := fleet.passes.get(uuid)):
            fleet.renewals += bool(fresh and before and fresh.tier == before.tier)
            _mark(fleet.passes, uuid, fresh)
            fleet.facts_version += 1
            if uuid in fleet.slot_of:
                fleet.refresh_pass(uuid)
                fleet.note_change(fleet.slot_of[uuid][0])

    def set_pools(self, pools: Pools) -> None:
        change_pools(self._fleet, pools)

    def set_last_pool(self, uuid: str, pool: str | None) -> None:
        was_withheld = self._fleet.is_withheld(uuid)
        _mark(self._fleet.last_pools, uuid, pool)
        if was_withheld != self._fleet.is_withheld(uuid):
            self._refresh_uuid(uuid)

    def set_hold(self, domain: str, reason: str | None) -> None:
        _mark(self._fleet.holds, domain, reason)
        self._refresh_domain(domain)

    def set_planned_drain(self, domain: str, drain: PlannedDrain | None) -> None:
        if drain != self._fleet.planned_drains.get(domain):
            _mark(self._fleet.planned_drains, domain, drain)
            self._refresh_domain(domain)

    def set_feed(self, pdu: str, down_reason: str | None) -> None:
        self._fleet.power.set_feed(pdu, down_reason)
        self._refresh_domain(pdu)

    def set_limit(self, domain: str, limit: Limit | None) -> None:
        fleet = self._fleet
        floor_before = fleet.power.sharing.get(domain)
        fleet.power.set_limit(domain, limit)
        if fleet.power.sharing.get(domain) != floor_before:
            fleet.facts_version += 1
            for row in sorted(fleet.power.rows_in.get(domain, ())):
                fleet.put_node(fleet.nodes[row])

    def set_stuck_watts(self, uuid: str, watts: int | None) -> None:
        """For a card that shares power, and whose limit cannot be lowered now. No floor may count on those watts."""
        _mark(self._fleet.draw.stuck_watts, uuid, watts)
        self._refresh_uuid(uuid)
        if place := self._fleet.slot_of.get(uuid):
            self._fleet.refresh_draw(place[0])

    def set_pdu_reading(self, pdu: str, reading: Reading | None) -> None:
        self._fleet.power.set_pdu_reading(pdu, reading)

    def set_readings(self, of_gpus: Mapping[str, Reading | None], of_hosts: Mapping[str, Reading | None]) -> None:
        """Readings change no cost, so they leave every ranking as it is."""
        fleet = self._fleet
        for readings, changes in ((fleet.draw.gpu_readings, of_gpus), (fleet.draw.host_readings, of_hosts)):
            for subject, reading in changes.items():
                _mark(readings, subject, reading)
        rows, floor_watts = set(), fleet.columns.floor_watts
        for uuid, reading in of_gpus.items():
            if place := fleet.slot_of.get(uuid):
                fleet.columns.measured_watts[place] = reading.watts if reading and not floor_watts.item(place) else 0
                rows.add(place[0])
        for row in rows.union(fleet.row_of[name] for name in of_hosts if name in fleet.row_of):
            fleet.refresh_draw(row)

    def note_demand(self, job: JobDemand) -> None:
        """Packing learns from each job that really arrives, whether or not it is granted."""
        fleet = self._fleet
        for request in job.shard.requests:
            if request.mig is not None and fleet.mig.note_demand(request.mig):
                fleet.note_everything()
        pool = job.shard.pool or DEFAULT_POOL
        mix = fleet.mixes.get(pool) or fleet.mixes.setdefault(pool, JobMix())
        self.settle_packing()
        if mix.note(job, len(fleet.nodes)):
            fleet.tables.pop(pool, None)
            fleet.value_tables(pool)

    def settle_packing(self) -> None:
        """Comes before any grant, so that packing's tables never date from a question, or from a transaction."""
        fleet = self._fleet
        while fleet.unsettled_tables:
            fleet.tables.pop(pool := fleet.unsettled_tables.pop(), None)
            if pool in fleet.mixes:
                fleet.value_tables(pool)

    def note_departure(self, pool: str) -> None:
        if mix := self._fleet.mixes.get(pool or DEFAULT_POOL):
            mix.note_departure()

    def _refresh_domain(self, domain: str) -> None:
        fleet = self._fleet
        fleet.facts_version += 1
        for row in fleet.power.rows_in.get(domain, ()):
            fleet.refresh_node_flags(row)
            fleet.note_change(row)

    def _refresh_uuid(self, uuid: str) -> None:
        fleet = self._fleet
        fleet.facts_version += 1
        if uuid in fleet.slot_of:
            row, slot = fleet.slot_of[uuid]
            fleet.refresh_device(row, slot)
            fleet.note_change(row)


def _mark(marks: dict[str, T], key: str, value: T | None) -> None:
    if value is None:
        marks.pop(key, None)
    else:
        marks[key] = value
