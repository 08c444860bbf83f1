import pytest

from rackwise import InvalidArgumentError, NotFoundError
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_QUARANTINED
from rackwise.v1.event_pb2 import WATCH_PHASE_HEARTBEAT, WATCH_PHASE_SNAPSHOT_END, WatchStart
from tests.inventory.inventory_double import card, faulty


@pytest.fixture
async def fleet(inventory):
    """One name is the start of another, which tests the order of pages."""
    await inventory.register("n1", "z", faulty("y", "f1"), reported_labels={"rack": "r1"})
    await inventory.register("n1-b", card("a", model="Tesla T4"), "b", reported_labels={"rack": "r2"})
    await inventory.register("old", "c")
    await inventory.call(pb.RetireNodeRequest(node="old"))
    await inventory.call(pb.RetireDeviceRequest(device_uuid="b"))
    return inventory


async def one_at_a_time(inventory, request, field):
    request.page_size, items = 1, []
    while True:
        response = await inventory.call(request)
        items += getattr(response, field)
        request.page_token = response.next_page_token
        if not request.page_token:
            return items


async def test_nodes_are_filtered_and_paged(fleet):
    for filters, names in [
        ({}, ["n1", "n1-b"]),
        ({"selector": "rack!=r1"}, ["n1-b"]),
        ({"name_contains": "1-B"}, ["n1-b"]),
        ({"states": [pb.NODE_STATE_RETIRED]}, ["old"]),
    ]:
        assert [node.name for node in await one_at_a_time(fleet, pb.ListNodesRequest(**filters), "nodes")] == names


async def test_devices_are_filtered_and_paged(fleet):
    for filters, uuids in [
        ({}, "yza"),
        ({"include_retired": True}, "yzabc"),
        ({"node": "n1-b"}, "a"),
        ({"selector": "rack=r1"}, "yz"),
        ({"model": "t4"}, "a"),
        ({"health": HEALTH_QUARANTINED}, "y"),
    ]:
        listed = await one_at_a_time(fleet, pb.ListDevicesRequest(**filters), "devices")
        assert "".join(device.uuid for device in listed) == uuids


async def test_history_is_paged_in_the_order_of_revisions_past_nine(inventory):
    for watts in range(12):
        await inventory.register("n1", idle_watts=watts, simulated=True)
    changes = await one_at_a_time(inventory, pb.ListNodeHistoryRequest(node="n1"), "changes")
    assert [(each.node.idle_watts, each.event.actor) for each in changes] == [(watts, "admin") for watts in range(12)]


async def test_bad_list_requests_name_their_cause(fleet):
    token = (await fleet.call(pb.ListNodesRequest(page_size=1))).next_page_token
    for request, words in [
        (pb.ListNodesRequest(selector="rack="), "selector"),
        (pb.ListNodesRequest(page_token=token, selector="rack"), "page_token"),
        (pb.ListDevicesRequest(page_size=-1), "page_size"),
        (pb.ListNodeHistoryRequest(node="n1", page_token=token), "page_token"),
        (pb.ListReadingsRequest(page_token="nonsense"), "page_token"),
    ]:
        await fleet.refused(request, InvalidArgumentError, words)
    await fleet.refused(pb.ListDevicesRequest(node="nowhere"), NotFoundError, "no node nowhere")


async def test_a_watch_of_nodes_has_retired_ones_and_can_follow_one(fleet):
    (snapshot,) = await fleet.read(pb.WatchNodesRequest())
    assert snapshot.position.phase == WATCH_PHASE_SNAPSHOT_END
    assert [change.node.name for change in snapshot.changes] == ["n1", "n1-b", "old"]
    _, history = await fleet.read(pb.WatchNodesRequest(node="old", start=WatchStart()), 2)
    assert [change.event.action for change in history.changes] == ["node.registered", "node.retired"]


async def test_a_watch_of_devices_sends_only_those_that_changed(fleet):
    (snapshot,) = await fleet.read(pb.WatchDevicesRequest())
    assert sorted(change.device.uuid for change in snapshot.changes) == list("abcyz")
    resume = pb.WatchDevicesRequest(start=WatchStart(after_revision=snapshot.position.revision))
    await fleet.call(pb.LabelNodeRequest(node="n1", labels={"tier": "spot"}))
    _, relabelled = await fleet.read(resume, 2)
    assert (relabelled.position.phase, list(relabelled.changes)) == (WATCH_PHASE_HEARTBEAT, [])
    await fleet.call(pb.ClearQuarantineRequest(device_uuid="y"))
    _, cleared = await fleet.read(resume, 2)
    assert [(change.event.action, change.device.uuid) for change in cleared.changes] == [("device.cleared", "y")]
