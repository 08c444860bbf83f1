"""compose.yaml in real containers, on an image that the Dockerfile builds. The tests share one project, in order."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.compose.engine import Engine
from tests.compose.project import STANDBYS, resolved
from tests.node.backends.nvml_double import Gpu, NvmlDouble
from tests.processes import eventually

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3600)]

CARD = "GPU-d0000000-0000-4000-8000-000000000000"
PORTS = {"SERVER": 7400, "INVENTORY": 7401, "FACILITY": 7402, "ATTESTATION": 7403}


class Project:
    """With every profile. A pretend card's driver is mounted in `gpu`, as NVIDIA's hook would mount a real one's."""

    def __init__(self, engine):
        self.engine = engine
        (driver := engine.folder / "driver").mkdir()
        double = NvmlDouble(driver, [Gpu(uuid=CARD, memory_mib=600, reserved_mib=100)])
        shutil.copytree(double.environment["LD_LIBRARY_PATH"], driver, dirs_exist_ok=True)
        variables = {"LD_LIBRARY_PATH": "/driver", "NVML_DOUBLE_SCENARIO": "/driver/nvml-scenario"}
        self._gpu = {"environment": variables, "volumes": [f"{driver}:/driver"]}
        self.use_files()

    def use_files(self, *overrides):
        # With a relative parent, the containers' control groups are below the test's own.
        services = {name: {"cgroup_parent": "."} for name in resolved(*overrides, profiles=["*"])}
        services["gpu"] |= self._gpu
        (addition := self.engine.folder / "addition.yaml").write_text(yaml.safe_dump({"services": services}))
        self._files = [f"--file={each}" for each in ("compose.yaml", *overrides, addition)]

    def compose(self, *arguments):
        return self.engine.compose(*self._files, "--profile=*", *arguments)

    def up(self):
        try:
            self.compose("up", "--wait", "--no-build")  # It fails unless every health check passes.
        except AssertionError as error:
            error.add_note(self.compose("logs", "--tail=15"))
            raise

    def rackwise(self, container, *arguments, token=""):
        return self.compose(
            "exec", "-T", *[f"--env=RACKWISE_TOKEN={token}"] * bool(token), container, "rackwise", *arguments
        )

    def allocate(self, job, *arguments):
        answer = self.rackwise("attestation", "allocate", job, "--wait-timeout=5m", "-o", "json", *arguments)
        return json.loads(answer)["allocation"]["id"]

    def token(self):
        return self.rackwise("attestation", "identity", "token", "olga", "--role", "operator").strip()


@pytest.fixture(scope="module")
def project(pytestconfig):
    engine = Engine(pytestconfig.cache.mkdir("compose"))
    engine.build_images()
    with engine:
        project = Project(engine)
        project.up()
        yield project


def test_the_manuals_first_job_is_granted_prepared_and_traced(project):
    project.rackwise("attestation", "apply", "-f", "/etc/rackwise/fleet.yaml")
    granted = project.allocate("train", "--gpus", "8", "--model", "H100")
    assert granted in project.rackwise("simulated", "prepare", "train", token=project.token())
    eventually(lambda: "ClaimShard" in project.compose("logs", "jaeger"), 120, 2)


def test_the_gpu_container_joins_and_prepares_a_job_on_its_card(project):
    project.allocate("own", "--uuid", CARD)
    assert f"CUDA_VISIBLE_DEVICES={CARD}" in project.rackwise("gpu", "prepare", "own", token=project.token())


def test_a_node_is_not_root_cannot_change_its_image_and_cannot_reach_the_database(project):
    def inside(container, script):
        return project.compose("exec", "-T", container, "bash", "-c", f"({script}) 2>&1 || echo failed")

    assert inside("simulated", "id -u") == "10001\n"
    assert "Read-only file system" in inside("simulated", "touch /run/join/node/more /opt/more")
    call = "timeout 20 bash -c ': < /dev/tcp/postgres/5432'"
    assert (inside("scheduler", call), "failed" in inside("simulated", call)) == ("", True)


def test_the_published_ports_serve_a_caller_on_the_host_and_prometheus_scrapes_each_service(project):
    (authority := project.engine.folder / "ca.pem").unlink(missing_ok=True)
    project.compose("cp", "attestation:/var/lib/rackwise/ca.pem", authority)
    login = [f"RACKWISE_{name}=localhost:{port}" for name, port in PORTS.items()]
    login += [f"RACKWISE_CA_FILE={authority}", f"RACKWISE_TOKEN={project.token()}"]
    rackwise = Path(sys.executable).with_name("rackwise")
    nodes = json.loads(project.engine.on_host("env", *login, rackwise, "nodes", "-o", "json"))["nodes"]
    assert {"gpu-host", "r01-n1"} < {node["name"] for node in nodes}

    def scraped():
        answer = project.engine.on_host("busybox", "wget", "-qO-", "http://127.0.0.1:9090/api/v1/query?query=up")
        return {each["metric"]["instance"] for each in json.loads(answer)["data"]["result"] if each["value"][1] == "1"}

    wanted = {f"{name}:9464" for name in ("scheduler", "inventory", "facility", "attestation")}
    eventually(lambda: scraped() == wanted, 120, 2)


def test_a_job_outlasts_down_and_up(project):
    granted = project.allocate("kept", "--gpus", "1", "--model", "A100")
    project.compose("down")
    project.up()
    assert granted in project.rackwise("simulated", "prepare", "kept", token=project.token())


def test_with_standbys_a_job_is_granted_after_the_first_scheduler_has_stopped(project):
    project.compose("down")
    project.use_files(STANDBYS)
    project.up()
    project.compose("stop", "scheduler")
    granted = project.allocate("later", "--gpus", "1", "--model", "A100")
    assert granted in project.rackwise("simulated", "prepare", "later", token=project.token())
