"""Remote work of several users and tenants, each with a token, on a node that checks them."""

import hashlib
import json
import shlex
import subprocess
from contextlib import closing

import pytest

from rackwise import Client, NotFoundError, PermissionDeniedError, job
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from tests.node.backends.nvml_double import Gpu, NvmlDouble
from tests.node.driver_root import make_driver_root
from tests.node.gpu_host import hardware_environment
from tests.node.podman import CONTAINER_OPTIONS, Podman
from tests.node.registry import Registry
from tests.node.workshop import USER
from tests.processes import RACKWISE, Server, clean_environment, eventually

pytestmark = pytest.mark.slow

TENANTS = {"ana": "acme", "bob": "acme", "eve": "beta"}


class Site:
    def __init__(self, address, state, registry, podman):
        self.address, self.state, self.registry, self.podman = address, state, registry, podman
        with Client(address, state=state) as admin:
            make = admin.create_token
            self.tokens = {name: make(name, "tenant-user", tenant=tenant).token for name, tenant in TENANTS.items()}
            eventually(lambda: admin.get_stats().nodes and not admin.get_stats().stale_views)

    def environment(self, user):
        ca_file = self.state / "ca.pem"
        return {"RACKWISE_SERVER": self.address, "RACKWISE_CA_FILE": ca_file, "RACKWISE_TOKEN": self.tokens[user]}

    def client(self, user):
        return Client(self.address, token=self.tokens[user], ca_file=self.state / "ca.pem")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    with closing(Registry()) as registry, closing(Podman()) as podman:
        settings = {
            "execute": "commands,images",
            "execute_user": USER,
            "allow_gpu_proof": False,
            "good_samples": 1,
            "driver_root": make_driver_root(folder / "host"),
            "container_engine": shlex.join(podman.command),
            "container_options": shlex.join(CONTAINER_OPTIONS),
            "registry_logins": json.dumps({"acme": str(registry.login_file(folder / "acme.json", "acme:pw"))}),
        }
        environment = hardware_environment(NvmlDouble(folder, [Gpu(memory_mib=2600)]), folder)
        environment["CONTAINERS_REGISTRIES_CONF"] = registry.settings_file(folder / "registries.conf")
        arguments = ("up", "--listen", "127.0.0.1:0", "--state", folder / "state")
        flags = (f"--set={key}={value}" for key, value in settings.items())
        with Server(folder / "log", *arguments, *flags, environment=environment) as server:
            yield Site(server.wait_ready().address, folder / "state", registry, podman)


@pytest.fixture
def as_user(site, cli, monkeypatch):
    def run(user, *arguments):
        for name, value in site.environment(user).items():
            monkeypatch.setenv(name, str(value))
        return cli(*arguments)

    return run


def test_a_name_that_another_user_has_taken_since_still_means_the_callers_own_job(site, as_user):
    start = ("run", "--name", "train", "--gpus", 0, "--cpu", "1m")
    assert as_user("ana", *start, "--remote", "--", "echo", "of ana").status == 0
    assert "only acme/ana" in as_user("bob", "logs", "train").err
    assert as_user("bob", *start, "-d", "--", "sh", "-c", "echo of bob; sleep 60").status == 0
    assert as_user("ana", "logs", "train").out == "of ana\n"
    assert "is not active" in as_user("ana", "exec", "train", "--", "true").err
    assert "has ended" in as_user("ana", "forward", "train", 80).err
    assert as_user("ana", "stop", "train").status == 0
    with site.client("ana") as ana, site.client("eve") as eve:
        bobs = ana.find_allocation("train")
        assert (bobs.job.user, bobs.state) == ("bob", ALLOCATION_STATE_ACTIVE)
        for client, refusal in ((ana, PermissionDeniedError), (eve, NotFoundError)):
            with pytest.raises(refusal):
                client.write_input(bobs, [b"x"])
            with pytest.raises(refusal):
                list(client.forward(bobs, 80))
    eventually(lambda: as_user("bob", "logs", "train").out == "of bob\n")
    assert as_user("bob", "stop", "train").status == 0


def test_input_beyond_a_callers_rate_is_slowed_and_its_other_calls_go_through(site):
    data = bytes(range(256)) * (48 << 12)
    command = [*RACKWISE, "run", "--remote", "--gpus", "0", "--cpu", "1m", "--lease", "3s", "--", "sha256sum"]
    environment = clean_environment(site.environment("ana"))
    result = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=120)
    assert result.stdout.decode().split() == [hashlib.sha256(data).hexdigest(), "-"], result.stderr


@pytest.mark.container
def test_a_private_image_is_neither_described_nor_run_for_another_tenant(site, as_user):
    image = site.registry.push("model", site.podman.require().root_folder(), readers=["acme:pw"])
    result = as_user("ana", "run", "--image", image, "--", "/bin/sh", "-c", "echo it ran")
    assert (result.status, result.out) == (0, "it ran\n"), result.err
    with site.client("eve") as eve:
        with pytest.raises(PermissionDeniedError, match="may name no other"):
            eve.call(pb.DescribeImageRequest(image=image, tenant="acme"))
        eve.allocate(job("own", gpus=0, cpu_milli=1))
    for command in (("run",), ("exec", "own")):
        result = as_user("eve", *command, "--image", image, "--", "/bin/sh", "-c", "echo it ran")
        assert (result.status, result.out, "unauthorized" in result.err) == (1, "", True), result.err
    assert as_user("eve", "stop", "own").status == 0
