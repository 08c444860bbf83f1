import asyncio
import os
from dataclasses import replace

import pytest

from rackwise import FailedPreconditionError, UnavailableError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING, ALLOCATION_STATE_RELEASING
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.runner import killing
from tests.node.fake_node import GOOD, FakeNode, shard, unprepared

WITH_FOREIGN_PROCESS = replace(GOOD, processes=(GpuProcess(os.getpid(), 100),))


@pytest.fixture
async def node(tmp_path):
    return await FakeNode(tmp_path).start()


def releasing(allocation_id, *uuids, **share):
    return shard(allocation_id, *uuids, state=ALLOCATION_STATE_RELEASING, **share)


async def prepare(node, allocation_id):
    return await node.prepare(allocation_id)


async def report_on(node, *shards):
    node.assign(*shards, generation=7)
    running = asyncio.create_task(node.agent.reconciler.run())
    generation, errors = await node.scheduler.reports.get()
    running.cancel()
    assert generation == 7
    return errors


async def test_crossed_wires_shards_prepared_at_once_each_get_their_own_limits(node):
    node.follow_claims()
    node.scheduler.claimable = {
        "a": shard("a", "GPU-a", mode=SHARING_MODE_MPS, compute_milli=125, memory_mib=1000),
        "b": shard("b", "GPU-a", mode=SHARING_MODE_MPS, compute_milli=500, memory_mib=4000),
    }
    of_b, of_a = await asyncio.gather(prepare(node, "b"), prepare(node, "a"))
    assert of_a == {
        "RACKWISE_ALLOCATION_ID": "a",
        "RACKWISE_DEVICES": "GPU-a",
        "SPT_NOENV": "1",
        "CUDA_VISIBLE_DEVICES": "GPU-a",
        "CUDA_MPS_PIPE_DIRECTORY": of_b["CUDA_MPS_PIPE_DIRECTORY"],
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "12.5",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=1000M",
    }
    assert of_b["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=4000M"


async def test_a_job_without_gpus_sees_no_card(node):
    node.scheduler.claimable["a"] = shard("a")
    assert (await prepare(node, "a"))["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize(
    ("answer", "words"), [(FailedPreconditionError("not active"), "not active"), (shard("a", "GPU-z"), "is missing")]
)
async def test_a_refused_claim_or_a_missing_card_gives_no_environment(node, answer, words):
    node.scheduler.claimable["a"] = answer
    with pytest.raises(FailedPreconditionError, match=words):
        await prepare(node, "a")


async def test_an_observing_node_claims_and_resets_nothing(tmp_path):
    node = await FakeNode(tmp_path, observe_only=True).start()
    calls = node.backend.calls
    with pytest.raises(FailedPreconditionError, match="observe-only"):
        await prepare(node, "a")
    assert "observe-only" in (await report_on(node, releasing("a", "GPU-a")))["a"]
    assert (node.scheduler.claims, node.backend.calls) == ([], calls)


async def test_only_releasing_shards_are_reset(node):
    others = shard("b", "GPU-b"), shard("c", state=ALLOCATION_STATE_EVICTING)
    assert await report_on(node, releasing("a", "GPU-a"), *others) == {"a": ""}


@pytest.mark.parametrize(
    ("answer", "words"),
    [(BackendError("it broke"), "it broke"), (WITH_FOREIGN_PROCESS, "which Rackwise did not grant")],
)
async def test_one_failed_reset_does_not_hold_up_another(node, answer, words):
    node.backend.samples["GPU-a"] = answer
    errors = await report_on(node, releasing("a", "GPU-a"), releasing("b", "GPU-b"))
    assert words in errors["a"]
    assert errors["b"] == ""


async def test_a_missing_card_is_never_reported_as_reset(node):
    assert await report_on(node, releasing("a", "GPU-a", "GPU-z")) == {"a": "GPU-z cannot be reset: it is missing"}


async def test_a_share_is_reset_beside_other_processes(node):
    node.backend.samples["GPU-a"] = WITH_FOREIGN_PROCESS
    assert await report_on(node, releasing("a", "GPU-a", mode=SHARING_MODE_MPS)) == {"a": ""}


async def test_a_backend_that_lists_no_processes_has_nothing_to_wait_for(node):
    node.backend.samples["GPU-a"] = UnsupportedError("no list")
    assert await report_on(node, releasing("a", "GPU-a")) == {"a": ""}


async def test_a_killed_process_that_the_driver_still_lists_keeps_its_share_booked(node, workloads, monkeypatch):
    monkeypatch.setattr(killing, "_TRY_SECONDS", 0)
    process = workloads.start({"RACKWISE_ALLOCATION_ID": "a"})
    node.backend.samples["GPU-a"] = replace(GOOD, processes=(GpuProcess(process.pid, 100),))
    share = releasing("a", "GPU-a", mode=SHARING_MODE_MPS)
    assert "was killed, and has not gone" in (await report_on(node, share))["a"]
    process.wait()
    assert "was killed, and has not gone" in (await report_on(node, share))["a"]
    node.backend.samples["GPU-a"] = GOOD
    assert await report_on(node, share) == {"a": ""}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (WITH_FOREIGN_PROCESS, f"in use by process {os.getpid()}"),
        (replace(GOOD, memory_used_mib=70_000), "does not list, with 70000 MiB"),
        (replace(GOOD, xids=(48,)), "is quarantined: the driver raised XID 48"),
        (BackendError("it broke"), "may be in use"),
    ],
    ids=["foreign_process", "unlisted memory", "xid", "unreadable"],
)
async def test_prepare_looks_at_a_whole_card_afresh_and_claims_nothing_unfit(node, answer, words):
    node.scheduler.claimable["a"] = unprepared("a", "GPU-a")
    node.assign(node.scheduler.claimable["a"])
    node.backend.samples["GPU-a"] = answer
    with pytest.raises(FailedPreconditionError, match=words):
        await prepare(node, "a")
    assert not node.scheduler.claims


async def test_a_share_is_prepared_beside_a_foreign_process_but_not_on_a_quarantined_card(node):
    node.follow_claims()
    node.scheduler.claimable["a"] = unprepared("a", "GPU-a", mode=SHARING_MODE_MPS)
    await node.read(WITH_FOREIGN_PROCESS)
    assert await prepare(node, "a")
    await node.read(replace(GOOD, xids=(48,)))
    with pytest.raises(FailedPreconditionError, match="is quarantined"):
        await prepare(node, "a")


async def test_a_running_job_can_be_prepared_again(node, workloads):
    node.scheduler.claimable["a"] = shard("a", "GPU-a")
    first = await prepare(node, "a")
    await node.read(replace(GOOD, processes=(GpuProcess(workloads.start(first).pid, 100),)))
    assert await prepare(node, "a") == first


async def test_without_the_setting_a_cap_is_neither_prepared_nor_confirmed(node):
    capped = node.scheduler.claimable["a"] = shard("a", "GPU-a", power_cap_watts=300)
    with pytest.raises(FailedPreconditionError, match="allow_power_capping is off"):
        await prepare(node, "a")
    capped.shard.caps_pending = True
    assert await report_on(node, capped, releasing("b", "GPU-b")) == {"b": ""}
    assert not node.scheduler.capped


async def test_a_refused_node_resets_nothing_until_it_is_accepted(tmp_path):
    node = await FakeNode(tmp_path, accepted=False).start()
    node.agent.acceptance.refused("the name is taken", name_taken=True)
    report = asyncio.create_task(report_on(node, releasing("a")))
    for _ in range(20):
        await asyncio.sleep(0)
    assert not report.done()
    node.agent.acceptance.accepted()
    assert await report == {"a": ""}


def test_an_acceptance_outlasts_a_restart_and_a_retirement_but_not_the_loss_of_the_name(tmp_path):
    def restarted(host_id="h1"):
        acceptance = FakeNode(tmp_path, accepted=False, simulated=False, host_id=host_id).agent.acceptance
        assert not acceptance.owns_name
        acceptance.unanswered()
        return acceptance

    acceptance = restarted()
    with pytest.raises(UnavailableError, match="not yet accepted"):
        acceptance.require()
    acceptance.accepted()
    assert (restarted().owns_name, restarted("another").owns_name) == (True, False)
    acceptance.refused("it is retired", name_taken=False)
    assert restarted().owns_name
    acceptance.refused("the name is taken", name_taken=True)
    assert (acceptance.owns_name, restarted().owns_name) == (False, False)
