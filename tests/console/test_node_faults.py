"""What the console shows of faults: quarantines, repairs and a silent node."""

import re

import pytest
from playwright.sync_api import expect

from rackwise import Device, Node
from rackwise.v1.check_pb2 import REPAIR_METHOD_RESET, REPAIR_STATE_WAITING, Repair
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED
from rackwise.v1.inventory_pb2 import RegisterNodeRequest
from tests.console.browser import open_tab
from tests.deployments import Embedded
from tests.processes import free_address

pytestmark = [pytest.mark.browser, pytest.mark.slow]

FLEET = {"nodes": [{"name": "well", "gpus": 1, "model": "L4", "labels": {"rack": "r1"}}]}


@pytest.fixture(scope="module")
def address():
    return free_address()


@pytest.fixture(scope="module")
def up(chromium, address, tmp_path_factory):
    settings = {"console_listen": address, "silence_seconds": 3, "heartbeat_seconds": 0.5}
    with Embedded(tmp_path_factory.mktemp("up"), FLEET, **settings) as up:
        yield up


@pytest.fixture(scope="module")
def tab(chromium, up, address):
    with open_tab(chromium, f"http://{address}") as tab:
        expect(tab.domain("rack:r1")).to_be_visible()
        yield tab


def register(up, name, health, repair=None, **fields):
    """It sends no heartbeat afterwards."""
    device = Device(uuid=f"GPU-{name}", vendor="nvidia", model="L4", health=health, driver_version="580.65", **fields)
    with up.client() as client:
        client.call(RegisterNodeRequest(node=Node(name=name, host_id=name, devices=[device], repair=repair)))


def test_a_silent_nodes_gpus_are_not_called_healthy(tab, up):
    register(up, "mute", HEALTH_HEALTHY)
    tab.go("nodes")
    tab.main.get_by_label("Only silent").check()
    tab.press("Filter")
    expect(tab.row("mute")).to_contain_text(re.compile(r"Silent1 unknown.*Driver 580.65.*\d\d:\d\d$"))
    expect(tab.row("well")).to_have_count(0)
    tab.open("mute")
    expect(tab.row("GPU-mute")).to_contain_text("UnknownIts node does not report.")


def test_a_quarantined_gpu_says_why_shows_its_repair_and_is_cleared(tab, up):
    repair = Repair(id="r", state=REPAIR_STATE_WAITING, method=REPAIR_METHOD_RESET, cause="XID 79")
    repair.device_uuids.append("GPU-faulty")
    register(up, "faulty", HEALTH_QUARANTINED, repair, health_reason="XID 79", fault_id="f")
    tab.go("nodes")
    expect(tab.row("faulty")).to_contain_text("Repair: waiting")
    expect(tab.main.get_by_role("region", name="Checks and repairs")).to_contain_text("Out of servicefaulty")
    tab.go("nodes/faulty")
    expect(tab.main.get_by_role("region", name="Repair")).to_contain_text("MethodResetCauseXID 79Still outGPU-faulty")
    expect(tab.main.get_by_role("table")).to_contain_text("QuarantinedXID 79")
    tab.press("Clear quarantine: GPU-faulty")
    tab.confirm("Clear")
    with up.client() as client:
        assert client.get_device("GPU-faulty").cleared_fault_id == "f"
