from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError
from rackwise.v1 import device_pb2 as devices
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.event_pb2 import Acknowledgement
from tests.inventory.inventory_double import faulty, registration


async def test_an_operators_labels_win_and_outlast_reports_and_restarts(inventory):
    await inventory.register("n1", reported_labels={"rack": "r1", "tier": "spot"})
    await inventory.call(pb.LabelNodeRequest(node="n1", labels={"rack": "r2", "tier": ""}))
    await inventory.restart()
    node = await inventory.register("n1", reported_labels={"rack": "r3", "tier": "spot", "site": "fra"})
    assert node.labels == {"rack": "r2", "site": "fra"}
    forgotten = await inventory.call(pb.LabelNodeRequest(node="n1", remove_keys=["rack", "tier", "absent"]))
    assert forgotten.node.labels == node.reported_labels


async def test_bad_labels_change_nothing(inventory):
    await inventory.register("n1")
    await inventory.call(pb.LabelNodeRequest(node="n1", labels={f"k{number}": "v" for number in range(64)}))
    for labels, words in [({"k0": "a/b"}, "has the value"), ({"rack": "a,b"}, "one rack"), ({"more": "v"}, "65")]:
        await inventory.refused(pb.LabelNodeRequest(node="n1", labels=labels), InvalidArgumentError, words)


async def test_a_change_is_enforced_only_once_the_scheduler_acknowledges_it(inventory):
    await inventory.register("n1")
    relabel = pb.LabelNodeRequest(node="n1", labels={"rack": "r2"})
    assert not (await inventory.call(relabel)).enforced
    latest = (await inventory.call(pb.AcknowledgeNodesRequest())).latest
    acknowledgement = Acknowledgement(revision=latest.revision, store_id=latest.store_id)
    await inventory.call(pb.AcknowledgeNodesRequest(acknowledgement=acknowledgement))
    assert (await inventory.call(relabel)).enforced
    assert await inventory.actions("n1") == ["node.registered", "node.labelled"]


async def test_a_retired_node_stays_out_until_restored_and_keeps_its_history(inventory):
    await inventory.register("n1", "a")
    assert (await inventory.call(pb.RetireNodeRequest(node="n1"))).node.state == pb.NODE_STATE_RETIRED
    assert not await inventory.beat("n1")
    await inventory.restart()
    await inventory.pass_time(16)
    await inventory.refused(registration("n1", "a"), FailedPreconditionError, "is retired")
    assert (await inventory.call(pb.RestoreNodeRequest(node="n1"))).node.state == pb.NODE_STATE_SILENT
    await inventory.register("n1", "a")
    assert (await inventory.call(pb.RestoreNodeRequest(node="n1"))).node.state == pb.NODE_STATE_READY
    assert await inventory.actions("n1") == ["node.registered", "node.retired", "node.restored", "node.reported"]


async def test_a_retired_device_stays_retired_whatever_is_reported(inventory):
    await inventory.register("n1", "a")
    await inventory.call(pb.RetireDeviceRequest(device_uuid="a"))
    for cards in ((), ("a",)):
        assert (await inventory.register("n1", *cards)).devices[0].state == devices.DEVICE_STATE_RETIRED
    assert (await inventory.call(pb.RestoreDeviceRequest(device_uuid="a"))).device.state == devices.DEVICE_STATE_MISSING
    assert not await inventory.beat("n1")
    assert (await inventory.register("n1", "a")).devices[0].state == devices.DEVICE_STATE_PRESENT
    assert {"device.retired", "device.restored"} < set(await inventory.actions("n1"))


async def test_only_an_operator_ends_a_quarantine(inventory):
    await inventory.register("n1", faulty("a", "f1"))
    await inventory.restart()
    await inventory.call(pb.RetireDeviceRequest(device_uuid="a"))
    await inventory.call(pb.RestoreDeviceRequest(device_uuid="a"))
    for cards in (("a",), (), ("a",)):
        (device,) = (await inventory.register("n1", *cards)).devices
        assert (device.health, device.health_reason, device.fault_id) == (devices.HEALTH_QUARANTINED, "XID 79", "f1")
    assert (await inventory.call(pb.ClearQuarantineRequest(device_uuid="a"))).device.health == devices.HEALTH_UNKNOWN
    assert (await inventory.register("n1", "a")).devices[0].health == devices.HEALTH_HEALTHY


async def test_a_node_that_still_reports_a_cleared_fault_is_told_to_forget_it(inventory):
    await inventory.register("n1", faulty("a", "f1"))
    await inventory.call(pb.ClearQuarantineRequest(device_uuid="a", fault_id="f1"))
    assert not await inventory.beat("n1")
    (device,) = (await inventory.register("n1", faulty("a", "f1"))).devices
    assert (device.health, device.fault_id, device.cleared_fault_id) == (devices.HEALTH_UNKNOWN, "", "f1")


async def test_a_delayed_clear_does_not_end_a_later_quarantine(inventory):
    clear = pb.ClearQuarantineRequest(device_uuid="a", fault_id="f1")
    await inventory.register("n1", faulty("a", "f1"))
    await inventory.call(clear)
    (later,) = (await inventory.register("n1", faulty("a", "f2"))).devices
    assert (await inventory.call(clear)).device == later
    assert later.health == devices.HEALTH_QUARANTINED


async def test_an_unknown_or_empty_name_changes_nothing(inventory):
    await inventory.register("node1", "a")
    for request in (
        pb.GetNodeRequest,
        pb.ListNodeHistoryRequest,
        pb.LabelNodeRequest,
        pb.RetireNodeRequest,
        pb.RestoreNodeRequest,
    ):
        await inventory.refused(request(node="node2"), NotFoundError, "did you mean node1")
        await inventory.refused(request(), InvalidArgumentError, "node is required")
    for request in (pb.GetDeviceRequest, pb.RetireDeviceRequest, pb.RestoreDeviceRequest, pb.ClearQuarantineRequest):
        await inventory.refused(request(device_uuid="b"), NotFoundError, "no device b")
        await inventory.refused(request(), InvalidArgumentError, "device_uuid is required")


async def test_a_label_that_has_changed_since_it_was_read_is_not_overwritten(inventory):
    await inventory.register("n1", reported_labels={"site": "fra", "rack": "r1"})
    seen = {"site": "fra", "rack": "r1", "pdu": ""}
    await inventory.call(pb.LabelNodeRequest(node="n1", labels={"rack": "r2"}, as_read=seen))
    for change in ({"labels": {"rack": "r3"}}, {"remove_keys": ["rack"]}):
        request = pb.LabelNodeRequest(node="n1", as_read=seen, force=True, **change)
        await inventory.refused(request, FailedPreconditionError, "the rack of node n1 changed")
    same_and_other = pb.LabelNodeRequest(node="n1", labels={"rack": "r2", "pdu": "p1"}, as_read=seen)
    assert (await inventory.call(same_and_other)).node.labels == {"site": "fra", "rack": "r2", "pdu": "p1"}
