"""Real jobs, local and remote, can open the devices that they were granted and no others.

The cards are the NVML double's. Their nodes have the numbers that NVIDIA's driver would give them, and no driver.
"""

import os
import stat
import tempfile
from pathlib import Path

import pytest
import yaml

from rackwise.v1.device_pb2 import HEALTH_HEALTHY
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import require_groups
from tests.node.device_opens import OPENER, UNUSED_MAJOR, opened
from tests.node.driver_root import make_driver_root
from tests.node.gpu_host import GpuHost
from tests.processes import Server, eventually

pytestmark = [pytest.mark.cgroup, pytest.mark.slow]

INSTANCES = range(20, 24)
CHARACTER_NODES = {
    "mig-card": (195, 4),
    "card1": (195, 5),
    "card2": (195, 6),
    "nvidiactl": (195, 255),
    "mig-config": (508, 1),
    **{f"gi{each}": (508, 9 * each) for each in INSTANCES},
    **{f"gi{each}-ci": (508, 9 * each + 1) for each in INSTANCES},
    **{name: (UNUSED_MAJOR, minor) for minor, name in enumerate(("fpga0", "fpga1", "fpgactl", "sensor", "unknown"))},
    "null": (1, 3),
}
BLOCK_NODES = {"fpga0-disk": (UNUSED_MAJOR, 0), "fpga1-disk": (UNUSED_MAJOR, 1), "disk": (UNUSED_MAJOR, 2)}
FOR_ALL = {"null", "disk", "sensor"}
LOCAL_AND_REMOTE = pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if os.geteuid():
        pytest.skip("needs root")
    folder, gpus = tmp_path_factory.mktemp("confined"), [Gpu(mig_enabled=True), Gpu(), Gpu()]
    with tempfile.TemporaryDirectory() as root, GpuHost(folder, gpus) as host:
        Path(root).chmod(0o755)
        host.nodes = make_driver_root(Path(root)) / "dev/confined"
        host.nodes.mkdir()
        for kind, nodes in ((stat.S_IFCHR, CHARACTER_NODES), (stat.S_IFBLK, BLOCK_NODES)):
            for name, numbers in nodes.items():
                os.mknod(host.nodes / name, kind | 0o644, os.makedev(*numbers))
        devices = [
            {"id": name, "paths": [str(host.nodes / name), f"{host.nodes / name}-disk"], "runtimes": name}
            for name in ("fpga0", "fpga1")
        ]
        plugin = {"kind": "fpga", "vendor": "example", "runtimes": ["fpga0", "fpga1"], "devices": devices}
        (folder / "fpga.yaml").write_text(yaml.safe_dump(plugin | {"shared_paths": str(host.nodes / "fpgactl")}))
        serve = ("plugins", "serve", folder / "fpga.yaml")
        settings = {"driver_root": root, "shared_devices": "/dev/confined/sens*", "scrub_memory": False}
        settings |= {"execute": "commands", "execute_user": "nobody", "allow_gpu_proof": False, "monitor_seconds": 0.2}
        with Server(folder / "plugin.log", *serve, environment={"RACKWISE_STATE": host.state}):
            host.start(*(f"--set={name}={value}" for name, value in settings.items()))
            eventually(lambda: [each.health for each in host.client.list_devices()] == [HEALTH_HEALTHY] * 5)
            require_groups(host)
            yield host


def opens(host, remote, *flags):
    """Without its variables, which are all that would hold it back otherwise."""
    paths = [host.nodes / name for name in (*CHARACTER_NODES, *BLOCK_NODES)]
    where = ("--remote", "--workdir", host.nodes) if remote else ()
    result = host.run("run", "--wait", *where, *flags, "--", "/usr/bin/env", "-i", *OPENER, *paths)
    assert result.returncode == 0, result.stderr
    return {Path(path).name for path in opened(result.stdout)}


@LOCAL_AND_REMOTE
def test_a_job_opens_its_card_and_no_other(host, remote):
    assert opens(host, remote, "--uuid", host.uuids[1 + remote]) == FOR_ALL | {f"card{1 + remote}", "nvidiactl"}


@LOCAL_AND_REMOTE
def test_a_job_without_devices_opens_none(host, remote):
    assert opens(host, remote, "--gpus", 0, "--cpu", "10m") == FOR_ALL


@LOCAL_AND_REMOTE
def test_a_job_opens_its_plugins_device_and_not_the_other_ones_disk(host, remote):
    name = f"fpga{int(remote)}"
    assert opens(host, remote, "--accel", name) == FOR_ALL | {name, f"{name}-disk", "fpgactl"}


@LOCAL_AND_REMOTE
def test_a_mig_job_opens_its_own_instance_and_not_its_neighbours(host, remote):
    neighbour = host.hold("neighbour", mig="1g.10gb")
    taken = host.client.prepare_shard(neighbour).environment["CUDA_VISIBLE_DEVICES"]
    found = opens(host, remote, "--mig", "3g.40gb")
    instances = eventually(lambda: len(made := host.device(0).mig.instances) == 2 and made)
    (own,) = [f"gi{each.gpu_instance_id}" for each in instances if taken not in each.device_uuids]
    host.client.release(neighbour)
    assert found == FOR_ALL | {"mig-card", "nvidiactl", own, f"{own}-ci"}
    eventually(lambda: not list(host.client.list_allocations()))
