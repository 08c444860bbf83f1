"""Real processes on the cards: jobs that are prepared and reset, foreign processes, and adopted work."""

import os
import shlex
import signal

import pynvml
import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED
from rackwise.v1.device_pb2 import HEALTH_UNKNOWN
from rackwise.v1.node_pb2 import GetAssignmentRequest
from tests.processes import eventually

pytestmark = pytest.mark.slow


def released(host, allocation):
    return host.allocation_once(allocation, lambda now: now.state == ALLOCATION_STATE_RELEASED)


def test_foreign_process(host, workloads):
    foreign_process = workloads.start()
    host.double.update(0, processes=[(foreign_process.pid, 40 << 10)])
    host.refused_for("did not grant use 40960 MiB", host.job("a", 0, memory_mib=60 << 10))
    host.refused_for("FOREIGN_USE", host.job("a", 0))
    assert host.hold("a", memory_mib=60 << 10).shards[0].devices[0].uuid == host.uuids[1]
    assert host.hold("b", memory_mib=30 << 10).shards[0].devices[0].uuid == host.uuids[0]
    assert foreign_process.poll() is None


def test_a_prepared_card_is_free_only_once_its_process_is_killed_and_gone(host, workloads):
    held = host.hold("a", 0)
    exports = host.run("prepare", "a").stdout.splitlines()
    environment = dict(shlex.split(line)[1].split("=", 1) for line in exports)
    assert environment["CUDA_VISIBLE_DEVICES"] == host.uuids[0]
    assert host.client.get_allocation(held).shards[0].state == SHARD_STATE_CLAIMED
    process = workloads.start(environment)
    host.double.update(0, processes=[(process.pid, 5000)])
    host.two_more_samples(0)
    assert not host.device(0).HasField("foreign_use")

    assert host.client.release(held).state == ALLOCATION_STATE_RELEASING
    assert process.wait(30) == -signal.SIGKILL
    host.two_more_samples(0)
    assert host.client.get_allocation(held).state == ALLOCATION_STATE_RELEASING
    host.refused_for("GPUS_IN_USE", host.job("b", 0))
    host.double.update(0, processes=[])
    released(host, held)
    assert host.still_holds(host.hold("b", 0))


def test_resetting_a_share_kills_only_that_allocations_process(host, workloads):
    ending, staying = host.hold("a", 0, memory_mib=1000), host.hold("b", 0, memory_mib=1000)
    doomed, neighbour = (workloads.start(host.client.prepare_shard(each).environment) for each in (ending, staying))
    others = [neighbour, workloads.start()]
    host.double.update(0, processes=[(process.pid, 500) for process in (doomed, *others)])
    host.client.release(ending)
    assert doomed.wait(30) == -signal.SIGKILL
    host.double.update(0, processes=[(process.pid, 500) for process in others])
    released(host, ending)
    assert [process.poll() for process in others] == [None, None]
    assert host.still_holds(staying)


def test_an_evicted_job_is_killed_at_its_deadline(host, workloads):
    held = host.hold("a", 0)
    process = workloads.start(host.client.prepare_shard(held).environment)
    host.double.update(0, processes=[(process.pid, 500)])
    host.client.evict(held, grace=0.1)
    assert process.wait(30) == -signal.SIGKILL


def test_a_foreign_process_blocks_the_reset_of_a_whole_card(host, workloads):
    held, foreign_process = host.hold("a", 0), workloads.start()
    host.client.prepare_shard(held)
    host.double.update(0, processes=[(foreign_process.pid, 500)])
    host.client.release(held)
    blocked = host.allocation_once(held, lambda now: now.shards[0].reset_error)
    assert f"process {foreign_process.pid}, which Rackwise did not grant" in blocked.shards[0].reset_error
    assert (blocked.state, foreign_process.poll()) == (ALLOCATION_STATE_RELEASING, None)
    host.double.update(0, processes=[])
    released(host, held)


def test_an_ended_allocation_cannot_be_prepared(host):
    held = host.hold("a", 0)
    assert host.client.release(held).state == ALLOCATION_STATE_RELEASED
    result = host.run("prepare", held.id)
    assert (result.returncode, result.stdout) == (1, "")
    assert "not active" in result.stderr


@pytest.mark.parametrize("by", ["uuid", "pid", "parent"])
def test_adopted_work_is_booked_and_never_touched(host, workloads, by):
    process = workloads.start()
    host.double.update(1, processes=[(process.pid, 30_000)])
    eventually(lambda: host.device(1).HasField("foreign_use"))
    flag = {"uuid": f"--uuid={host.uuids[1]}", "pid": f"--pid={process.pid}", "parent": f"--pid={os.getpid()}"}[by]
    adopted = host.client.get_allocation(host.run_json("adopt", "old", "--tenant", "acme", flag)["allocation"]["id"])
    assert (adopted.adopted, adopted.job.tenant) == (True, "acme")
    assert [grant.uuid for grant in adopted.shards[0].devices] == [host.uuids[1]]
    eventually(lambda: not host.device(1).HasField("foreign_use"))
    host.refused_for("GPUS_IN_USE", host.job("b", 1))
    with pytest.raises(FailedPreconditionError, match="adopted"):
        host.client.prepare_shard(adopted)
    assert host.client.release(adopted).state == ALLOCATION_STATE_RELEASED
    host.refused_for("FOREIGN_USE", host.job("b", 1))
    assert process.poll() is None


def test_a_process_without_gpus_cannot_be_adopted(host, workloads):
    result = host.run("adopt", "old", "--tenant", "acme", "--pid", workloads.start().pid)
    assert result.returncode == 1
    assert "nor any child of it uses a GPU" in result.stderr
    assert not list(host.client.list_allocations())


@pytest.mark.parametrize("adopted", [True, False])
def test_work_that_outlives_its_allocation_is_foreign_from_the_release_on(host, workloads, adopted):
    held = None if adopted else host.hold("old", 0)
    eventually(lambda: adopted or host.client.call(GetAssignmentRequest()).assignment.shards)
    host.double.update(0, processes=[(workloads.start().pid, 70_000)])
    host.two_more_samples(0)
    held = held or host.client.adopt(host.job("old", 0))
    revision = eventually(lambda: (device := host.device(0)).unmarked_use and device.revision)
    eventually(lambda: host.client.get_stats().basis.inventory_revision >= revision)
    assert not host.client.get_allocation(held).alerts
    host.client.release(held)
    assert "FOREIGN_USE" in host.refusal(host.job("new", 0))
    eventually(lambda: not host.refusal(host.job("new", 0, memory_mib=1000)))


def test_a_holder_is_told_of_a_foreign_process_that_was_there_first_and_of_its_end(host, workloads):
    host.double.update(0, processes=[(workloads.start().pid, 40_000)])
    host.refused_for("FOREIGN_USE", host.job("a", 0))
    held = host.hold("a", 0, memory_mib=40_000)
    assert "did not grant" in host.allocation_once(held, lambda now: now.alerts).alerts[0]
    host.two_more_samples(0)
    assert "FOREIGN_USE" in host.refusal(host.job("b", 0, memory_mib=40_000))
    host.double.update(0, processes=[])
    host.allocation_once(held, lambda now: not now.alerts)


def test_a_failed_process_listing_is_not_an_idle_card(host):
    host.double.update(0, errors={"nvmlDeviceGetComputeRunningProcesses_v3": pynvml.NVML_ERROR_UNKNOWN})
    assert "RunningProcesses" in host.device_once(0, HEALTH_UNKNOWN).health_reason


def test_memory_that_no_listed_process_uses_is_foreign(host):
    host.double.update(0, used_mib=70_000)
    host.double.update(1, used_mib=1200)
    host.refused_for("FOREIGN_USE", host.job("a", 0))
    host.two_more_samples(1)
    assert not host.refusal(host.job("a", 1))
