"""Resets of whole devices, on a scripted backend."""

import asyncio
import os
from dataclasses import replace

import pytest

from rackwise import NotFoundError, PermissionDeniedError
from rackwise.runtime.access.callers import ADMIN, current_caller
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import SHARING_MODE_MPS, Job
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError, UnreachableError
from rackwise_node.runner import killing
from rackwise_node.runner.journal import Kind
from tests.node.fake_node import GOOD, FakeBackend, FakeNode, shard, unprepared
from tests.node.runner.test_reconciler import releasing, report_on


class Scrubbing(FakeBackend):
    def __init__(self):
        super().__init__()
        self.resets, self.reset_error = [], None

    def reset(self, allocation_id, uuid):
        self.resets.append((allocation_id, self._answer(self.reset_error or uuid)))


@pytest.fixture
async def node(tmp_path):
    started = await FakeNode(tmp_path, backend=Scrubbing()).start()
    started.follow_claims()
    return started


async def prepare(node, allocation_id, **share):
    node.scheduler.claimable[allocation_id] = unprepared(allocation_id, "GPU-a", **share)
    await node.prepare(allocation_id)


async def test_a_whole_card_is_reset_once_and_a_share_never(node):
    shards = releasing("a", "GPU-a", "GPU-z"), releasing("b", "GPU-b", mode=SHARING_MODE_MPS)
    for _ in range(2):
        await report_on(node, *shards)
    assert node.backend.resets == [("a", "GPU-a")]


@pytest.mark.parametrize("share", [{}, {"mode": SHARING_MODE_MPS}], ids=["whole", "share"])
async def test_a_card_that_was_freed_by_force_is_reset_before_its_next_job(node, share):
    await prepare(node, "a")
    await prepare(node, "a")
    node.assign()
    assert not node.backend.resets
    await prepare(node, "b", **share)
    assert node.backend.resets == [("a", "GPU-a")]


async def test_a_failed_reset_frees_the_shard_only_after_the_quarantine_is_news(node):
    node.backend.reset_error = BackendError("it broke")
    for _ in range(2):
        assert "it broke" in (await report_on(node, releasing("a", "GPU-a")))["a"]
    assert node.device().health_reason == "its reset failed: it broke"
    node.clock.advance(2)
    assert await report_on(node, releasing("a", "GPU-a")) == {"a": ""}


async def test_a_plugin_that_is_restarting_keeps_the_shard_booked_and_quarantines_nothing(node):
    node.backend.reset_error = UnreachableError("it is not running")
    assert "not running" in (await report_on(node, releasing("a", "GPU-a")))["a"]
    assert not node.device().fault_id


async def test_a_process_that_outlives_its_kill_for_long_quarantines_the_card(node, workloads, monkeypatch):
    monkeypatch.setattr(killing, "_TRY_SECONDS", 0)
    process = workloads.start({"RACKWISE_ALLOCATION_ID": "a"})
    node.backend.samples["GPU-a"] = replace(GOOD, processes=(GpuProcess(process.pid, 100),))
    await report_on(node, releasing("a", "GPU-a"))
    assert not node.device().fault_id
    node.clock.advance(120)
    assert "has not gone" in (await report_on(node, releasing("a", "GPU-a")))["a"]
    assert node.device().fault_id


async def test_a_reset_that_hangs_holds_up_no_other(tmp_path):
    node = await FakeNode(tmp_path, backend=Scrubbing(), timeout_seconds=60).start()
    async with node.backend.hanging():
        assert await report_on(node, releasing("a", "GPU-a"), releasing("b")) == {"b": ""}


async def test_only_a_job_that_rackwise_launched_loses_its_processes_apart_from_the_card(node, workloads):
    names = [f"{name}-{os.getpid()}" for name in ("launched", "prepared")]
    launched, prepared = (workloads.start({"RACKWISE_ALLOCATION_ID": name}) for name in names)
    node.follow_claims()
    node.scheduler.claimable[names[0]] = shard(names[0])
    await node.prepare(names[0], Kind.LOCAL)
    await report_on(node, releasing(names[0]))
    await report_on(node, releasing(names[1]))
    assert (await asyncio.to_thread(launched.wait), prepared.poll()) == (-9, None)


@pytest.mark.parametrize(
    ("caller", "error"),
    [({"tenant": "other"}, NotFoundError), ({"tenant": "acme", "user": "bo"}, PermissionDeniedError)],
)
async def test_only_its_owner_prepares_a_shard(node, caller, error):
    async def allocation(_id, _node=""):
        return Allocation(job=Job(tenant="acme", user="al"))

    node.scheduler.allocation, node.scheduler.claimable["a"] = allocation, shard("a", "GPU-a")
    current_caller.set(replace(ADMIN, **caller))
    with pytest.raises(error):
        await node.prepare("a")
    assert not node.scheduler.claims


async def test_a_card_that_uses_the_hosts_memory_is_not_scrubbed(node):
    node.backend.resets_by_scrubbing, card = True, node.monitor.cards["GPU-a"]
    card.facts = replace(card.facts, memory_mib=None)
    assert await report_on(node, releasing("a", "GPU-a", "GPU-b")) == {"a": ""}
    assert node.backend.resets == [("a", "GPU-b")]
