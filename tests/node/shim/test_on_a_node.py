"""Real jobs under a real node service, whose driver is the stand-in with every way of allocating."""

import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from rackwise import Pool
from rackwise.launchers import SHIM_VARIABLE, with_shim
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.node_pb2 import GetHostRequest, PrepareShardRequest
from rackwise_node.shim.folders import build_digest, default_folder
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import require_groups
from tests.node.driver_root import make_driver_root
from tests.node.gpu_host import GpuHost
from tests.node.podman import CONTAINER_OPTIONS, Podman
from tests.node.shim import debian
from tests.node.shim.rig import OUT_OF_MEMORY, Client, build, driver_root
from tests.node.workshop import USER
from tests.processes import Server, eventually

pytestmark = [pytest.mark.slow, pytest.mark.shim]

CARD_MIB, CONTEXT_MIB = 8192, 100


class SharingHost(GpuHost):
    def __init__(self, folder, server=None, **card):
        build()
        super().__init__(
            folder, [Gpu(memory_mib=CARD_MIB, reserved_mib=0, context_mib=CONTEXT_MIB, **card)] * 2, server=server
        )
        self._open = tempfile.TemporaryDirectory(prefix="driver-")  # A job's user must be able to load the driver.
        self.root = make_driver_root(Path(self._open.name))
        shutil.copytree(driver_root(), self.root, symlinks=True, dirs_exist_ok=True)
        self.environment["LD_LIBRARY_PATH"] = self.root / "usr/lib64"
        self.tools, self.podman = folder / "tools", Podman()
        self.settings = {
            "driver_root": self.root,
            "scrub_memory": False,
            "allow_gpu_proof": False,
            "over_share_seconds": 600,
            "container_engine": shlex.join(self.podman.command),
            "container_options": shlex.join(CONTAINER_OPTIONS),
            "execute": "commands",
            "execute_user": USER,
        }

    def start(self):
        return super().start(*(f"--set={key}={value}" for key, value in self.settings.items()))

    def addresses(self):
        """A job that `rackwise run` starts finds the stand-ins as it would the host's driver."""
        return super().addresses() | {key: self.environment[key] for key in self.double.environment}

    def job_of(self, name, *flags):
        started = self.spawn("run", "--name", name, "--uuid", self.uuids[0], *flags, "--", self.root / "client")
        return Client(started)

    def gaps(self):
        return list(self.client.call(GetHostRequest()).shim_gaps)

    def __exit__(self, *_exception):
        super().__exit__()
        self.podman.close()
        self._open.cleanup()
        shutil.rmtree(default_folder(self.state), ignore_errors=True)


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    with SharingHost(tmp_path_factory.mktemp("sharing")) as started:
        started.start()
        eventually(lambda: started.device(0).supports_spill)
        yield started


@pytest.fixture
def host(shared_host):
    yield shared_host
    shared_host.kill_spawned()
    for allocation in shared_host.client.list_allocations():
        shared_host.client.release(allocation, final=True)
    eventually(lambda: not list(shared_host.client.list_allocations()))
    shared_host.client.apply_pools([], prune=True)
    eventually(lambda: not any(default_folder(shared_host.state).iterdir()))


def test_a_program_that_is_run_in_a_share_sees_it_as_its_card_and_cannot_pass_it(host):
    job = host.job_of("small", "--memory", "2GiB", "--compute", "50%")
    assert job.free_and_total_mib()[1] == 2048
    # The driver counts a whole context, which the node tells the shim.
    eventually(lambda: job.free_and_total_mib()[0] == 2048 - CONTEXT_MIB)
    assert (job.take(1950), job.take(1948)) == (OUT_OF_MEMORY, 0)


@pytest.mark.parametrize("needs", [{}, {"memory_mib": 1024, "no_shim": True}])
def test_a_whole_card_and_a_job_that_opts_out_get_no_shim(host, needs):
    prepared = host.client.call(PrepareShardRequest(allocation_id=host.hold("plain", 0, **needs).id))
    assert SHIM_VARIABLE not in prepared.environment
    assert not any(default_folder(host.state).iterdir())


def test_a_command_does_not_inherit_the_shim_of_an_earlier_job(host, monkeypatch):
    prepared = host.client.call(PrepareShardRequest(allocation_id=host.hold("earlier", 0, memory_mib=1024).id))
    shell = with_shim(host.addresses() | {"LD_LIBRARY_PATH": "/own"} | dict(prepared.environment))
    monkeypatch.setattr(host, "addresses", lambda: shell)
    later = host.spawn("run", "--uuid", host.uuids[1], "--", "printenv", "LD_LIBRARY_PATH")
    assert later.communicate(timeout=60)[0] == "/own\n"


def test_a_job_over_its_share_is_warned_and_is_stopped_once_it_takes_a_neighbours_memory(host):
    greedy = host.job_of("greedy", "--memory", "1GiB", "--no-shim", "--grace", "1h")
    assert greedy.take(2000) == 0
    held = host.client.find_allocation("greedy")
    (alert,) = host.allocation_once(held, lambda now: now.alerts).alerts
    assert f"2,100 MiB of {host.uuids[0]}, where its share is 1,024 MiB" in alert
    assert greedy.ask("give") == "0"
    host.allocation_once(held, lambda now: not now.alerts)
    assert (greedy.take(2000), host.still_holds(held)) == (0, True)
    neighbour = host.job_of("neighbour", "--memory", "7GiB")
    assert neighbour.take(1024) == 0
    assert greedy.process.wait(60) == 143
    ended = host.allocation_once(held, lambda now: now.state == pb.ALLOCATION_STATE_RELEASED)
    assert ended.end_reason == pb.END_REASON_OVER_SHARE
    assert "in memory that others had booked" in greedy.process.stderr.read()
    assert neighbour.take(5000) == 0


def test_a_task_larger_than_the_card_spills_and_its_record_says_how_much(host):
    host.client.apply_pools([Pool(name="default", spill_mib=4096)])
    job = host.job_of("large", "--memory", "10GiB")
    assert [job.take(mib) for mib in (7900, 3000, 2000)] == [0, 0, OUT_OF_MEMORY]
    held = host.client.find_allocation("large")
    assert held.shards[0].host_memory_mib == 4096
    host.allocation_once(held, lambda now: now.shards[0].share_use.spilled_mib == 3000)
    assert "spilled to host memory: 3000 MiB now" in host.run("allocations").stdout
    assert (job.take(1000), job.ask("give")) == (0, "0")
    job.process.stdin.close()
    ended = host.allocation_once(held, lambda now: now.state == pb.ALLOCATION_STATE_RELEASED)
    assert ended.shards[0].share_use.peak_spilled_mib == 4000


def test_a_submitted_job_has_the_shim_and_its_record_has_its_spill(host):
    require_groups(host)
    host.root.chmod(0o777)
    shutil.copy(host.double.environment["NVML_DOUBLE_SCENARIO"], host.root / "scenario")
    host.client.apply_pools([Pool(name="default", spill_mib=4096)])
    flags = ("--name", "spilling", "--compute", "100%", "--memory", "1GiB", "--workdir", host.root)
    variables = ("-e", "LD_LIBRARY_PATH=usr/lib64", "-e", "NVML_DOUBLE_SCENARIO=scenario")
    script = r"printf 'take 2000\nfree\n' | ./client"
    assert host.run("submit", *flags, *variables, "--", "sh", "-c", script).returncode == 0
    (record,) = eventually(lambda: [each for each in host.client.list_jobs("spilling") if each.HasField("exit_status")])
    assert host.run("logs", "spilling").stdout == f"0\n{1024 - 2 * CONTEXT_MIB} 1024\n"
    assert record.history[0].gpu_use.peak_spilled_mib == 2000


@pytest.mark.container
def test_a_container_has_the_shim_without_any_variable_at_each_of_its_starts(host, name):
    podman, scenario = host.podman.require(), Path(host.double.environment["NVML_DOUBLE_SCENARIO"])
    shutil.copy(host.root / "client", root := podman.root_folder())
    needed = subprocess.run(["ldd", root / "client"], capture_output=True, text=True).stdout
    libc = Path(re.search(r"/\S+/libc\.so\.6", needed)[0])
    for path in (
        *re.findall(r"^\s(/\S+)", needed, re.M),
        libc,
        libc.with_name("libdl.so.2"),
        libc.with_name("libpthread.so.0"),
    ):
        (copy := root / Path(path).relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shutil.copy(scenario, root / "scenario")
    of_the_stand_in = "NVML_DOUBLE_SCENARIO=/scenario CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
    script = rf"printf 'take 1000\ntake 900\nfree\n' | env -i {of_the_stand_in} /client"
    flags = ("--image", podman.image(""), "--accel", "gpu0=cuda", "--memory", "1GiB", "--compute", "100%")
    try:
        assert (made := host.run("create", name, *flags, "--", "/bin/sh", "-c", script)).returncode == 0, made.stderr
        for _ in range(2):
            assert podman.run("start", "--attach", name).stdout == "2\n0\n24 1024\n"
    finally:
        podman.remove_containers()


def test_the_node_stops_a_job_that_stays_over_its_share_while_the_scheduler_is_down(tmp_path):
    arguments = ("up", "--insecure", "--state", tmp_path / "plane", "--listen", "127.0.0.1:0", "--node-name", "head")
    with (
        Server(tmp_path / "log", *arguments) as plane,
        SharingHost(tmp_path / "host", plane.wait_ready().address) as host,
    ):
        host.settings |= {"over_share_seconds": 0.1, "shim": False}
        greedy = host.start().job_of("greedy", "--memory", "1GiB")
        assert greedy.take(2) == 0
        plane.stop(signal.SIGKILL)
        assert greedy.take(2000) == 0
        eventually(lambda: not psutil.Process(greedy.process.pid).children())


def test_a_trial_that_fails_leaves_shares_without_the_shim_and_doctor_says_why(tmp_path):
    with SharingHost(tmp_path) as host:
        host.double.update_host(errors={"cuInit": 999})
        host.start()
        eventually(lambda: "CUDA error 999" in "".join(host.gaps()))
        assert "get no shim: cuInit: CUDA error 999" in " ".join(host.run("doctor").stdout.split())
        prepared = host.client.call(PrepareShardRequest(allocation_id=host.hold("plain", 0, memory_mib=1024).id))
        assert SHIM_VARIABLE not in prepared.environment
        assert not host.device(0).supports_spill


def test_the_trial_runs_the_real_nvidia_smi_is_kept_and_finds_a_spill_that_does_not_work(tmp_path):
    with SharingHost(tmp_path, corrupts_memory=True) as host:
        (host.tools / "nvidia-smi").unlink(missing_ok=True)
        (host.tools / "nvidia-smi").symlink_to(debian.unpacked("current/nvidia-smi"))
        host.start()
        eventually(lambda: "idle" not in "".join(host.gaps()))
        (gap,) = host.gaps()
        assert gap.endswith("cannot spill: the card's writes did not reach host memory")
        host.kill()
        host.double.update_host(errors={"cuInit": 999})
        assert host.start().gaps() == [gap]


def test_after_an_upgrade_the_old_pass_stands_until_a_card_is_idle_for_the_new_shims_trial(tmp_path):
    with SharingHost(tmp_path, used_mib=30) as host:
        host.start()
        eventually(lambda: host.device(0).supports_spill)
        host.kill()
        (stored,) = host.state.rglob("shim-trials.json")
        assert str((CONTEXT_MIB - 30) << 20) in stored.read_text()
        stored.write_text(stored.read_text().replace(build_digest(), "older"))
        host.double.update_host(errors={"cuInit": 999})
        for card in range(2):
            host.double.update(card, processes=[(4_000_000, 1)])
        assert "get no shim" not in "".join(host.start().gaps())
        host.double.update(1, processes=[])
        eventually(lambda: "get no shim: cuInit" in "".join(host.gaps()))
