"""What the scheduler keeps on a node: its devices' pools and holders, and what keeps new work off it."""

from collections.abc import Iterable

from rackwise.facts.domains import domains_of
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.node_use_pb2 import DeviceUse, NodeUse
from rackwise_scheduler.planner import DEFAULT_POOL, NodeFacts
from rackwise_scheduler.state.lifecycle import booked_shards
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import mark_key


def use_of_nodes(state: State, names: Iterable[str]) -> dict[str, NodeUse]:
    state.sharing.pool(DEFAULT_POOL)  # The fleet takes up changed pools only when one is asked for.
    nodes = (state.fleet.nodes[state.fleet.row_of[name]] for name in names if name in state.fleet.row_of)
    return {node.name: _use_of(state, node) for node in nodes if not node.retired}


def _use_of(state: State, node: NodeFacts) -> NodeUse:
    fleet, marks, allocations = state.fleet, state.marks.latest, state.bookings.on_nodes([node.name])
    node_pool = fleet.pools.of_node(node)
    devices = {
        device.uuid: DeviceUse(
            device_uuid=device.uuid,
            pool=fleet.pools.of_device(device.uuid, node, node_pool).name,
            offline_mark=marks.get(mark_key(OfflineMark(device_uuid=device.uuid))),
        )
        for device in node.devices
        if not device.retired
    }
    for allocation in allocations:
        job = allocation.job
        for grant in (each for shard in booked_shards(allocation) if shard.node == node.name for each in shard.devices):
            if grant.uuid in devices:
                devices[grant.uuid].holders.add(
                    allocation_id=allocation.id, tenant=job.tenant, job_id=job.id, state=allocation.state, grant=grant
                )
    return NodeUse(
        devices=devices.values(),
        offline_mark=marks.get(mark_key(OfflineMark(node=node.name))),
        held_domains={domain: fleet.holds[domain] for domain in domains_of(node.labels) if domain in fleet.holds},
        allocations=len(allocations),
    )
