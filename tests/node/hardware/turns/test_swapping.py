"""One task with several processes, on the C double of the CUDA driver."""

import asyncio
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.turns import swapping
from tests.attestation.in_process import until
from tests.node.backends.nvml_double import CHECKPOINTED, LOCKED, RUNNING, Gpu, NvmlDouble


@pytest.fixture
def double(tmp_path, monkeypatch):
    started = NvmlDouble(tmp_path, [Gpu(), Gpu()])
    for name, value in started.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(swapping, "_PATIENCE_SECONDS", 0.05)
    return started


@pytest.fixture
async def task_of(double):
    async def start(kind, count):
        async def listed():
            return {pid for pid in pids if double.task(pid).state != CHECKPOINTED}

        pids, mark = [], secrets.token_hex(8)
        for _ in range(count):
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            command, environment = [double.task_program(), kind, "1"], {**os.environ, ALLOCATION_VARIABLE: mark}
            process = afterwards.enter_context(subprocess.Popen(command, env=environment, **pipes))
            afterwards.callback(process.kill)
            assert process.stdout.read(1)
            pids.append(process.pid)
        task = swapping.Swapping(mark, double.uuids[:1], listed, 120)
        afterwards.callback(task.close)
        await task.adopt()
        return task, sorted(pids)

    with ExitStack() as afterwards:
        yield start
    await asyncio.sleep(0)


async def test_nccl_ranks_are_found_out_long_before_the_timeout_and_can_run_on(double, task_of, monkeypatch):
    monkeypatch.setattr(swapping, "_FREED_SECONDS", 30)
    task, pids = await task_of("rank", 3)
    with pytest.raises(BackendError, match="wait for each other"):
        await asyncio.wait_for(task.leave(swaps_out=True), 60)
    await task.enter()
    assert [double.task(pid).state for pid in pids] == [RUNNING] * 3
    assert set(double.cuda_users().values()) == {double.uuids[0]}


async def test_a_long_kernel_beside_a_locked_process_is_waited_for(double, task_of, monkeypatch):
    monkeypatch.setattr(swapping, "_FREED_SECONDS", 0)
    task, (first, second) = await task_of("serving", 2)
    double.update(0, long_kernel_of=second)
    leaving = asyncio.create_task(task.leave(swaps_out=False))
    await until(lambda: (now := double.task(first)).running_ns and now.state == RUNNING)
    double.update(0, long_kernel_of=0)
    await leaving
    assert [double.task(pid).state for pid in (first, second)] == [LOCKED] * 2
