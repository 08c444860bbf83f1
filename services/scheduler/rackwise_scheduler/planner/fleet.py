"""What the planner knows of the fleet, for anyone to read."""

from collections.abc import Callable, Iterator
from typing import Self

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.planner.model.facts import DeviceFacts, NodeFacts, Pass, PlannedDrain
from rackwise_scheduler.planner.model.labels import LabelIndex
from rackwise_scheduler.planner.model.pace import Pace
from rackwise_scheduler.planner.model.pools import PoolFacts, Pools
from rackwise_scheduler.planner.model.twins import twin_of
from rackwise_scheduler.planner.model.usage import Usage
from rackwise_scheduler.planner.power.draw import Draw, PowerRates, Reading
from rackwise_scheduler.planner.power.ledger import PowerLedger


class Fleet:
    """The fleet's nodes, marks, pools, bookings and power. Only `Planner.update` and a transaction change it."""

    def __init__(self, rates: PowerRates, pace: Pace) -> None:
        self.rates, self.pace = rates, pace
        self.nodes: list[NodeFacts] = []
        """By row. A node keeps its row for good, also once it is retired."""
        self.row_of: dict[str, int] = {}
        self.slot_of: dict[str, tuple[int, int]] = {}
        """Each device's row, and its place among that node's devices."""
        self.labels = LabelIndex()
        self.nodes_in_service = 0
        self.most_card_watts = 0
        self.holds: dict[str, str] = {}
        self.planned_drains: dict[str, PlannedDrain] = {}
        """For each domain, the next drain that has not begun."""
        self.offline_nodes: dict[str, str] = {}
        self.offline_devices: dict[str, str] = {}
        self.fixed_profiles: dict[str, str] = {}
        self.passes: dict[str, Pass] = {}
        self.pools = Pools()
        self.last_pools: dict[str, str] = {}
        """By device, the restricted pool that it was last seen in."""
        self.usage = Usage()
        self.draw = Draw(self.usage, rates, {}, {})
        self.power = PowerLedger(_on_top_watts(self.draw, self.nodes))
        self.facts_version = 0
        """It moves with everything but bookings, budgets and readings."""
        self.renewals = 0
        """How many of those moves only renewed a pass."""
        self._pool_of: dict[str, str] = {}
        self._for_forks: dict[str, object] = {}  # Copies of what only a node's report or a pool changes.

    def fork(self, pace: Pace) -> Self:
        """A copy that no later change reaches, and that changes nothing here. It takes no reports and no pools."""
        self._for_forks = self._for_forks or {
            "row_of": self.row_of.copy(),
            "slot_of": self.slot_of.copy(),
            "_pool_of": self._pool_of.copy(),
            "labels": self.labels.fork(),
        }
        fork, draw = twin_of(self, pace=pace, usage=self.usage.fork(), **self._for_forks), self.draw
        readings = draw.gpu_readings.copy(), draw.host_readings.copy()
        fork.draw = Draw(fork.usage, self.rates, *readings, stuck_watts=draw.stuck_watts.copy())
        fork.power = self.power.fork(_on_top_watts(fork.draw, fork.nodes))
        return fork

    @property
    def has_readings(self) -> bool:
        return bool(self.draw.gpu_readings or self.draw.host_readings or self.power.pdu_readings)

    def device(self, uuid: str) -> DeviceFacts | None:
        if uuid not in self.slot_of:
            return None
        row, slot = self.slot_of[uuid]
        return self.nodes[row].devices[slot]

    def pool_of(self, uuid: str) -> PoolFacts:
        return self.pools.by_name[self._pool_of[uuid]]

    def rows_named_by(self, pool: PoolFacts) -> set[int]:
        """The nodes that the pool names or selects, and those with a device that it names."""
        rows = {self.row_of[name] for name in pool.nodes if name in self.row_of}
        rows.update(self.slot_of[uuid][0] for uuid in pool.uuids if uuid in self.slot_of)
        if pool.selector:
            rows.update(self.labels.matching(pool.selector, len(self.nodes)).nonzero()[0].tolist())
        return rows

    def last_pool_differs(self, uuid: str) -> bool:
        return self.last_pools[uuid] != self._pool_of[uuid]

    def is_withheld(self, uuid: str) -> bool:
        if uuid not in self.last_pools or uuid not in self.slot_of:
            return False
        node = self.nodes[self.slot_of[uuid][0]]
        return self.pools.has_strayed(uuid, node, self.pool_of(uuid), self.last_pools[uuid])

    def next_drain(self, row: int) -> PlannedDrain | None:
        drains = (self.planned_drains[each] for each in self.power.domains_of[row] if each in self.planned_drains)
        return min(drains, key=lambda drain: drain.start_ns, default=None)

    def meters_in(self, domain: str) -> Iterator[tuple[str, Reading]]:
        """Every reading that bears on the domain, by its subject."""
        pdus, of_gpus, of_hosts = {domain}, self.draw.gpu_readings, self.draw.host_readings
        for row in sorted(self.power.rows_in.get(domain, ())):
            node = self.nodes[row]
            pdus.update(self.power.group_of(row))
            if not node.retired:
                yield from ((device.uuid, of_gpus[device.uuid]) for device in node.devices if device.uuid in of_gpus)
                if node.name in of_hosts:
                    yield node.name, of_hosts[node.name]
        for pdu in sorted(pdus & self.power.pdu_readings.keys()):
            if is_pdu(domain) or self.power.is_within(pdu, domain):
                yield pdu, self.power.pdu_readings[pdu]


def _on_top_watts(draw: Draw, nodes: list[NodeFacts]) -> Callable[[int, Reading], int]:
    """It does not refer to the fleet, since a fork in a cycle would stay in memory until the collector came."""
    return lambda row, reading: draw.on_top_of(nodes[row], reading)
