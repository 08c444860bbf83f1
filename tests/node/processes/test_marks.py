"""Which real processes belong to an allocation, and so are killed at its reset."""

import signal
import sys
from dataclasses import replace

import psutil
import pytest

from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.processes.marks import Identity, identify, kill, marked
from tests.node.fake_node import GOOD, FakeNode, shard

IDLE = "import sys; print(flush=True); sys.stdin.read()"
DROPS_ITS_MARK = "import os; print(flush=True); input(); os.execve({0[0]!r}, {0!r}, {{}})"


def python(code, program=sys.executable):
    return program, "-S", "-c", code


def mark_of(pid):
    return identify([GpuProcess(pid)], {})[pid].mark


@pytest.mark.parametrize(("own", "mark"), [({}, "a"), ({ALLOCATION_VARIABLE: "b"}, "b")])
def test_a_descendant_has_its_ancestors_mark_unless_it_carries_another(workloads, own, mark):
    launcher = f"import subprocess; subprocess.run({python(IDLE)!r}, env={own!r})"
    (child,) = psutil.Process(workloads.start({ALLOCATION_VARIABLE: "a"}, python(launcher)).pid).children()
    assert mark_of(child.pid) == mark


async def test_a_process_that_loses_its_mark_is_still_killed_after_a_restart(tmp_path, workloads):
    process = workloads.start({ALLOCATION_VARIABLE: "a"}, python(DROPS_ITS_MARK.format(python(IDLE))))
    busy = replace(GOOD, processes=(GpuProcess(process.pid, 100),))
    await (await FakeNode(tmp_path).start()).read(busy)
    process.stdin.write(b"\n")
    process.stdin.flush()
    process.stdout.readline()
    assert mark_of(process.pid) == ""

    node = FakeNode(tmp_path)
    node.backend.samples["GPU-a"] = busy
    (await node.start()).assign(shard("a", "GPU-a"))
    assert not node.device().HasField("foreign_use")
    node.backend.processes = lambda _: busy.processes if process.poll() is None else ()
    await node.agent.runners.reset(shard("a", "GPU-a"))
    assert process.poll() == -signal.SIGKILL


async def test_an_empty_mark_names_no_process(tmp_path, workloads):
    foreign_process, node = workloads.start(), await FakeNode(tmp_path).start()
    node.backend.processes = lambda _: (GpuProcess(foreign_process.pid, 100),)
    await node.agent.runners.reset(shard("", "GPU-a", mode=SHARING_MODE_MPS))
    assert foreign_process.poll() is None
    assert marked("", {}) == {}


def test_a_process_id_that_is_used_again_inherits_nothing(workloads):
    process, earlier = workloads.start(), Identity(started_ms=1, mark="a")
    now = identify([GpuProcess(process.pid)], {process.pid: earlier})[process.pid]
    assert (now.mark, now.continues(earlier)) == ("", False)
    kill(process.pid, earlier)
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM


async def test_an_mps_server_is_not_foreign_unless_it_holds_a_jobs_worth_of_memory(tmp_path, workloads):
    (program := tmp_path / "nvidia-cuda-mps-server").symlink_to(sys.executable)
    pid, node = workloads.start(command=python(IDLE, program)).pid, await FakeNode(tmp_path).start()
    assert not (await node.read(replace(GOOD, processes=(GpuProcess(pid, 30),)))).HasField("foreign_use")
    await node.agent.runners.reset(shard("a", "GPU-a"))
    assert (await node.read(replace(GOOD, processes=(GpuProcess(pid, 30_000),)))).HasField("foreign_use")
