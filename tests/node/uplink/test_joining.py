"""Node services that join a separate control plane, and restart."""

import configparser
import re
import shlex
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from rackwise import Client, FailedPreconditionError, RefusedError, UnimplementedError, job
from rackwise.addresses import node_socket
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, NODE_STATE_SILENT, ListNodeHistoryRequest
from rackwise.v1.node_pb2 import AllocateDeviceMemoryRequest, SetPowerLimitRequest
from rackwise_server.suite.settings import load_settings
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import QUICK, GpuHost
from tests.processes import Server, eventually

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The control plane's folder and address. Its own node is simulated."""
    folder = tmp_path_factory.mktemp("head")
    (folder / "fleet.yaml").write_text("nodes: [{name: head, gpus: 1, model: H100-80GB}]")
    flags = ("--insecure", "--listen", "127.0.0.1:0", "--state", folder, "--simulate", folder / "fleet.yaml")
    with Server(folder / "log", "up", *flags, *QUICK) as server:
        yield folder, server.wait_ready().address


def test_agent_restart(head, tmp_path, workloads):
    with GpuHost(tmp_path, [Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000001")], name="r1", server=head[1]) as host:
        held = host.start().hold("restart-a")
        process = workloads.start(host.client.prepare_shard(held).environment)
        host.double.update(0, processes=[(process.pid, 500)])
        host.process.stop(signal.SIGKILL)
        host.refused_for("GPUS_IN_USE", host.job("restart-b"))
        host.kill()
        host.start().two_more_samples(0)
        host.refused_for("GPUS_IN_USE", host.job("restart-b"))
        assert host.still_holds(held)
        assert (process.poll(), host.device(0).HasField("foreign_use")) == (None, False)
        history = host.client.call(ListNodeHistoryRequest(node="r1")).changes
        assert not any(device.HasField("foreign_use") for change in history for device in change.node.devices)

        # A release that comes while the node service is down is carried out when it is back.
        assert host.process.stop() == 0
        assert process.poll() is None
        assert host.client.release(held).state == ALLOCATION_STATE_RELEASING
        host.refused_for("GPUS_IN_USE", host.job("restart-b"))
        host.kill()
        host.start()
        assert process.wait(30) == -signal.SIGKILL
        host.double.update(0, processes=[])
        host.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASED)


def test_lasting_fault(tmp_path):
    with GpuHost(tmp_path, [Gpu()]) as host:
        held = host.start().hold("a")
        host.double.update(0, uncorrected_ecc=1)
        fault = host.device_once(0, HEALTH_QUARANTINED)
        assert "uncorrected ECC" in fault.health_reason
        host.kill()
        host.double.update(0, uncorrected_ecc=0)  # A reboot starts the driver's count afresh.
        host.start().two_more_samples(0)
        assert host.still_holds(held)
        host.client.release(held)
        host.refused_for("is quarantined", host.job("b"))
        assert host.device(0).fault_id == fault.fault_id
        host.client.clear_quarantine(fault)
        assert host.still_holds(host.hold("b"))


def test_up_is_ready_though_its_own_node_is_retired(tmp_path):
    with GpuHost(tmp_path, [Gpu()]) as host:
        host.start().client.retire_node(host.name)
        host.kill()
        assert host.start().client.get_node(host.name).state == NODE_STATE_RETIRED


def test_a_node_whose_name_is_taken_is_not_ready_and_touches_nothing(head, tmp_path):
    host = GpuHost(tmp_path, [Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000005")])
    host.address = head[1]
    flags = ("--insecure", "--server", head[1], "--state", host.state, "--node-name", "head")
    with Server(tmp_path / "log", "serve", "node", *flags, environment=host.environment) as node:
        eventually(lambda: "another live host" in node.output)
        with (
            Client(head[1], socket=str(host.socket)) as client,
            pytest.raises(FailedPreconditionError, match="refused"),
        ):
            client.call(SetPowerLimitRequest(device_uuid=host.uuids[0], watts=300))
        doctor = host.run("doctor")
        assert doctor.returncode == 1
        assert "fail  node service: inventory refused node head: another live host" in doctor.stdout
        assert "ready on" not in node.output


def test_nodes_that_are_no_longer_simulated_are_silent_once_up_is_ready(tmp_path):
    def simulating(*names):
        nodes = ", ".join(f"{{name: {name}, gpus: 1, model: H100-80GB}}" for name in names)
        (tmp_path / "fleet.yaml").write_text(f"nodes: [{nodes}]")
        return "--simulate", tmp_path / "fleet.yaml"

    @contextmanager
    def up(*flags):
        command = ("up", "--insecure", "--listen", "127.0.0.1:0", "--state", tmp_path / "state", *flags)
        with Server(tmp_path / "log", *command) as server, Client(server.wait_ready().address) as client:
            yield client

    with up(*simulating("kept", "dropped")) as client:
        assert client.get_node("dropped").state == NODE_STATE_READY
    with up(*simulating("kept")) as client:
        assert client.get_node("dropped").state == NODE_STATE_SILENT
        assert len(client.call(ListNodeHistoryRequest(node="kept")).changes) == 1
    with up() as client, pytest.raises(RefusedError):
        client.allocate(job("a", uuids="SIM-kept-0"))


def test_an_observing_node_reports_and_lets_work_be_adopted_but_takes_none(head, tmp_path, workloads):
    busy = Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000002", processes=[(workloads.start().pid, 500)])
    idle = Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000003")
    with GpuHost(tmp_path, [busy, idle], name="r2", server=head[1]) as host:
        host.start("--observe-only").refused_for("NODE_OBSERVE_ONLY", host.job("observe-a"))
        assert (host.device(0).foreign_use.processes, host.device(1).health) == (1, HEALTH_HEALTHY)
        assert host.client.adopt(host.job("observe-old", 0)).adopted
        with pytest.raises(FailedPreconditionError, match="observe-only"):
            host.client.call(SetPowerLimitRequest(device_uuid=host.uuids[1], watts=300))
        assert host.double.power_limit_watts(1) == 700


def test_a_host_without_gpus_says_why_and_invents_none(head, tmp_path):
    with GpuHost(tmp_path, [], name="r3", server=head[1]) as host:
        node = host.start().client.get_node("r3")
        assert (list(node.devices), node.simulated) == ([], False)
        assert node.detection_notes[0] == "nvidia: no devices (NVML lists no GPU)"
        assert node.detection_notes[1].startswith("amd: no toolchain")
        warning = next(line for line in host.process.output.splitlines() if "no GPU was found" in line)
        assert "NVML lists no GPU" in warning
        assert not host.hold("cpu-only", gpus=0, cpu_milli=500).shards[0].devices
        doctor = host.run("doctor")
        assert doctor.returncode == 1
        assert "fail  host: no GPU was found\n      Fix: Install" in doctor.stdout


def test_simulated_cards_have_no_device_operations(head):
    def refusal(request):
        with pytest.raises((UnimplementedError, FailedPreconditionError)) as raised:
            client.call(request)
        return raised.type

    with Client(head[1], socket=str(node_socket(head[0]))) as client:
        eventually(lambda: refusal(SetPowerLimitRequest(device_uuid="SIM-head-0", watts=300)) is UnimplementedError)
        assert refusal(AllocateDeviceMemoryRequest(device_uuid="SIM-head-0", size_mib=1)) is UnimplementedError
        assert client.get_device("SIM-head-0").power_limit_watts == 700


def test_the_systemd_unit_starts_with_the_sample_settings(head, tmp_path):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(DEPLOY / "rackwise-node.service")
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    sample = (DEPLOY / "node.yaml").read_text()
    state = f"/var/lib/{unit['Service']['StateDirectory']}"
    assert Path(program).name == "rackwise"
    assert f"\nstate: {state}\n" in sample
    assert f"\nsocket: /run/{unit['Service']['RuntimeDirectory']}/node.sock\n" in sample
    group = yaml.safe_load(sample)["control_group"]
    assert f"-{group}" in unit["Service"]["ReadWritePaths"].split()
    assert (DEPLOY / Path(group).name).exists()
    here = {"server": head[1], "insecure": True, "state": str(tmp_path)}
    here |= dict.fromkeys(("socket", "mps_folder", "control_group"))
    (tmp_path / "node.yaml").write_text(yaml.safe_dump(yaml.safe_load(sample) | here))
    arguments[arguments.index("/etc/rackwise/node.yaml")] = tmp_path / "node.yaml"
    hardware = GpuHost(tmp_path, [Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000004")])
    with Server(tmp_path / "log", *arguments, environment=hardware.environment) as node, Client(head[1]) as client:
        node.wait_ready()
        assert client.get_device(hardware.uuids[0]).health == HEALTH_HEALTHY
        assert node.stop() == 0
        assert hardware.double.nvml_users() == 0


def test_the_sample_settings_optional_lines_are_valid(tmp_path):
    (tmp_path / "node.yaml").write_text(re.sub(r"(?m)^# (\w+: )", r"\1", (DEPLOY / "node.yaml").read_text()))
    settings = load_settings(tmp_path / "node.yaml", {}, {})
    assert (settings.labels["pdu"], settings.observe_only) == ("p1,p2", True)
