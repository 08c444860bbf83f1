"""Device operations on the node's socket, and `rackwise doctor` and `top` beside a running node."""

import stat

import psutil
import pynvml
import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError
from rackwise.v1.device_pb2 import HEALTH_QUARANTINED, HEALTH_UNHEALTHY
from rackwise.v1.node_pb2 import (
    AllocateDeviceMemoryRequest,
    FreeDeviceMemoryRequest,
    GetAssignmentRequest,
    SetPowerLimitRequest,
)
from tests.processes import eventually

pytestmark = pytest.mark.slow


def hold_and_tell_the_node(host, slot):
    host.hold("a", slot)
    eventually(lambda: host.client.call(GetAssignmentRequest()).assignment.shards)


def findings(host, *, status):
    """The grades and results by subject."""
    by_subject = {}
    for finding in host.run_json("doctor", status=status)["findings"]:
        assert finding["fix"] or finding["grade"] != "fail"
        by_subject.setdefault(finding["subject"], []).append(f"{finding['grade']}: {finding['result']}")
    return by_subject


def test_only_its_owner_can_open_the_socket(host):
    assert stat.S_IMODE(host.socket.stat().st_mode) == 0o600


def test_memory_is_taken_and_freed_once_by_its_handle(host):
    handle = host.client.call(AllocateDeviceMemoryRequest(device_uuid=host.uuids[1], size_mib=8)).handle
    assert (host.double.allocated_mib(0), host.double.allocated_mib(1)) == (0, 8)
    host.client.call(FreeDeviceMemoryRequest(handle=handle))
    assert (host.double.allocated_mib(1), host.double.context_retains(1)) == (0, 0)
    with pytest.raises(NotFoundError):
        host.client.call(FreeDeviceMemoryRequest(handle=handle))


def test_the_service_never_initialises_cuda_and_each_of_its_children_sees_one_card(host):
    earlier = host.double.cuda_users()
    for uuid in host.uuids:
        handle = host.client.call(AllocateDeviceMemoryRequest(device_uuid=uuid, size_mib=1)).handle
        host.client.call(FreeDeviceMemoryRequest(handle=handle))
    users = host.double.cuda_users()
    assert set(users.values()) == set(host.uuids)
    assert not any(map(psutil.pid_exists, users.keys() - earlier.keys()))
    assert host.process.process.pid not in users


def test_a_power_limit_reaches_the_card_and_the_next_grant(host):
    response = host.run_json("devices", "set", host.uuids[1], "--power-limit", "0.45kW")
    assert response["device"]["powerLimitWatts"] == host.double.power_limit_watts(1) == 450
    eventually(lambda: host.client.validate(host.job("a", 1)).shards[0].power_watts == 450)


@pytest.mark.parametrize(("size_mib", "watts"), [(0, 199), (-1, 0), (81560, 701)])
def test_amounts_outside_the_cards_range_are_refused(host, size_mib, watts):
    with pytest.raises(InvalidArgumentError, match="from 1 to 81559"):
        host.client.call(AllocateDeviceMemoryRequest(device_uuid=host.uuids[0], size_mib=size_mib))
    with pytest.raises(InvalidArgumentError, match="from 200 to 700"):
        host.client.call(SetPowerLimitRequest(device_uuid=host.uuids[0], watts=watts))
    assert (host.double.allocated_mib(0), host.double.power_limit_watts(0)) == (0, 700)


def test_a_held_or_unknown_card_is_not_operated_on(host):
    hold_and_tell_the_node(host, 0)
    for uuid, error in ((host.uuids[0], FailedPreconditionError), ("GPU-nowhere", NotFoundError)):
        with pytest.raises(error, match=uuid):
            host.client.call(AllocateDeviceMemoryRequest(device_uuid=uuid, size_mib=1))
        with pytest.raises(error, match=uuid):
            host.client.call(SetPowerLimitRequest(device_uuid=uuid, watts=300))
    assert (host.double.allocated_mib(0), host.double.power_limit_watts(0)) == (0, 700)


def test_a_limit_that_the_driver_refuses_is_not_reported(host):
    host.double.update(0, errors={"nvmlDeviceSetPowerManagementLimit": pynvml.NVML_ERROR_NO_PERMISSION})
    with pytest.raises(FailedPreconditionError) as refusal:
        host.client.call(SetPowerLimitRequest(device_uuid=host.uuids[0], watts=300))
    assert (refusal.value.reason, host.device(0).power_limit_watts) == ("DEVICE_FAILED", 700)


def test_doctor_tests_idle_cards_and_leaves_held_ones_alone(host):
    hold_and_tell_the_node(host, 0)
    found = findings(host, status=0)
    assert found["nvidia"] == ["ok: 2 found by NVML"]
    assert found[host.uuids[0]][-1] == f"skip: no memory test: {host.uuids[0]} is held by a job"
    assert found[host.uuids[1]][-1] == "ok: 64 MiB held what was written to it"
    assert found["node service"] == ["ok: it is running, with 2 GPUs"]
    assert found["control plane"] == [f"ok: the scheduler answers at {host.address}"]
    assert host.double.allocated_mib(1) == 0
    assert set(host.double.cuda_users().values()) <= set(host.uuids)
    assert host.process.process.pid not in host.double.cuda_users()


def test_doctor_fails_on_bad_memory_and_on_a_quarantine(host):
    host.double.update(0, corrupts_memory=True)
    host.double.raise_xid(1, 48)
    host.device_once(1, HEALTH_QUARANTINED)
    found = findings(host, status=1)
    assert found[host.uuids[0]][-1].startswith("fail: the memory test failed")
    assert "fail: it is quarantined: the driver raised XID 48" in found[host.uuids[1]]
    assert host.double.allocated_mib(0) == 0


def test_doctor_fails_on_a_card_that_has_gone_from_the_host(host):
    host.double.update(1, lost=True)
    eventually(lambda: "cannot be read" in str(host.client.get_node(host.name).detection_notes))
    assert findings(host, status=1)[host.uuids[1]][0].startswith("fail: it is missing")


def test_top_shows_readings_and_holders_with_troubled_cards_first(host):
    host.hold("train", 0, tenant="acme")
    host.double.update(0, power_watts=70)
    host.double.update(1, temperature=99)
    host.device_once(1, HEALTH_UNHEALTHY)
    host.two_more_samples(1)
    _header, troubled, held = host.run("top").stdout.splitlines()
    assert all(cell in troubled for cell in (host.uuids[1], "unhealthy", "99 °C", "102 / "))
    assert all(cell in held for cell in (host.uuids[0], "35 °C", "70 / 700 W", "acme/train"))
    (node,) = host.run_json("top")["nodes"]
    assert {reading["temperatureCelsius"] for reading in node["readings"]} == {35, 99}
    assert host.run_json("top", "-l", "rack=elsewhere") == {"nodes": []}
