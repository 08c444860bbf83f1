import os
from dataclasses import replace

import pytest

from rackwise.runtime.startup import StartupError
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNKNOWN
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError, DeviceLostError, Outcome, Probe, UnsupportedError
from tests.node.fake_node import GOOD, FakeNode, found, shard, unprepared

FAILED = Probe("nvidia", Outcome.FAILED, detail="the driver is gone")


@pytest.fixture
async def node(tmp_path):
    return await FakeNode(tmp_path).start()


async def test_changing_readings_are_published_but_cause_no_report(node):
    await node.read(replace(GOOD, power_watts=650))
    node.clock.advance(2)
    await node.monitor.detect()
    assert [(each.power_watts, each.age_ms) for each in node.monitor.readings()] == [(650, 2000), (70, 2000)]
    assert node.changes == []


async def test_a_power_limit_set_by_someone_else_is_reported(node):
    assert (await node.read(replace(GOOD, power_limit_watts=400))).power_limit_watts == 400
    assert node.changes == ["n1"]


async def test_an_impossible_figure_is_left_out(node):
    await node.read(replace(GOOD, power_watts=2**32 - 1))
    assert not node.monitor.readings()[0].HasField("power_watts")


@pytest.mark.parametrize("error", [BackendError("it broke"), ValueError("it broke")])
async def test_a_failed_reading_is_unknown_health_and_no_reading(node, error):
    device = await node.read(error, times=3)
    assert device.health == HEALTH_UNKNOWN
    assert "it broke" in device.health_reason
    assert [each.device_uuid for each in node.monitor.readings()] == ["GPU-b"]
    assert node.changes == ["n1"]


async def test_a_card_that_the_driver_loses_is_quarantined(node):
    await node.read(DeviceLostError("it fell off the bus"))
    assert (await node.read(GOOD, times=5)).health == HEALTH_QUARANTINED


async def test_a_hung_call_is_unknown_health_and_is_not_made_again(node):
    calls = node.backend.calls
    async with node.backend.hanging():
        device = await node.read(GOOD, times=3)
    assert device.health == HEALTH_UNKNOWN
    assert "no answer" in device.health_reason
    assert node.backend.calls == calls + 1
    assert (await node.read(GOOD, times=3)).health == HEALTH_HEALTHY


async def test_an_xid_in_a_sample_that_came_too_late_still_quarantines(node):
    node.backend.sample = lambda _uuid: node.backend._answer(replace(GOOD, xids=(119,)))
    async with node.backend.hanging():
        await node.read(GOOD)
    del node.backend.sample
    assert (await node.read(GOOD)).health_reason == "the driver raised XID 119"


@pytest.mark.parametrize("answer", [FAILED, RuntimeError("the driver is gone"), None])
async def test_a_failed_probe_does_not_remove_cards(node, answer):
    node.backend.probed = answer
    await node.monitor.detect()
    report = node.agent.report()
    assert [device.uuid for device in report.devices] == ["GPU-a", "GPU-b"]
    assert report.detection_notes[0].startswith("nvidia: the probe failed")


async def test_a_card_without_readings_is_as_healthy_as_its_probe(node):
    device = await node.read(UnsupportedError("no readings"))
    assert device.health == HEALTH_HEALTHY
    assert "takes no readings" in device.health_reason
    node.backend.probed = FAILED
    await node.monitor.detect()
    assert node.device().health == HEALTH_UNKNOWN


async def test_cards_come_and_go_and_a_new_one_is_unknown_until_read(node):
    node.backend.probed = found("GPU-b", "GPU-c")
    await node.monitor.detect()
    reported = {device.uuid: device.health for device in node.agent.report().devices}
    assert reported == {"GPU-b": HEALTH_HEALTHY, "GPU-c": HEALTH_UNKNOWN}
    assert node.changes


async def test_a_quarantine_outlasts_a_restart_and_so_does_its_clearing(node, tmp_path):
    fault_id = (await node.read(replace(GOOD, xids=(79,)))).fault_id
    restarted = await FakeNode(tmp_path).start()
    assert (restarted.device().health, restarted.device().fault_id) == (HEALTH_QUARANTINED, fault_id)
    restarted.monitor.clear_fault("GPU-a", fault_id)
    assert (await FakeNode(tmp_path).start()).device().health == HEALTH_HEALTHY


async def test_a_card_cleared_while_it_is_out_comes_back_healthy(node, tmp_path):
    fault_id = (await node.read(replace(GOOD, xids=(79,)))).fault_id
    node.backend.probed = found("GPU-b")
    await node.monitor.detect()
    node.monitor.clear_fault("GPU-a", fault_id)
    assert (await FakeNode(tmp_path).start()).device().health == HEALTH_HEALTHY


async def test_a_quarantine_that_cannot_be_saved_holds_and_is_saved_later(node, tmp_path):
    (tmp_path / "faults.partial").mkdir()
    assert (await node.read(replace(GOOD, xids=(79,)))).health == HEALTH_QUARANTINED
    (tmp_path / "faults.partial").rmdir()
    await node.read(GOOD)
    assert (await FakeNode(tmp_path).start()).device().health == HEALTH_QUARANTINED


def test_a_damaged_fault_file_stops_the_start(tmp_path):
    (tmp_path / "faults.json").write_text('{"GPU-a": ')
    with pytest.raises(StartupError, match=r"faults\.json: it is damaged"):
        FakeNode(tmp_path)


async def test_foreign_use_follows_the_assignment_without_waiting_for_a_sample(node):
    node.assign(unprepared("a", "GPU-a"))
    device = await node.read(replace(GOOD, processes=(GpuProcess(os.getpid(), 1000),)))
    assert (device.HasField("foreign_use"), device.unmarked_use[0].allocation_id) == (False, "a")
    node.assign()
    assert (node.device().foreign_use.memory_mib, list(node.device().unmarked_use)) == (1024, [])


@pytest.mark.parametrize("first_holders", [[], [unprepared("a", "GPU-a")]], ids=["foreign_process", "left over"])
async def test_a_later_holder_never_excuses_a_process_even_after_a_restart(node, tmp_path, first_holders):
    busy = replace(GOOD, processes=(GpuProcess(os.getpid(), 1000),))
    node.assign(*first_holders)
    await node.read(busy)
    node.assign(unprepared("b", "GPU-a"))
    assert (await node.read(busy)).foreign_use.processes == 1
    restarted = FakeNode(tmp_path)
    restarted.backend.samples["GPU-a"] = busy
    (await restarted.start()).assign(unprepared("b", "GPU-a"))
    assert restarted.device().foreign_use.processes == 1


async def test_work_that_began_while_the_node_was_down_is_its_holders(node):
    await node.read(replace(GOOD, processes=(GpuProcess(os.getpid(), 1000),)))
    node.assign(unprepared("a", "GPU-a"))
    assert not node.device().HasField("foreign_use")


async def test_an_unmarked_jobs_growing_memory_reports_nothing_new(node):
    node.assign(unprepared("a", "GPU-a"))
    for memory_mib in (1000, 30_000, 70_000):
        await node.read(replace(GOOD, processes=(GpuProcess(os.getpid(), memory_mib),)))
    assert node.changes == ["n1"]


@pytest.mark.parametrize("processes", [(), None], ids=["none listed", "no list"])
async def test_unlisted_memory_is_its_holders_and_then_foreign(node, processes):
    node.assign(shard("a", "GPU-a"))
    assert not (await node.read(replace(GOOD, processes=processes, memory_used_mib=70_000))).HasField("foreign_use")
    node.assign(unprepared("b", "GPU-a"))
    assert node.device().foreign_use.memory_mib == 70_144
    assert not (await node.read(replace(GOOD, processes=processes, memory_used_mib=1200))).HasField("foreign_use")


@pytest.mark.parametrize("later", [{"xids": (48,)}, {"xids": (79,)}, {"uncorrected_ecc_errors": 1}])
async def test_a_fault_that_comes_while_a_clear_is_on_its_way_is_not_cleared(node, later):
    cleared = (await node.read(replace(GOOD, xids=(48,)))).fault_id
    await node.read(replace(GOOD, **later))
    node.monitor.clear_fault("GPU-a", cleared)
    assert node.device().health == HEALTH_QUARANTINED
    assert node.device().fault_id != cleared


async def test_a_reading_that_cannot_list_processes_does_not_excuse_a_foreign_process(node):
    await node.read(replace(GOOD, processes=(GpuProcess(os.getpid(), 1000),)))
    assert (await node.read(replace(GOOD, processes=None))).foreign_use.processes == 1
