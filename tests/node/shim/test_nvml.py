"""What NVML and the real nvidia-smi show inside a share, beside a neighbour."""

import json
import subprocess
import sys

import pytest

from rackwise_node.shim.share_files import CardTerms
from tests.node.shim import debian
from tests.node.shim.rig import Share

pytestmark = pytest.mark.shim

_ASK = """
import json, pynvml as n, sys
n.nvmlInit()
card = n.nvmlDeviceGetHandleByIndex(0)
def error(call, *arguments):
    try:
        call(*arguments)
    except n.NVMLError as failure:
        return failure.value
memories = n.nvmlDeviceGetMemoryInfo(card), n.nvmlDeviceGetMemoryInfo(card, n.nvmlMemory_v2)
print(json.dumps({
    "cards": [n.nvmlDeviceGetCount(), n.nvmlDeviceGetIndex(card), n.nvmlDeviceGetUUID(card)],
    "others": [error(n.nvmlDeviceGetHandleByIndex, 1), error(n.nvmlDeviceGetHandleByUUID, sys.argv[1])],
    "mib": [[each.total >> 20, each.used >> 20, each.free >> 20] for each in memories],
    "processes": [[each.pid, each.usedGpuMemory >> 20] for each in n.nvmlDeviceGetComputeRunningProcesses(card)],
    "celsius": n.nvmlDeviceGetTemperature(card, 0),
}))"""


@pytest.fixture
def share(tmp_path):
    """Its job holds 256 MiB, and a neighbour on the same card 4,000."""
    with Share(tmp_path, used_mib=4256, temperature=61) as share:
        own, neighbour = share.client(), share.client(share.bare)
        assert (own.take(256), neighbour.take(4000)) == (0, 0)
        share.own_pid, share.neighbours_pid = own.process.pid, neighbour.process.pid
        yield share


def ask_nvml(share):
    command = [sys.executable, "-c", _ASK, share.double.uuids[0]]
    return json.loads(subprocess.run(command, env=share.environment, stdout=subprocess.PIPE, check=True).stdout)


def test_nvml_shows_the_jobs_card_share_and_processes_alone(share):
    assert ask_nvml(share) == {
        "cards": [1, 0, share.uuid],
        "others": [2, 6],
        "mib": [[1024, 256, 768]] * 2,
        "processes": [[share.own_pid, 256]],
        "celsius": 61,
    }


def test_a_job_with_its_own_pid_namespace_is_shown_the_ids_that_it_knows(share):
    share.double.update(1, processes=[(7, 100), *((pid, 1) for pid in range(4_000_000, 4_000_100))])
    share.files.set_pids({share.own_pid: 7})
    assert ask_nvml(share)["processes"] == [[7, 256]]


@pytest.mark.slow
def test_the_real_nvidia_smi_shows_nothing_of_the_neighbour(share):
    def smi(environment, *arguments):
        command = [debian.unpacked("current/nvidia-smi"), *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    apps, cards = "--query-compute-apps=pid,used_memory", "--query-gpu=index,uuid,memory.total,memory.used"
    assert f"{share.neighbours_pid}, 4000 MiB" in smi(share.bare, apps, "--format=csv")
    assert smi(share.environment, apps, "--format=csv,noheader") == f"{share.own_pid}, 256 MiB\n"
    assert smi(share.environment, cards, "--format=csv,noheader") == f"0, {share.uuid}, 1024 MiB, 256 MiB\n"
    assert share.double.uuids[0] not in smi(share.environment, "-L")
    for arguments in ((), ("-q", "-x")):
        assert "4000" in smi(share.bare, *arguments).replace("-4000-", "")
        shown = smi(share.environment, *arguments)
        assert all(each in shown for each in (str(share.own_pid), "1024", "256"))
        assert not any(each in shown for each in ("4000MiB", "4000 MiB", "4256", "81559", "1A:00"))
    share.files.begin("b", [CardTerms(share.uuid, 1 << 30)], filters_private_table=False)
    assert f"{share.neighbours_pid}, 4000 MiB" in smi(share.environment, apps, "--format=csv")
