"""What a node keeps when its assignment has lost a shard, on a scripted scheduler."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rackwise import FailedPreconditionError, UnavailableError
from rackwise.v1.assignment_pb2 import Assignment, ReportAssignmentResponse
from rackwise.v1.job_pb2 import SHARING_MODE_MIG, SHARING_MODE_MPS
from rackwise_node.backends.simulated import SimulatedBackend, SimulatedCards
from rackwise_node.runner import recovery
from rackwise_node.runner.hooks import claim
from tests.node.fake_node import FakeNode, shard, unprepared

JOB = f"lost-{os.getpid()}"
CARD = "SIM-n1-0"


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(recovery, "_CHECK_SECONDS", 0.01)


def tell(node, *shards, after_break=False):
    node.agent.assign(Assignment(node="n1", shards=shards), after_break=after_break)


@asynccontextmanager
async def reconnected(node, *shards, forgotten):
    async def report_holdings(_node, _holdings):
        return ReportAssignmentResponse(forgotten_allocation_ids=forgotten, ended_allocation_ids={JOB} - {*forgotten})

    node.scheduler.report_holdings = report_holdings
    tell(node, *shards, after_break=True)
    assert node.agent.holdings.is_running(JOB)
    tasks = [asyncio.create_task(each.run()) for each in (node.agent.recovery, node.agent.reconciler)]
    await until(node, node.agent.is_settled)
    yield
    for task in tasks:
        task.cancel()


async def until(node, condition):
    assert await node.agent.holdings.pulse.until(condition, 30)


async def test_a_shard_that_ended_while_the_node_was_away_is_let_go(tmp_path):
    tell(node := await FakeNode(tmp_path).start(), shard(JOB, "GPU-a"))
    async with reconnected(node, forgotten=[]):
        assert not node.agent.holdings.assignment.shards
        assert not node.device().HasField("foreign_use")


async def test_a_forgotten_share_outlasts_a_restart_and_counts_as_foreign_until_its_work_is_over(tmp_path, workloads):
    tell(await FakeNode(tmp_path).start(), shard(JOB, "GPU-a", mode=SHARING_MODE_MPS, memory_mib=2048))
    process = workloads.start({"RACKWISE_ALLOCATION_ID": JOB})
    node = await FakeNode(tmp_path).start()
    async with reconnected(node, forgotten=[JOB]):
        assert node.device().foreign_use.memory_mib == 2048
        node.scheduler.claimable["next"] = unprepared("next", "GPU-a")
        with pytest.raises(FailedPreconditionError, match="no record"):
            await node.prepare("next")
        while not node.agent.recovery._forgotten[JOB].processes:
            await asyncio.sleep(0.01)
        process.kill()
        await until(node, lambda: not node.agent.holdings.assignment.shards)
    assert not node.device().HasField("foreign_use")
    assert not list(tmp_path.glob("claimed/*.pb"))


async def test_a_forgotten_job_that_never_starts_gives_its_card_up_in_the_end(tmp_path):
    tell(node := await FakeNode(tmp_path).start(), unprepared(JOB, "GPU-a"))
    async with reconnected(node, forgotten=[JOB]):
        assert node.device().foreign_use.processes == 1
        node.clock.advance(recovery.UNSTARTED_SECONDS)
        await until(node, lambda: not node.device().HasField("foreign_use"))


async def test_the_reset_of_a_job_from_the_backup_waits_for_the_job_that_has_had_its_card_since(tmp_path):
    tell(node := await FakeNode(tmp_path).start(), shard(JOB, "GPU-a"))
    older = shard("older", "GPU-a", state="ALLOCATION_STATE_RELEASING")
    async with reconnected(node, older, forgotten=[JOB]):
        assert "no record" in (await node.scheduler.reports.get())[1]["older"]


async def preparing_after_a_break(state: Path, **share: object) -> tuple[FakeNode, asyncio.Task[object]]:
    """A job with an idle MIG instance left the assignment during a break, and the next job has claimed its card."""
    backend = SimulatedBackend("n1", SimulatedCards(1, "H100-80GB"))
    backend.set_mig_mode(CARD, True)
    backend.create_mig_instance(CARD, "3g.40gb", 0)
    node = await FakeNode(state, backend=backend).start()
    tell(node, unprepared(JOB, CARD, mode=SHARING_MODE_MIG, mig_profile="3g.40gb", mig_start=0))
    node.scheduler.claimable["next"] = unprepared("next", CARD, **share)
    preparing = asyncio.create_task(node.prepare("next"))
    while not node.scheduler.claims:
        await asyncio.sleep(0)
    return node, preparing


@pytest.mark.parametrize(
    "share",
    [{}, {"mode": SHARING_MODE_MPS}, {"mode": SHARING_MODE_MIG, "mig_profile": "7g.80gb"}],
    ids=["whole", "mps", "mig"],
)
async def test_a_job_that_ended_during_a_break_does_not_fail_the_next_on_its_card(
    tmp_path: Path, share: dict[str, object]
) -> None:
    node, preparing = await preparing_after_a_break(tmp_path, **share)
    async with reconnected(node, shard("next", CARD, **share), forgotten=[]):
        await preparing
    assert not node.scheduler.failures


async def test_the_next_job_is_refused_and_kept_if_the_earlier_one_was_only_forgotten(tmp_path: Path) -> None:
    node, preparing = await preparing_after_a_break(tmp_path)
    async with reconnected(node, shard("next", CARD), forgotten=[JOB]):
        with pytest.raises(FailedPreconditionError, match="no record"):
            await preparing
    assert not node.scheduler.failures


async def test_the_next_job_can_try_again_while_the_scheduler_has_not_answered(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(claim, "_ASSIGNMENT_SECONDS", 0.05)
    node, preparing = await preparing_after_a_break(tmp_path)
    tell(node, shard("next", CARD), after_break=True)
    with pytest.raises(UnavailableError, match="earlier job"):
        await preparing
    async with reconnected(node, shard("next", CARD), forgotten=[]):
        await node.prepare("next")
    assert not node.scheduler.failures
