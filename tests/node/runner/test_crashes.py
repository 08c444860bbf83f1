"""A real node service that is killed between every two hooks, on the way up and on the way down."""

import json
import random
import signal
import sys
from contextlib import contextmanager

import psutil
import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY
from rackwise.v1.pool_pb2 import Pool
from rackwise_node.cgroups.names import allocation_of
from tests.deployments import Embedded
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import HOLD_LOCK, all_have_gone, records_below, require_groups, scratch_folders
from tests.node.gpu_host import GpuHost
from tests.node.runner import crashing_node
from tests.node.workshop import USER
from tests.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.cgroup]

SEED = 18
_SETTINGS = ("allow_power_capping=true", "allow_gpu_proof=false", "execute=commands", f"execute_user={USER}")
_FLAGS = [f"--set={each}" for each in (*_SETTINGS, "good_samples=1")]
_JOBS = {
    "capped": ("--min-gpu-power", 200),
    "mps": ("--remote", "--memory", "1GiB"),
    "sliced": ("--time-slice", "10ms", "--memory", "1GiB"),
    "turns": ("--pool", "turns", "--virtual", "--memory", "1GiB"),
}
_ONLY_FOR = {"power": "capped", "mig": "mps", "mps": "mps", "secrets": "mps", "sandbox": "mps"}
_ONLY_FOR |= {"time-slice": "sliced", "turn": "turns"}
# A claim's undoing is the report. Binding to vfio-pci needs a kernel that only test_vfio.py stands in for.
_STEPS = [(way, name) for way in ("run", "undo") for name in crashing_node.hook_classes()]
_STEPS = [each for each in _STEPS if each not in (("undo", "claim"), ("run", "vfio"))]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Its second card has a job that must outlast every crash."""
    folder, cards = tmp_path_factory.mktemp("crashes"), [Gpu(memory_mib=2600)] * 2
    with (
        Embedded(folder, {"nodes": [{"name": "spare", "gpus": 0}]}) as head,
        GpuHost(folder / "host", cards, server=head.address) as host,
    ):
        (smi := folder / "host/tools/nvidia-smi").write_text('#!/bin/sh\n[ "$1" = compute-policy ]\n')
        smi.chmod(0o755)
        host.order = folder / "crash"
        host.program = (sys.executable, crashing_node.__file__, host.order)
        require_groups(host.start(*_FLAGS))
        eventually(lambda: not host.refusal(host.job("bystander", 1)))
        host.bystander = host.spawn("run", "--name", "bystander", "--uuid", host.uuids[1], "sh", "-c", "echo $$; cat")
        host.bystander_pid = int(host.bystander.stdout.readline())
        yield host


@contextmanager
def _room_for(host, job):
    if job == "capped":
        (rack,) = (each for each in host.client.list_domains() if each.name == f"rack:{host.name}")
        host.run("facility", "set", rack.name, "--cap", rack.used_watts + 400).check_returncode()
    elif job == "turns":
        pool = Pool(name="turns", device_uuids=host.uuids[:1], sharing_ratio=2, optimization=OPTIMIZATION_SECURITY)
        host.client.apply_pools([pool])
    try:
        yield
    finally:
        if job == "capped":
            host.run("facility", "set", rack.name, "--cap", 10_000).check_returncode()
        host.client.apply_pools([], prune=True)


def _restart_after_crash(host):
    assert host.process.process.wait(60) == -signal.SIGKILL
    assert not host.order.exists()
    records = records_below(host.state)
    host.client.close()
    return records


def _changed_hardware(host):
    files = (host.state / name for name in ("power-limits.json", "mps-daemons.json", "time-slices.json"))
    return [path.name for path in files if path.exists() and json.loads(path.read_text())]


@pytest.mark.parametrize(("way", "hook"), _STEPS)
def test_after_a_restart_a_job_runs_untouched_or_is_wholly_undone(node, open_folder, way, hook):
    chance = random.Random(f"{SEED} {way} {hook}")
    job, moment = _ONLY_FOR.get(hook) or chance.choice(list(_JOBS)), chance.choice(("before", "after"))
    caller_leaves = way == "run" and chance.random() < 0.5
    where = ("--workdir", open_folder, "--lease", "3s", "--grace", "0s") if job == "mps" and caller_leaves else ()
    where = where or ("--workdir", open_folder) * (job == "mps")
    script = f"{HOLD_LOCK}; echo >> starts; (setsid env -i sleep 60 &); echo ready; exec sleep 60"
    name, zeroed_mib = f"{way}-{hook}", node.double.zeroed_mib(0)
    with _room_for(node, job):
        node.order.write_text(f"{way} {hook} {moment}")
        process = node.spawn("run", "--name", name, "--wait", *_JOBS[job], *where, "sh", "-c", script, cwd=open_folder)
        if way == "run":
            records = _restart_after_crash(node)
            if caller_leaves:
                process.kill()
            node.start(*_FLAGS)
        has_run = process.stdout.readline() == "ready\n"  # A caller also gives up on a node that is slow to return.
        assert has_run or way == "run", process.communicate()
        if has_run:
            assert (bool(_changed_hardware(node)), all_have_gone(open_folder)) == (job != "turns", False)
            records, zeroed_mib = records_below(node.state), node.double.zeroed_mib(0)
            node.client.release(node.client.find_allocation(name))
        if way == "undo":
            _restart_after_crash(node)
            node.start(*_FLAGS)
        held = node.client.find_allocation(name)
        node.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)

    assert (_changed_hardware(node), node.double.power_limit_watts(0)) == ([], 700)
    if job == "mps" and caller_leaves and (open_folder / "starts").exists():
        has_run = True  # The relay finishes a start without its caller, if the node is back soon enough.
    if not has_run:
        assert not (open_folder / "starts").exists()
    else:
        assert ((open_folder / "starts").read_text(), all_have_gone(open_folder)) == ("\n", True)
        assert node.double.zeroed_mib(0) > zeroed_mib
    for record in (each for each in records if each.allocation_id == held.id):
        assert [path for path in (record.group, *scratch_folders(record)) if path and path.exists()] == []
    bystander = node.client.find_allocation("bystander")
    eventually(lambda: [each.allocation_id for each in records_below(node.state)] == [bystander.id])
    assert (allocation_of(node.bystander_pid), node.still_holds(bystander)) == (bystander.id, True)
    assert psutil.Process(node.bystander_pid).status() == psutil.STATUS_SLEEPING
