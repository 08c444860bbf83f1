"""What the whole suite does when a card, or the driver, goes wrong."""

import pynvml
import pytest

from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNHEALTHY, HEALTH_UNKNOWN
from rackwise.v1.inventory_pb2 import NODE_STATE_READY
from tests.processes import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flags():
    return ["--set=driver_timeout_seconds=1.5"]


def alerts_of(host, allocation):
    return " ".join(host.allocation_once(allocation, lambda now: now.alerts).alerts)


def test_passing_fault(host):
    held = host.hold("a", 0)
    for slot in (0, 1):
        host.double.update(slot, temperature=97)
    assert "97 °C" in host.device_once(0, HEALTH_UNHEALTHY).health_reason
    assert f"{host.uuids[0]} is unhealthy" in alerts_of(host, held)
    host.refused_for("is unhealthy", host.job("b", 1))
    for slot in (0, 1):
        host.double.update(slot, temperature=40)
    host.allocation_once(held, lambda now: not now.alerts)
    assert host.still_holds(held)
    assert host.hold("b").shards[0].devices[0].uuid == host.uuids[1]
    host.refused_for("GPUS_IN_USE", host.job("c"))


def test_blind_probe(host):
    held = host.hold("a", 0)
    host.double.update_host(errors={"nvmlDeviceGetCount_v2": pynvml.NVML_ERROR_UNKNOWN})
    for slot in (0, 1):
        host.double.update(slot, errors={"nvmlDeviceGetTotalEccErrors": pynvml.NVML_ERROR_UNKNOWN})
    eventually(lambda: "nvidia: the probe failed" in str(host.client.get_node(host.name).detection_notes))
    assert "it cannot be read" in host.device_once(1, HEALTH_UNKNOWN).health_reason
    host.refused_for("unknown health", host.job("b", 1))
    assert "unknown health" in alerts_of(host, held)
    assert host.still_holds(held)
    eventually(lambda: not host.readings())


def test_a_hung_driver_call_neither_stops_the_heartbeat_nor_passes_for_healthy(host):
    host.double.update(0, hang=True)
    assert "no answer" in host.device_once(0, HEALTH_UNKNOWN).health_reason
    assert host.double.has_hung(0)
    host.two_more_samples(1)
    assert host.uuids[0] not in host.readings()
    assert host.client.get_node(host.name).state == NODE_STATE_READY
    host.refused_for("GPU_UNHEALTHY", host.job("a", 0))
    assert host.still_holds(host.hold("b", 1))
    host.double.update(0, hang=False)
    assert not host.device_once(0, HEALTH_HEALTHY).fault_id


def test_an_applications_xid_leaves_the_card_in_service(host):
    revision = host.device(0).revision
    host.double.raise_xid(0, 31)
    eventually(lambda: '"xid": 31' in host.process.output)
    host.two_more_samples(0)
    assert host.device(0).revision == revision


def test_a_hardware_xid_quarantines_and_tells_the_holder_until_an_operator_clears_it(host):
    held = host.hold("a", 0)
    host.double.raise_xid(0, 79)
    assert host.device_once(0, HEALTH_QUARANTINED).health_reason == "the driver raised XID 79"
    assert "is quarantined (the driver raised XID 79)" in alerts_of(host, held)
    assert host.device(1).health == HEALTH_HEALTHY
    assert "is cleared of: the driver raised XID 79" in host.run("clear-quarantine", host.uuids[0]).stdout
    host.allocation_once(held, lambda now: not now.alerts)
    assert host.still_holds(held)


def test_clearing_a_healthy_or_unknown_card_changes_nothing(host):
    before = host.device(0)
    assert "is not quarantined" in host.run("clear-quarantine", host.uuids[0]).stdout
    unknown = host.run("clear-quarantine", "GPU-nowhere")
    assert (unknown.returncode, unknown.stderr) == (
        1,
        "error: there is no device GPU-nowhere\n`rackwise devices` lists them.\n",
    )
    assert host.device(0) == before


def test_a_card_that_falls_off_the_bus_is_quarantined_even_if_it_returns(host):
    held = host.hold("a", 0)
    host.double.update(0, lost=True)
    assert host.uuids[0] in alerts_of(host, held)
    eventually(lambda: "cannot be read" in str(host.client.get_node(host.name).detection_notes))
    host.double.update(0, lost=False)
    host.two_more_samples(0)
    assert "the driver lost it" in host.device_once(0, HEALTH_QUARANTINED).health_reason
