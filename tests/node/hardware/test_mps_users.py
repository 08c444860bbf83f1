"""Who can reach an MPS daemon, and whose /dev/shm it has. The daemon is the stand-in, in real namespaces."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from rackwise import FailedPreconditionError
from rackwise.v1.pool_pb2 import Pool
from rackwise_cli.launch.mps import require_mps_reach
from rackwise_node.hardware.steps.mps import default_folder
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import require_groups
from tests.node.gpu_host import GpuHost
from tests.processes import eventually

pytestmark = [pytest.mark.cgroup, pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]

NOBODY = 65534
SETTINGS = ("execute=commands", "execute_user=nobody", "allow_gpu_proof=false", "scrub_memory=false")
PID_FILE = "$CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid"


@contextmanager
def running(folder, *settings):
    with GpuHost(folder, [Gpu()]) as host:
        require_groups(host.start(*(f"--set={each}" for each in (*SETTINGS, *settings))))
        yield host


@contextmanager
def acting_as(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def test_every_user_reaches_a_daemon_and_each_tenant_shares_memory_with_its_own_alone(tmp_path):
    def leave_note(name, tenant):
        """Returns the job's /dev/shm, and its daemon's, with the notes that each holds."""
        script = f"touch /dev/shm/{name}; cat {PID_FILE}; ls /dev/shm"
        result = host.run("exec", name, "--tenant", tenant, "--", "sh", "-c", script)
        assert result.returncode == 0, result.stderr
        daemon, *seen = result.stdout.split()
        assert sorted(each.name for each in Path(f"/proc/{daemon}/root/dev/shm").iterdir()) == seen
        return seen

    with running(tmp_path) as host:
        host.client.apply_pools([Pool(name="default", tenants_share_mps=True)])
        jobs = {"a1": "acme", "a2": "acme", "b1": "beta"}
        held = [host.hold(name, tenant=tenant, memory_mib=1024) for name, tenant in jobs.items()]
        assert [leave_note(*each) for each in jobs.items()] == [["a1"], ["a1", "a2"], ["b1"]]
        host.kill()
        host.start(*(f"--set={each}" for each in SETTINGS))
        assert leave_note("b1", "beta") == ["b1"]

        local = host.client.prepare_shard(held[0]).environment
        private = [link.readlink() for link in default_folder(host.state).glob("*/shm")]
        with acting_as(NOBODY):
            require_mps_reach(local)
            daemon = Path(local["CUDA_MPS_PIPE_DIRECTORY"], "nvidia-cuda-mps-control.pid").read_text().strip()
            assert [os.access(each, os.R_OK, effective_ids=True) for each in private] == [False, False]
        assert Path(f"/proc/{daemon}/root/dev/shm").samefile("/dev/shm")

        host.client.release(held[2])
        eventually(lambda: sum(each.exists() for each in private) == 1)
        for each in held[:2]:
            host.client.release(each)
        eventually(lambda: not any(default_folder(host.state).glob("*/pipe")))
        eventually(lambda: not any(each.parent.exists() for each in private))


def test_a_job_that_could_not_reach_its_daemon_fails_at_its_start(tmp_path):
    tmp_path.chmod(0o700)
    with running(tmp_path, f"mps_folder={tmp_path}/mps") as host:
        result = host.run("run", "--remote", "--memory", "1GiB", "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (1, "")
        assert "could not reach MPS" in result.stderr
        environment = host.client.prepare_shard(host.hold("local", memory_mib=1024)).environment
        with acting_as(NOBODY), pytest.raises(FailedPreconditionError, match=r"Permission denied.*mps_folder"):
            require_mps_reach(environment)
        os.chown(environment["CUDA_MPS_PIPE_DIRECTORY"], NOBODY, NOBODY)
        with pytest.raises(FailedPreconditionError, match="serve only its own user"):
            require_mps_reach(environment)
