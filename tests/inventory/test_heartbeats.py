from rackwise import InvalidArgumentError
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import Reading


def drawing(watts):
    return Reading(device_uuid="a", power_watts=watts)


async def test_a_node_is_silent_after_15_seconds_and_ready_at_its_next_beat(inventory):
    await inventory.register("n1", "a")
    await inventory.pass_time(10)
    assert await inventory.beat("n1", drawing(70))
    await inventory.pass_time(15)
    assert (await inventory.node("n1")).state == pb.NODE_STATE_READY
    await inventory.pass_time(1)
    assert (await inventory.node("n1")).state == pb.NODE_STATE_SILENT
    assert not (await inventory.call(pb.ListReadingsRequest())).nodes
    assert await inventory.beat("n1")
    assert await inventory.actions("n1") == ["node.registered", "node.silent", "node.ready"]


async def test_it_says_when_a_node_was_last_heard_from(inventory):
    await inventory.register("n1", "a")
    first = (await inventory.call(pb.GetNodeRequest(node="n1"))).heartbeat_time.seconds
    await inventory.pass_time(10)
    await inventory.beat("n1")
    await inventory.pass_time(20)
    listed = await inventory.call(pb.ListNodesRequest(with_heartbeats=True))
    assert listed.heartbeat_times["n1"].seconds == first + 10


async def test_a_frozen_inventory_does_not_blame_its_nodes(inventory):
    await inventory.register("n1")
    await inventory.pass_time(3600, step_seconds=3600)
    assert (await inventory.node("n1")).state == pb.NODE_STATE_READY


async def test_after_a_restart_a_node_must_report_again_and_has_the_full_time_to(inventory):
    await inventory.register("n1")
    await inventory.pass_time(14)
    await inventory.restart()
    assert not await inventory.beat("n1")
    await inventory.pass_time(15)
    assert (await inventory.node("n1")).state == pb.NODE_STATE_READY
    await inventory.pass_time(1)
    assert (await inventory.node("n1")).state == pb.NODE_STATE_SILENT


async def test_an_unknown_node_is_told_to_register(inventory):
    assert not await inventory.beat("n1", drawing(70))
    assert not (await inventory.call(pb.ListReadingsRequest())).nodes


async def test_the_newest_readings_are_listed_and_watched_but_never_stored(inventory):
    await inventory.register("n1", "a")
    for watts in (70, 650):
        await inventory.beat("n1", drawing(watts))
    (listed,) = (await inventory.call(pb.ListReadingsRequest())).nodes
    (watched,) = await inventory.read(pb.WatchReadingsRequest())
    assert (list(listed.readings), list(watched.nodes)) == ([drawing(650)], [listed])
    assert await inventory.actions("n1") == ["node.registered"]
    await inventory.restart()
    assert not (await inventory.call(pb.ListReadingsRequest())).nodes


async def test_a_watcher_is_told_when_a_silent_nodes_readings_are_dropped(inventory, monkeypatch):
    monkeypatch.setattr("rackwise_inventory.readings._BATCH_SECONDS", 0)
    await inventory.register("n1", "a")
    await inventory.beat("n1", drawing(70))
    stream = inventory.servicer.WatchReadings(pb.WatchReadingsRequest())
    assert (await anext(stream)).nodes[0].readings
    await inventory.pass_time(16)
    assert list((await anext(stream)).nodes) == [pb.NodeReadings(node="n1")]
    await stream.aclose()


async def test_one_bad_beat_refuses_the_whole_call(inventory):
    await inventory.register("n1", "a")
    await inventory.pass_time(16)
    good = pb.NodeBeat(node="n1", host_id="n1", readings=[drawing(70)])
    for rest, words in [
        ([pb.NodeBeat(readings=[drawing(-1)])], "power_watts is -1"),
        ([pb.NodeBeat(readings=[drawing(1)] * 65)], "the limit is 64"),
        ([good] * 1000, "the limit is 1000"),
    ]:
        await inventory.refused(pb.HeartbeatRequest(beats=[good, *rest]), InvalidArgumentError, words)
