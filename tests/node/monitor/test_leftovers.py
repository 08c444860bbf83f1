"""What the scheduler makes of a node's report of unmarked work, with no further word from the node."""

import pytest

from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node
from rackwise_scheduler.planner import Planner
from rackwise_scheduler.state.node_facts import node_facts

SHARES = [{"allocation_id": "a", "memory_mib": 1000}, {"allocation_id": "b", "memory_mib": 2000}]


@pytest.mark.parametrize(
    ("reported", "foreign"),
    [
        ({"unmarked_use": [{"allocation_id": "a"}]}, (1, None)),
        ({"unmarked_use": SHARES}, (1, 1000)),
        ({"unmarked_use": SHARES, "foreign_use": {"processes": 2, "memory_mib": 256}}, (3, 1256)),
    ],
)
def test_unmarked_work_is_foreign_exactly_while_its_allocation_is_not_booked(reported, foreign):
    planner, device = Planner(), Device(uuid="g", memory_mib=80_000, **reported)
    planner.update.set_booked_ids("n1", {"a", "b"})
    planner.update.set_node(node_facts(Node(name="n1", devices=[device])))
    while_booked = planner.fleet.device("g")
    assert while_booked.foreign_processes == device.foreign_use.processes
    planner.update.set_booked_ids("n1", {"b"})
    assert (planner.fleet.device("g").foreign_processes, planner.fleet.device("g").foreign_memory_mib) == foreign
    planner.update.set_booked_ids("n1", {"a", "b"})
    assert planner.fleet.device("g") == while_booked
