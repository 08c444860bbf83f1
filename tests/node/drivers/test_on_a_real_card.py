"""Delivery on a real card. They take its memory and run kernels, and change none of its settings."""

import json
import subprocess
import sys

import pytest

from rackwise import Client
from rackwise.addresses import node_socket
from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.workload_pb2 import ListTurnsRequest
from rackwise_node.backends.handover import Handover, Share
from tests.node.backends.test_real_nvidia_card import backend, devices  # noqa: F401 - fixtures
from tests.node.confined import require_groups
from tests.processes import RACKWISE, Server, clean_environment, eventually

pytestmark = pytest.mark.gpu

# Keeps a gibibyte on the card, and checks at the end that every step reached it.
COUNTING = """
import select, sys, torch
cells, steps = torch.zeros(1 << 28, dtype=torch.int32, device="cuda"), 0
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    cells += 1
    torch.cuda.synchronize()
    steps += 1
print("intact" if steps and bool((cells == steps).all()) else "damaged")
"""
# Asks for all of the host's cards, so that only the job's device filter is in the way.
COUNTING_CARDS = """
import ctypes, os
del os.environ["CUDA_VISIBLE_DEVICES"]
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


@pytest.fixture(scope="module")
def up(devices, tmp_path_factory):  # noqa: F811
    pytest.importorskip("torch", reason="needs PyTorch")
    folder = tmp_path_factory.mktemp("real")
    arguments = ("up", "--insecure", "--state", folder, "--listen", "127.0.0.1:0", "--set=allow_gpu_proof=false")
    with Server(folder / "log", *arguments) as server:
        server.variables = {"RACKWISE_SERVER": server.wait_ready().address, "RACKWISE_STATE": folder}
        with Client(server.address, socket=str(node_socket(folder))) as server.client:
            yield server


def run(up, script, *flags):
    command, environment = (
        [*RACKWISE, "run", *flags, "--", sys.executable, "-c", script],
        clean_environment(up.variables),
    )
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def test_a_container_is_given_files_that_exist(backend, devices):  # noqa: F811
    needs = backend.prepare(Handover("a", (Share(devices[0]),), for_container=True))
    assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} < {node.path for node in needs.device_nodes}
    assert {"libcuda.so.1", "libnvidia-ml.so.1"} < {mount.path.rpartition("/")[2] for mount in needs.mounts}


def test_pytorch_runs_on_its_card_which_is_then_scrubbed(up, devices):  # noqa: F811
    process = run(up, "import torch; print(torch.cuda.device_count(), int(torch.ones(7, device='cuda').sum()))")
    assert (process.communicate()[0], process.returncode) == ("1 7\n", 0)
    scrub = json.loads(next(line for line in up.output.splitlines() if "scrubbed a card" in line))
    assert scrub["memory_mib"] > 0.9 * min(device.memory_mib for device in devices)


def test_real_processes_are_swapped_out_and_back(up, backend, devices):  # noqa: F811
    def turns():
        assert len(backend.processes(card.uuid)) <= 1
        return up.client.call(ListTurnsRequest()).turns

    if not (card := devices[0]).supports_swapping:
        pytest.skip("needs root, and a driver with the checkpoint calls")
    terms = {"sharing_ratio": 2, "optimization": OPTIMIZATION_SECURITY, "time_quantum_ms": 1000}
    up.client.apply_pools([Pool(name="turns", device_uuids=[card.uuid], **terms)])
    tasks = [run(up, COUNTING, "--pool", "turns", "--virtual", "--memory", "4GiB") for _ in range(2)]
    try:
        assert [task.stdout.readline() for task in tasks] == ["ready\n"] * 2
        wanted = max(turn.turns for turn in turns()) + 3
        eventually(lambda: min(turn.turns for turn in turns()) >= wanted, 90)
        print(*turns())
        assert [task.communicate("\n", 60)[0] for task in tasks] == ["intact\n"] * 2
    finally:
        for task in tasks:
            task.kill()


def test_a_job_sees_its_own_card_and_one_without_a_card_sees_none(up):
    require_groups(up)
    for flags, count in ((("--gpus", "1"), 1), (("--gpus", "0", "--cpu", "1"), 0)):
        process = run(up, COUNTING_CARDS, "--wait", *flags)
        assert (process.communicate()[0], process.returncode) == (f"{count}\n", 0)
