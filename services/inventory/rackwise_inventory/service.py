"""Puts inventory together."""

from collections.abc import Collection

from google.protobuf.duration_pb2 import Duration

from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import NS_PER_SECOND, every
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.v1 import inventory_pb2
from rackwise_inventory.api import InventoryServicer
from rackwise_inventory.facility_link import FacilityLink
from rackwise_inventory.liveness import Liveness
from rackwise_inventory.metrics import inventory_gauges
from rackwise_inventory.readings import Readings
from rackwise_inventory.registry import Registry
from rackwise_inventory.repair_limit import RepairLimit
from rackwise_inventory.settings import InventorySettings
from rackwise_inventory.store import MIGRATIONS, node_collection


def build(settings: InventorySettings, surroundings: Surroundings) -> Service:
    clock, nodes = surroundings.clock, node_collection()
    journal = surroundings.open_journal("inventory", MIGRATIONS, [nodes])
    limit = RepairLimit(settings.repair_limit_percent, clock)
    registry, readings = Registry(journal, nodes, clock, limit), Readings(clock)
    liveness = Liveness(registry, nodes, readings, clock, settings.silence_seconds)
    enforcement = Enforcement(journal, settings.enforce_timeout_seconds)
    interval = Duration()
    interval.FromNanoseconds(int(settings.heartbeat_seconds * NS_PER_SECOND))
    facility = FacilityLink(surroundings.peers, registry.occupancy)
    servicer = InventoryServicer(journal, nodes, registry, liveness, readings, enforcement, facility, interval)

    async def end_earlier_simulations() -> None:
        if liveness.silence_earlier_simulations():
            await enforcement.commit()

    async def silence(names: Collection[str]) -> bool:
        for name in nodes.latest.keys() & names:
            registry.set_alive(name, alive=False)
        return await enforcement.commit()

    return Service(
        servicers=[(inventory_pb2.DESCRIPTOR.services_by_name["InventoryService"], servicer)],
        background=[journal.supervise, lambda: every(min(0.5, settings.silence_seconds / 8), liveness.tick)],
        ready=[end_earlier_simulations],
        on_stop=[journal.close],
        gauges=[lambda: inventory_gauges(nodes.committed, readings, limit)],
        on_nodes_revoked=silence,
    )
