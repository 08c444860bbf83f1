"""What the scheduler keeps by a node's name follows the host, whatever fails in between."""

import pytest

from rackwise import RefusedError, job
from rackwise.v1.maintenance_pb2 import ListOfflineMarksRequest, TakeOfflineRequest
from rackwise.v1.mig_pb2 import MigLayout
from tests.scheduler.rig import node


def rename(rig):
    renamed = node("n", former_names=["n"])
    renamed.name = "m"
    rig.publish(renamed)
    rig.publish(node("n"), removed=True)


async def marked(rig):
    return [mark.node for mark in (await rig.call(ListOfflineMarksRequest())).marks]


async def test_a_rename_whose_commit_fails_gives_the_offline_host_no_work_before_it_is_done_again(rig):
    await rig.call(TakeOfflineRequest(node="n"))
    rig.break_disk()
    rename(rig)
    while not rig.journal.rollbacks:
        await rig.journal.wait_past(rig.journal.revision, 0.01)
    rig.mend_disk()
    with pytest.raises(RefusedError):
        await rig.allocate(job("early"))
    await rig.call(TakeOfflineRequest(device_uuid="n-0"))  # The first commit that works again.
    await rig.pass_time(0.5)
    assert await marked(rig) == ["", "m"]


async def test_a_rename_that_the_scheduler_was_away_for_is_followed_at_its_start(rig):
    held = await rig.allocate(job("train"))
    layouts = rig.scheduler.store.layouts
    rig.journal.put(layouts, MigLayout(device_uuid="n-1", node="n", profile="1g.10gb"), "layout.set")
    await rig.restart(with_views=False)
    rename(rig)
    await rig.pass_time(0.5)
    assert (await rig.get(held)).shards[0].node == "m"
    assert rig.scheduler.state.sharing.layouts.committed["n-1"].node == "m"


async def test_a_job_that_waits_for_a_host_by_name_starts_on_it_under_the_new_name(rig):
    running = await rig.allocate(job("running", gpus=2))
    waiting = await rig.allocate(job("waits"), queue=True, allowed_nodes=["n"])
    rename(rig)
    await rig.release(running)
    await rig.pass_time(0.5)
    assert [shard.node for shard in (await rig.get(waiting)).shards] == ["m"]
