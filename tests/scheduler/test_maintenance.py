"""Offline marks, health and holders: three facts, of which none changes another."""

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError, RefusedError, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import assignment_pb2, device_pb2, inventory_pb2, scheduler_pb2
from rackwise.v1 import maintenance_pb2 as pb
from rackwise.v1.event_pb2 import WatchStart
from tests.scheduler.rig import node


def with_hot_card():
    host = node("n")
    host.devices[0].health, host.devices[0].health_reason = device_pb2.HEALTH_UNHEALTHY, "97 °C"
    return host


@pytest.mark.parametrize("target", [{"node": "n"}, {"device_uuid": "n-0"}])
async def test_held_hardware_goes_offline_only_by_a_drain(rig, target):
    held = await rig.allocate(job("a"))
    with pytest.raises(FailedPreconditionError, match="held by default/a"):
        await rig.call(pb.TakeOfflineRequest(**target))
    assert not (await rig.call(pb.ListOfflineMarksRequest())).marks
    response = await rig.call(pb.TakeOfflineRequest(drain=True, reason="new fan", **target))
    assert response.draining_allocation_ids == [held.id]
    assert (await rig.get(held)).end_message.endswith("is being drained: new fan")
    await rig.pass_time(30)
    await rig.restart()
    assert (await rig.get(held)).end_reason == states.END_REASON_DRAINED
    with pytest.raises(RefusedError, match=r"is offline \(new fan\)"):
        await rig.allocate(job("b", gpus=2))
    await rig.call(pb.BringOnlineRequest(**target))
    await rig.allocate(job("b", gpus=2))
    _, history = await rig.server.read(pb.WatchOfflineMarksRequest(start=WatchStart()), 2)
    assert [change.event.removed for change in history.changes] == [False, True]


async def test_a_mark_that_keeps_the_jobs_only_stops_new_ones(rig):
    held = await rig.allocate(job("a"))
    assert not (await rig.call(pb.TakeOfflineRequest(node="n", keep_jobs=True))).draining_allocation_ids
    await rig.pass_time(60)
    assert await rig.get(held) == held
    with pytest.raises(RefusedError, match="is offline"):
        await rig.allocate(job("b"))


async def test_draining_one_card_leaves_its_neighbours_job_alone(rig):
    await rig.allocate(job("a"))
    neighbour = await rig.allocate(job("b"))
    await rig.call(pb.TakeOfflineRequest(device_uuid="n-0", drain=True))
    assert await rig.get(neighbour) == neighbour


async def test_bringing_a_card_online_neither_heals_nor_frees_it(rig):
    held = await rig.allocate(job("a"))
    await rig.call(pb.TakeOfflineRequest(device_uuid="n-0", drain=True))
    rig.publish(with_hot_card())
    await rig.call(pb.BringOnlineRequest(device_uuid="n-0"))
    stats = await rig.stats()
    assert (stats.offline_devices, stats.unhealthy_devices, stats.allocated_devices) == (0, 1, 1)
    await rig.release(held)
    assert (await rig.stats()).available_devices == 1


async def test_a_misspelt_target_is_an_error(rig):
    rig.publish(node("rack1-node1"))
    for request in (pb.TakeOfflineRequest, pb.BringOnlineRequest):
        with pytest.raises(NotFoundError, match="did you mean rack1-node1"):
            await rig.call(request(node="rack1-nod1"))
        with pytest.raises(InvalidArgumentError):
            await rig.call(request())


async def test_the_holder_of_a_failing_card_is_told_and_kept(rig):
    held = await rig.allocate(job("a"))
    seen = []
    for host in (with_hot_card(), node("n", state=inventory_pb2.NODE_STATE_SILENT), node("n", 0), node("n")):
        rig.publish(host)
        await rig.pass_time(0.5)
        seen.append(list((await rig.get(held)).alerts))
    assert seen == [
        ["n-0 is unhealthy (97 °C)"],
        ["node n has stopped sending heartbeats"],
        ["n-0 is missing from node n"],
        [],
    ]
    assert (await rig.get(held)).state == states.ALLOCATION_STATE_ACTIVE


async def test_stats_count_each_fact_on_its_own(rig):
    rig.publish(
        with_hot_card(), node("quiet", state=inventory_pb2.NODE_STATE_SILENT), node("z", 4, labels={"rack": "r"})
    )
    rig.publish(node("gone", state=inventory_pb2.NODE_STATE_RETIRED))
    await rig.allocate(job("whole", uuids="z-0"))
    await rig.allocate(job("part", uuids="z-1", compute_milli=250))
    await rig.call(pb.TakeOfflineRequest(device_uuid="z-2"))
    stats = await rig.stats()
    stats.ClearField("basis")
    assert stats == scheduler_pb2.GetStatsResponse(
        nodes=3,
        total_devices=8,
        available_devices=2,
        allocated_devices=2,
        unhealthy_devices=1,
        offline_devices=1,
        silent_devices=2,
        total_memory_mib=640_000,
        free_memory_mib=220_000,
        allocated_gpu_milli=1250,
        allocations=2,
    )
    assert (await rig.call(scheduler_pb2.GetStatsRequest(selector="rack=r"))).total_devices == 4


async def test_a_node_whose_rdma_port_is_down_takes_only_jobs_of_one_node(rig):
    rig.publish(node("a"), node("n"))
    held = await rig.allocate(job("running", nodes=2))
    rig.publish(node("n", rdma_fault="RDMA port mlx5_0:1 is down"))
    await rig.pass_time(0.5)
    assert (await rig.get(held)).alerts == ["on node n, RDMA port mlx5_0:1 is down"]
    with pytest.raises(RefusedError, match="mlx5_0:1 is down"):
        await rig.allocate(job("wide", nodes=2))
    await rig.allocate(job("narrow", uuids="n-1"))


async def test_a_node_is_told_what_is_offline_and_counts_as_offline_while_that_cannot_be_told(rig):
    def watch():
        return rig.scheduler.servicers[4][1].WatchAssignments(assignment_pb2.WatchAssignmentsRequest(nodes=["n"]))

    async def told():
        (assignment,) = (await anext(stream)).assignments
        return assignment.offline, assignment.offline_device_uuids

    stream = watch()
    assert await told() == (False, [])
    await rig.call(pb.TakeOfflineRequest(node="n"))
    assert await told() == (True, [])
    await rig.call(pb.BringOnlineRequest(node="n"))
    await rig.call(pb.TakeOfflineRequest(device_uuid="n-1"))
    assert await told() == (False, ["n-1"])
    await stream.aclose()
    await rig.restart(with_views=False)
    stream = watch()
    assert await told() == (True, [])
    rig.publish(node("n"))
    assert await told() == (False, ["n-1"])
    await stream.aclose()


async def test_a_repair_drains_its_card_once_it_is_permitted_and_its_node_for_a_reboot(rig):
    async def evicted(**fields):
        rig.publish(node("n", repair={"id": "r", "state": "REPAIR_STATE_WAITING", "device_uuids": ["n-0"], **fields}))
        await rig.pass_time(0.5)
        return [(await rig.get(each)).state == states.ALLOCATION_STATE_EVICTING for each in held]

    held = [await rig.allocate(job(uuid, uuids=uuid)) for uuid in ("n-0", "n-1")]
    assert await evicted(method="REPAIR_METHOD_REBOOT") == [False, False]
    assert await evicted(method="REPAIR_METHOD_RESET", permit_time={"seconds": 1}) == [True, False]
    assert await evicted(method="REPAIR_METHOD_REBOOT", permit_time={"seconds": 1}) == [True, True]
