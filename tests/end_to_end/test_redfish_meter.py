"""`rackwise up` polls a PDU over Redfish, and its reading decides what is granted."""

import pytest

from rackwise import RefusedError, job
from tests.deployments import Embedded
from tests.facility.redfish.device import Device, hang, metrics
from tests.processes import eventually

pytestmark = pytest.mark.slow

PATH = "/redfish/v1/PowerEquipment/RackPDUs/1/Metrics"
FLEET = {
    "nodes": [{"name": "n", "gpus": 2, "model": "H100-80GB", "labels": {"site": "fra", "pdu": "p1"}}],
    "budgets": [{"domain": "pdu:p1", "cap_watts": 5000}],
}


@pytest.fixture
def pdu():
    device = Device({PATH: metrics(4400)})
    yield device
    device.stop()


def test_a_reading_refuses_a_job_and_still_does_while_its_meter_hangs(tmp_path, database, pdu):
    config = {
        "redfish_meters": [{"url": pdu.origin + PATH, "pdu": "p1"}],
        "redfish_poll_seconds": 0.05,
        "redfish_timeout_seconds": 0.5,
        "meter_silence_seconds": 0.5,
    }
    with Embedded(tmp_path, FLEET, config, database=database) as suite, suite.client() as client:
        eventually(lambda: client.explain(job("j")).reason)
        with pytest.raises(RefusedError, match=r"pdu:fra/p1 has 4\.4 kW in use against a limit of 5 kW"):
            client.allocate(job("j"))

        pdu.routes[PATH] = hang
        (meter,) = eventually(lambda: [meter for meter in client.list_meters(only_silent=True) if meter.error])
        assert (meter.subject, meter.watts) == ("pdu:fra/p1", 4400)
        eventually(lambda: "silent meter on pdu:fra/p1" in client.explain(job("j")).message)
        with pytest.raises(RefusedError, match=r"4\.4 kW in use"):
            client.allocate(job("j"))

        pdu.routes[PATH] = metrics(100)
        eventually(lambda: not client.explain(job("j")).reason)
        assert client.allocate(job("j")).allocation.shards[0].node == "n"
