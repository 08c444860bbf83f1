"""The plugin contract, the generic plugin and the conformance command."""

import asyncio
import signal

import pytest
import yaml

from rackwise import RefusedError, job
from rackwise.v1 import plugin_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_UNKNOWN
from rackwise_node.backends.handover import Handover, Share
from rackwise_node.backends.interface import BackendError, Outcome
from rackwise_node.cgroups.device_numbers import DeviceNumber
from rackwise_node.plugins import generic
from rackwise_node.plugins.backend import PluginBackend
from rackwise_node.plugins.conformance import examine
from rackwise_node.plugins.generic_config import GenericConfig
from tests.node.workshop import COMPRESS, fpga_config, fpga_job
from tests.processes import eventually


@pytest.fixture
async def serve(tmp_path):
    """Starts the generic plugin in this process, with changes to its file."""
    servers = []

    async def start(**changes):
        while servers:
            await servers.pop().stop(0)
        servers.append(await generic.start(GenericConfig(**fpga_config(tmp_path) | changes), tmp_path / "p.sock"))
        return tmp_path / "p.sock"

    yield start
    await servers.pop().stop(0)


def hand_over(socket):
    backend = PluginBackend(socket, "n1", 5)
    try:
        handover = Handover("a", (Share(backend.probe().devices[0], f"{COMPRESS}:1"),))
        backend.allocate(handover)
        return backend.prepare(handover)
    finally:
        backend.close()


def test_the_generic_plugin_conforms(shop, cli):
    result = cli("plugins", "check", shop.state / "plugins/fpga.sock")
    assert result.rows()[-1] == "The plugin conforms."
    assert cli("plugins", "ls").rows()[1] == f"fpga found 2 2 {COMPRESS}:1.2 -"


def test_a_plugins_device_is_scheduled_by_runtime_prepared_once_and_reset(shop):
    for wanted in (job("gpus", gpus=3), fpga_job("newer", runtime=f"{COMPRESS}:1.3"), fpga_job("three", 3)):
        with pytest.raises(RefusedError):
            shop.client.allocate(wanted)
    held = shop.client.allocate(fpga_job("zip")).allocation
    name = held.shards[0].devices[0].uuid.removeprefix("shop.fpga.")
    for _ in range(2):
        environment = shop.client.prepare_shard(held).environment
        assert (environment["FPGA_IDS"], environment["CUDA_VISIBLE_DEVICES"]) == (name, "")
    shop.client.release(held)
    shop.released(held)
    assert shop.plugin_calls() == [f"{step} {name} {COMPRESS}:1.0" for step in ("prepare", "reset")]


def test_a_plugin_that_hangs_or_dies_fails_only_its_own_devices(shop, cli):
    def a_gpu_job_runs():
        shop.client.prepare_shard(held := shop.hold("gpu", 0))
        shop.client.release(held)
        shop.released(held)

    shop.client.prepare_shard(held := shop.client.allocate(fpga_job("zip")).allocation)
    shop.plugin.process.send_signal(signal.SIGSTOP)
    try:
        a_gpu_job_runs()
    finally:
        shop.plugin.stop(signal.SIGKILL)
    try:
        eventually(lambda: shop.client.get_device(shop.fpgas[1]).health == HEALTH_UNKNOWN)
        # The words before these depend on whether the node has probed since.
        eventually(lambda: cli("plugins", "ls").rows()[1].endswith("plugin fpga is not running"))
        shop.client.release(held)
        shop.allocation_once(held, lambda now: "plugin fpga is not running" in now.shards[0].reset_error)
    finally:
        shop.start_plugin()
    a_gpu_job_runs()
    shop.released(held)
    eventually(lambda: shop.client.get_device(held.shards[0].devices[0].uuid).health == HEALTH_HEALTHY)


async def test_a_plugins_device_nodes_are_known_without_a_call_to_it(serve, tmp_path):
    backend = PluginBackend(await serve(), "n1", 5)
    devices = (await asyncio.to_thread(backend.probe)).devices
    backend.close()
    nodes = [backend.host_nodes(Share(device), tmp_path).own for device in devices]
    assert nodes == [{DeviceNumber(1, 5)}, {DeviceNumber(1, 7)}]


async def test_a_restarted_plugin_does_not_prepare_a_running_jobs_device_again(serve, tmp_path):
    needs = [await asyncio.to_thread(hand_over, await serve()) for _ in range(2)]
    assert needs[0] == needs[1]
    assert [mount.path for mount in needs[0].mounts] == ["/opt/fpga/libcompress.so"]
    assert len((tmp_path / "calls").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"prepare": "sleep 60", "timeout_seconds": 0.05}, "took more than 0.05 s, and was killed"),
        ({"prepare": "no-such-program {path}"}, "cannot be started"),
        ({"mounts": "/no/such/library"}, "bad answer: mounts has /no/such/library, which cannot be reached"),
        ({"shared_paths": "/etc/passwd"}, "which is no device node"),
    ],
)
async def test_a_prepare_that_goes_wrong_says_why(serve, changes, words):
    with pytest.raises(BackendError, match=words):
        await asyncio.to_thread(hand_over, await serve(**changes))


async def _hang(*_arguments):
    await asyncio.Event().wait()


def _answer(response):
    async def method(*_arguments):
        return response

    return method


@pytest.mark.parametrize(
    ("method", "words"),
    [(_hang, "no answer within"), (_answer(pb.GetPluginStatusResponse(devices=[{"id": "a b"}])), "bad answer")],
    ids=["hangs", "rubbish"],
)
async def test_a_plugin_without_a_usable_status_fails_its_probe(serve, monkeypatch, method, words):
    monkeypatch.setattr(generic.GenericPlugin, "GetPluginStatus", method)
    backend = PluginBackend(await serve(), "n1", 5, 0.1 if method is _hang else 5)
    probe = await asyncio.to_thread(backend.probe)
    backend.close()
    assert (probe.outcome, words in probe.detail) == (Outcome.FAILED, True)


@pytest.mark.parametrize(
    ("name", "response", "rule"),
    [
        ("GetPluginStatus", pb.GetPluginStatusResponse(), "Status lists"),
        ("Query", pb.QueryResponse(device_ids=["f0", "f1"]), "Query agrees"),
        ("Allocate", pb.PluginServiceAllocateResponse(), "Allocate refuses"),
        ("Prepare", pb.PrepareResponse(), "Allocate refuses"),
        ("Reset", pb.ResetResponse(), "Another allocation"),
        ("Release", pb.PluginServiceReleaseResponse(), "A released device"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_conformance_catches_a_call_that_does_nothing(serve, monkeypatch, name, response, rule):
    monkeypatch.setattr(generic.GenericPlugin, name, _answer(response))
    last = (await asyncio.to_thread(list, examine(await serve(), 5)))[-1]
    assert last.rule.startswith(rule)
    assert last.problem


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"resett": "true"}, "resett is an unknown field; did you mean reset"),
        ({"kind": "an fpga"}, "must start with a letter or digit"),
        ({"runtimes": ["two words"]}, "write NAME or NAME:VERSION"),
        ({"devices": [{"id": "a", "paths": "dev/a"}]}, "must be absolute"),
        ({"devices": [{"id": name, "paths": "/dev/a"} for name in "ab"]}, "two devices have /dev/a"),
        ({"environment": {"RACKWISE_ALLOCATION_ID": "x"}}, "one of Rackwise's own"),
        ({"prepare": "echo 'open"}, "No closing quotation"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(cli, tmp_path, changes, words):
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump(fpga_config(tmp_path) | changes))
    result = cli("plugins", "serve", tmp_path / "bad.yaml", "--plugin-socket", tmp_path / "bad.sock")
    assert (result.status, words in result.err) == (2, True), result.err
