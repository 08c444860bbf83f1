"""The node service's side of DRA, on pretend NVIDIA cards, over its Unix socket."""

import os
import stat
from pathlib import Path

import grpc
import pytest

from rackwise.facts.kubernetes import CLAIM, device_name
from rackwise.runtime.startup import StartupError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_RELEASED, SHARD_STATE_CLAIMED
from rackwise.v1.node_pb2 import GetAssignmentRequest
from rackwise_node.drivers.kubelet.plugin import MAX_CLAIMS_IN_A_CALL, plugin_socket
from tests.kubernetes.kubelet import DRA, Kubelet, contract
from tests.node.backends.nvml_double import Gpu
from tests.node.driver_root import make_driver_root
from tests.node.gpu_host import GpuHost
from tests.processes import eventually

pytestmark = [pytest.mark.kubernetes, pytest.mark.slow]


class PodHost(GpuHost):
    def __init__(self, folder, kubelet):
        super().__init__(folder, [Gpu(memory_mib=2600, reserved_mib=100)] * 2)
        self.kubelet, self.root = kubelet, make_driver_root(folder / "host")

    def start(self):
        own = {"driver_root": self.root, "kubelet_driver_root": "/", "good_samples": 1, "allow_gpu_proof": False}
        super().start(*self.kubelet.flags, *(f"--set={key}={value}" for key, value in own.items()))
        self.kubelet.register()
        return self

    def book(self, uid, *slots, **needs):
        return self.hold(uid, *slots, annotations={CLAIM: uid}, **needs)


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    contract(DRA)
    with Kubelet() as kubelet, PodHost(tmp_path_factory.mktemp("pods"), kubelet) as started:
        yield started.start()


@pytest.fixture
def host(shared_host):
    yield shared_host
    for allocation in shared_host.client.list_allocations():
        shared_host.client.release(allocation)
    eventually(lambda: not list(shared_host.client.list_allocations()))
    assert not shared_host.kubelet.cdi_devices()


def test_it_registers_as_a_dra_plugin_on_a_socket_that_is_its_owners_alone(host):
    plugin = host.kubelet.plugin
    assert (plugin.type, plugin.name, plugin.supported_versions) == ("DRAPlugin", "gpu.rackwise.io", ["v1.DRAPlugin"])
    assert stat.S_IMODE(Path(plugin.endpoint).stat().st_mode) == 0o600


def test_each_claim_gets_its_own_devices_and_limits_whatever_the_order(host):
    small, large = host.book("small", 0, memory_mib=500), host.book("large", 0, memory_mib=1500)
    host.book("whole", 1)
    answers = host.kubelet.prepare("large", "unknown", "whole", "small")
    assert "has booked nothing on this node" in answers["unknown"].error
    for uid, allocation, limit in (("small", small, "0=500M"), ("large", large, "0=1500M")):
        variables = host.kubelet.edits_for(answers[uid])["env"]
        assert variables["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == limit
        assert variables["RACKWISE_ALLOCATION_ID"] == allocation.id
        assert host.client.get_allocation(allocation).shards[0].state == SHARD_STATE_CLAIMED

    (device,), edits = answers["whole"].devices, host.kubelet.edits_for(answers["whole"])
    assert (device.pool_name, device.device_name) == (host.name, device_name(host.uuids[1]))
    assert edits["env"]["CUDA_VISIBLE_DEVICES"] == host.uuids[1]
    # As the host has them, and not where the service's own container has them mounted.
    nodes, others = (
        {each["hostPath"] for each in host.kubelet.edits_for(answers[uid])["deviceNodes"]} for uid in ("whole", "small")
    )
    assert "/dev/nvidiactl" in nodes
    (own_card,) = nodes - others
    assert own_card.removeprefix("/dev/nvidia").isdigit()
    assert all(each["hostPath"].startswith(("/usr/", "/etc/")) for each in edits["mounts"])


def test_both_calls_can_be_repeated_and_unpreparing_releases_nothing(host):
    allocation = host.book("both", 0, 1)
    first = host.kubelet.prepare("both")
    assert len(first["both"].devices) == 2
    assert host.kubelet.prepare("both") == first
    for _ in range(2):
        assert not any(each.error for each in host.kubelet.unprepare("both", "never-prepared").values())
        assert not host.kubelet.cdi_devices()
    assert host.client.get_allocation(allocation).state == ALLOCATION_STATE_ACTIVE


def test_a_spec_outlasts_a_crash_and_an_eviction_but_not_its_allocation(host):
    kept, ended = host.book("kept", 0), host.book("ended", 1)
    before = host.kubelet.prepare("kept", "ended")
    host.client.evict(kept, grace=600)
    host.kill()
    host.start()
    assert host.kubelet.prepare("kept", "ended") == before
    host.client.release(ended)
    host.allocation_once(ended, lambda now: now.state == ALLOCATION_STATE_RELEASED)
    assert list(host.kubelet.cdi_devices()) == [f"rackwise.io/claim={kept.id}"]


def test_of_two_bookings_for_one_claim_neither_is_guessed_at(host):
    """As when two bridges each book a pod of one named claim."""
    stray, own = host.hold("stray", 0, annotations={CLAIM: "twice"}), host.book("twice", 1)
    eventually(lambda: len(host.client.call(GetAssignmentRequest()).assignment.shards) == 2)
    assert "must wait until one is left" in host.kubelet.prepare("twice")["twice"].error
    host.client.release(stray)
    answer = eventually(lambda: not (now := host.kubelet.prepare("twice")["twice"]).error and now)
    assert host.kubelet.edits_for(answer)["env"]["RACKWISE_ALLOCATION_ID"] == own.id


def test_a_spec_from_before_a_reboot_is_made_anew(host):
    host.book("old", 0)
    edits = host.kubelet.edits_for(host.kubelet.prepare("old")["old"])
    (spec,) = host.kubelet.cdi_folder.iterdir()
    spec.write_text("{}")
    os.utime(spec, (0, 0))
    assert host.kubelet.edits_for(host.kubelet.prepare("old")["old"]) == edits


def test_a_card_that_fails_is_not_handed_over_and_the_kubelet_is_told_why(host):
    host.book("lost", 0)
    host.double.update(0, lost=True)
    try:
        error = host.kubelet.prepare("lost")["lost"].error
        assert error.startswith((f"{host.uuids[0]} is quarantined", f"{host.uuids[0]} is missing"))
        assert not host.kubelet.cdi_devices()
    finally:
        host.restore()


def test_bad_calls_are_refused(host):
    for call in (host.kubelet.prepare, host.kubelet.unprepare):
        assert "must have 1 to 63 letters" in call("../x")["../x"].error
        with pytest.raises(grpc.RpcError, match="the limit is 64"):
            call(*map(str, range(MAX_CLAIMS_IN_A_CALL + 1)))


def test_a_folder_that_is_not_a_kubelets_stops_the_start(tmp_path):
    with pytest.raises(StartupError, match="has no plugins_registry"):
        plugin_socket(tmp_path)
