"""Whatever jobs do with a card, a tenant that prepares it while it is idle finds no other's data there."""

import random
from dataclasses import replace

import pytest

from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS
from rackwise_node.backends.facts import GpuProcess
from tests.node.fake_node import GOOD, FakeBackend, FakeNode, unprepared


class Memory(FakeBackend):
    resets_by_scrubbing = True

    def __init__(self):
        super().__init__()
        self.tenants, self.scrubs = set(), 0

    def reset(self, _allocation_id, uuid):
        assert not self.sample(uuid).processes
        self.tenants, self.scrubs = set(), self.scrubs + 1


async def start(folder, backend):
    node = await FakeNode(folder, backend=backend, simulated=False).start()
    node.agent.assign(node.agent.holdings.assignment, after_break=True)
    node.follow_claims()
    return node


def book(node, name, tenant, mode):
    assigned = node.scheduler.claimable[name] = unprepared(name, "GPU-a", mode=mode)
    assigned.tenant = tenant
    node.assign(*node.agent.holdings.assignment.shards, assigned)


@pytest.mark.parametrize("seed", range(5))
async def test_random_jobs_forced_releases_and_restarts(tmp_path, seed):
    chance, memory = random.Random(seed), Memory()
    node = await start(tmp_path, memory)
    for number in range(25):
        tenant = chance.choice("ab")
        book(node, f"j{number}", tenant, chance.choice([SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS]))
        if chance.random() < 0.6:
            await node.prepare(f"j{number}")
            assert memory.tenants <= {tenant}
        memory.tenants.add(tenant)
        node.assign()
        if chance.random() < 0.2:
            node = await start(tmp_path, memory)


async def test_one_tenants_shares_cost_no_scrub_and_none_runs_beside_a_process(tmp_path, workloads):
    node = await start(tmp_path, memory := Memory())
    for name in ("first", "second"):
        book(node, name, "a", SHARING_MODE_MPS)
        await node.prepare(name)
    process = workloads.start({"RACKWISE_ALLOCATION_ID": "first"})
    memory.samples["GPU-a"] = replace(GOOD, processes=(GpuProcess(process.pid, 100),))
    book(node, "third", "b", SHARING_MODE_MPS)
    await node.prepare("third")
    assert memory.scrubs == 0
