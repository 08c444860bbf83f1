"""What the node detects decides what the scheduler grants."""

import grpc
import pynvml
import pytest

from rackwise import RefusedError
from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING
from rackwise.v1.inventory_pb2 import WatchReadingsRequest
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from rackwise.v1.node_pb2 import GetDetectionRequest
from tests.node.backends.nvml_double import Gpu
from tests.processes import eventually

pytestmark = pytest.mark.slow

T4_SLOT = 7


@pytest.fixture(scope="module")
def gpus():
    """NVLink joins slots 1 and 5, and less well 0 and 2. The rest meet only across the CPUs."""
    nvlinks = {1: (5,) * 4, 5: (1,) * 4, 0: (2,), 2: (0,)}
    paths = dict.fromkeys(range(8), pynvml.NVML_TOPOLOGY_SYSTEM)
    t4 = Gpu(name="Tesla T4", memory_mib=15360, reserved_mib=450, mig_enabled=None, paths=paths)
    return [*(Gpu(nvlinks=nvlinks.get(slot, ()), paths=paths) for slot in range(7)), t4]


def uuids_of(allocation):
    return {grant.uuid for grant in allocation.shards[0].devices}


def test_drivers_share(host):
    first = host.hold("a", T4_SLOT, memory_mib=7680)
    with pytest.raises(RefusedError, match="7680"):
        host.client.allocate(host.job("b", T4_SLOT, memory_mib=7680))
    host.client.release(first)
    halves = [host.client.allocate(host.job(name, T4_SLOT, memory_mib=7455)) for name in ("c", "d")]
    assert [half.uuids for half in halves] == [[host.uuids[T4_SLOT]]] * 2


def test_renumbering(host):
    held = host.hold("a", 0)
    host.double.update_host(order=[1, 0, 2, 3, 4, 5, 6, 7], driver_version="580.200")
    eventually(lambda: host.device(0).driver_version == "580.200")
    assert host.still_holds(held)
    host.refused_for("GPUS_IN_USE", host.job("b", 0))
    assert host.client.prepare_shard(held).environment["CUDA_VISIBLE_DEVICES"] == host.uuids[0]
    assert host.client.prepare_shard(host.hold("b", 1)).environment["CUDA_VISIBLE_DEVICES"] == host.uuids[1]


def test_lost_gpus(host):
    held = host.hold("a", gpus=8)
    host.double.update_host(order=list(range(6)))
    eventually(lambda: host.device(7).state == DEVICE_STATE_MISSING)
    assert host.client.label_node(host.name, {"tier": "spot"}).enforced
    host.refused_for("GPUS_IN_USE", host.job("b", gpus=6))
    alerts = host.allocation_once(held, lambda now: len(now.alerts) == 2).alerts
    assert set(alerts) == {f"{uuid} is missing from node {host.name}" for uuid in host.uuids[6:]}
    assert host.still_holds(held)
    stats = host.client.get_stats()
    assert (stats.available_devices, stats.free_memory_mib) == (0, 0)
    assert all(value >= 0 for _, value in stats.ListFields() if isinstance(value, int))
    host.client.release(held)
    assert host.refusal(host.job("b", gpus=7))
    assert uuids_of(host.hold("b", gpus=6)) == set(host.uuids[:6])


def test_a_job_of_several_gpus_gets_the_best_connected(host):
    assert uuids_of(host.hold("a", gpus=2)) == {host.uuids[1], host.uuids[5]}
    assert uuids_of(host.hold("b", gpus=2)) == {host.uuids[0], host.uuids[2]}


def test_models_match_the_drivers_names(host):
    assert uuids_of(host.hold("a", models="t4")) == {host.uuids[T4_SLOT]}
    assert len(uuids_of(host.hold("b", gpus=7, models="H100"))) == 7


def test_the_socket_and_inventory_show_the_same_real_cards(host):
    detected = host.client.call(GetDetectionRequest()).detection.devices
    assert {device.uuid for device in detected} == {device.uuid for device in host.client.list_devices()}
    t4 = host.device(T4_SLOT)
    assert (t4.memory_mib, t4.grantable_memory_mib, t4.simulated) == (15360, 14910, False)


def test_detected_cards_are_attested_for_external_jobs_again_after_a_new_driver(host):
    before = next(host.client.list_verdicts()).snapshot_digest
    host.double.update_host(driver_version="590.1")
    eventually(lambda: next(host.client.list_verdicts()).snapshot_digest != before)
    assert len(uuids_of(host.hold("a", gpus=8, external=True))) == 8


def test_changing_readings_reach_their_readers_and_write_no_revision(host):
    def measured():
        return next(each for each in host.client.list_domains() if each.name == f"rack:{host.name}")

    revision = host.client.get_node(host.name).revision
    with grpc.insecure_channel(host.address, CHANNEL_OPTIONS) as channel:
        watch = InventoryServiceStub(channel).WatchReadings(WatchReadingsRequest(), timeout=30)
        next(watch)
        for slot in range(8):
            host.double.update(slot, power_watts=300, temperature=60 + slot, utilization=99)
        eventually(lambda: list(host.readings().values()) == [300] * 8)
        eventually(lambda: [each.power_watts for node in next(watch).nodes for each in node.readings] == [300] * 8)
    eventually(lambda: measured().measured_gpu_watts == 2400)
    assert measured().measured_gpus == 8
    assert host.client.get_node(host.name).revision == revision
