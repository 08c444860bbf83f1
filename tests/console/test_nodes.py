"""The pages of nodes in Chromium, as an operator and as a tenant."""

import os
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.building import notice, open_building, problem_beside, racked
from tests.console.visitor import Visitor
from tests.processes import Server, eventually

pytestmark = [pytest.mark.browser, pytest.mark.slow]

HARDWARE = {
    "nodes": [
        racked("mig", "r1", model="A100-40GB"),
        racked("unproven", "r1", attestation="fail"),
        racked("serviced", "r2"),
        racked("spot", "r3", {"tier": "spot"}, count=2),
        racked("steady", "r3"),
        racked("fed", "r4", {"pdu": "a,b"}),
        racked("mover", "r5"),
        racked("leaky", "r6"),
        racked("checked", "r7"),
        {"name": "loose", "gpus": 1, "model": "L4"},
    ]
}


@pytest.fixture(scope="module")
def shared_building(chromium, tmp_path_factory):
    settings = ("check_programs=true", "heartbeat_seconds=1")
    with open_building(chromium, tmp_path_factory.mktemp("nodes"), HARDWARE, *settings) as opened:
        yield opened


def both_see(building, node, status):
    for tab in building.tabs:
        tab.go(f"nodes/{node}")
        expect(tab.main.locator(".heading .badge").first).to_have_text(status)


def names(tab):
    return tab.main.get_by_role("rowheader").locator("> a")


def test_nodes_are_filtered_and_show_each_gpus_health_owner_slots_and_verdict(building):
    tab = building.operator
    building.book("sliced", mig="3g.20gb", uuids="SIM-mig-1")
    tab.go("nodes")
    expect(tab.row("loose")).to_contain_text(re.compile(r"ReadySimulated.*Rackwise \d.*\d s ago"))
    tab.fill(tab.main, {"Domain": "rack:r11"})
    tab.press("Filter")
    expect(tab.main).to_contain_text("which no node is in; did you mean")
    tab.fill(tab.main, {"Domain": "rack:r1"})
    tab.press("Filter")
    expect(names(tab)).to_have_text(["mig", "unproven"])
    expect(tab.row("mig")).to_contain_text("1 idle, 1 in use")
    tab.open("mig")
    expect(tab.row("SIM-mig-1")).to_contain_text(re.compile("Healthy.*secret/sliced MIG 3g.20gb.*Passed"))
    expect(tab.row("SIM-mig-1").get_by_role("img")).to_have_accessible_name(re.compile(r"3g.20gb at \d: secret/sliced"))
    expect(tab.row("SIM-mig-0")).to_contain_text("Idle")
    tab.go("nodes/unproven")
    expect(tab.row("SIM-unproven-0")).to_contain_text("Failed")

    tenant = building.tenant
    tenant.go("nodes?search=MI&domain=rack:r1")
    expect(names(tenant)).to_have_text(["mig"])
    expect(tenant.row("mig")).to_contain_text("2 healthy")
    assert tenant.main.get_by_role("button").all_inner_texts() == ["Filter"]
    tenant.open("mig")
    expect(tenant.row("SIM-mig-1")).to_contain_text("Healthy")
    assert tenant.main.get_by_role("button").count() == 0


def test_a_node_is_drained_only_once_its_jobs_have_left(building):
    tab = building.operator
    process, slow = building.run("quick", "serviced"), building.book("slow", selector="rack=r2")
    both_see(building, "serviced", "Ready")
    tab.press("Take offline")
    expect(tab.dialog).to_contain_text("2 jobs will run on: secret/quick, secret/slow")
    tab.confirm("Take offline", {"Reason": "new fan"})
    both_see(building, "serviced", "Offline")
    expect(tab.main).to_contain_text(re.compile("It was taken offline: new fan.*Taken offline by olga"))
    assert process.is_running()
    tab.press("Drain")
    tab.confirm("Drain")
    notice(tab, "serviced is offline, and is being drained of 2 jobs.")
    eventually(lambda: not process.is_running())
    both_see(building, "serviced", "Draining")
    building.admin.release(slow)
    both_see(building, "serviced", "Drained")
    tab.press("Bring online")
    expect(tab.dialog).to_contain_text("olga took it offline")
    building.admin.bring_online(node="serviced")
    building.admin.take_offline(node="serviced", reason="smoke")
    tab.submit("Bring online")
    expect(tab.dialog).to_contain_text("admin took it offline (smoke).Nothing is done yet")
    tab.confirm("Bring online")
    both_see(building, "serviced", "Ready")

    tab.press("Take offline: SIM-serviced-1")
    tab.confirm("Take offline", {"Reason": "ECC errors"})
    both_see(building, "serviced", "Degraded")
    expect(tab.row("SIM-serviced-1")).to_contain_text("OfflineECC errors")
    tab.press("Bring online: SIM-serviced-1")
    building.admin.bring_online(uuid="SIM-serviced-1")
    tab.confirm("Bring online")
    notice(tab, "SIM-serviced-1 was already online.")


def test_a_node_is_not_ready_under_a_hold_or_with_every_feed_down(building):
    building.operator.go("nodes?domain=rack:r4")
    building.operator.press("Hold this domain")
    expect(building.operator.dialog).to_contain_text("1 node: fed")
    building.operator.confirm("Hold")
    both_see(building, "fed", "On hold")
    building.admin.unhold_domain("rack:r4")
    building.admin.mark_feed("pdu:a", down=True)
    both_see(building, "fed", "Ready")
    building.admin.mark_feed("pdu:b", down=True)
    both_see(building, "fed", "No power")
    for tab in building.tabs:
        tab.go("floor")
        expect(tab.domain("rack:fra/r4").locator(".notes .badge")).to_have_text("No power")
        expect(tab.main.get_by_role("region", name="Alarms")).to_contain_text("2 alarms")


def test_a_drain_from_the_list_takes_only_the_nodes_that_the_filter_shows(building):
    tab = building.operator
    evicted, spared = building.run("cheap", "spot1"), building.run("dear", "steady")
    tab.go("nodes?domain=rack:r3")
    tab.press("Drain this domain")
    expect(tab.dialog).to_contain_text("3 nodes: spot1, spot2, steady2 jobs will be evicted")
    tab.confirm("Cancel")
    tab.fill(tab.main, {"Labels": "tier=spot"})
    tab.press("Filter")
    expect(names(tab)).to_have_text(["spot1", "spot2"])
    assert tab.main.get_by_role("button", name="this domain").count() == 0
    tab.press("Take these offline")
    tab.confirm("Take offline")
    notice(tab, "2 nodes are offline.")
    assert evicted.is_running()
    tab.press("Drain these nodes")
    expect(tab.dialog).to_contain_text("2 nodes: spot1, spot21 job will be evicted: secret/cheap")
    building.admin.label_node("spot2", {"tier": "steady"})
    tab.submit("Drain")
    expect(tab.dialog).to_contain_text(re.compile("1 node: spot1.*what this affects has changed"))
    tab.confirm("Drain")
    notice(tab, "1 node is offline, and being drained of 1 job.")
    expect(tab.row("spot1")).to_contain_text("Drained")
    assert [evicted.is_running(), spared.is_running()] == [False, True]
    tab.go("nodes?search=spot")
    expect(tab.row("spot2")).to_contain_text("Offline")
    tab.press("Bring these online")
    tab.confirm("Bring online")
    notice(tab, "2 nodes are no longer offline.")
    assert list(building.admin.list_offline_marks()) == []


def test_a_change_to_several_nodes_says_how_far_it_came(building):
    with Visitor(building.fleet.url) as visitor:
        visitor.sign_in(building.fleet.admin_token)
        for nodes in (None, [], "steady", [7], [""], [f"n{index}" for index in range(1001)]):
            assert visitor.act("take-nodes-offline", nodes=nodes).status_code == 400, nodes
        assert visitor.act("bring-nodes-online", nodes=["gone"]).status_code == 404
        answer = visitor.act("take-nodes-offline", nodes=["steady", "gone"]).json()
    assert (answer["nodes"], building.admin.bring_online(node="steady").mark.node) == (1, "steady")
    assert answer["warnings"][0].startswith("It stopped with 1 of the 2 nodes left: there is no node gone")


def test_a_location_is_set_in_part_and_never_over_anothers_change(building):
    tab = building.operator
    tab.go("nodes/loose")
    tab.press("Set location")
    tab.submit("Save", {"Site": "ams", "Rack": "a1,a2", "PDUs": "p1, p2"})
    problem_beside(tab, "Rack", "Rack has several values")
    tab.confirm("Save", {"Rack": "a1"})
    notice(tab, "loose is in site ams, rack a1, pdu p1,p2.")
    expect(tab.main.get_by_role("link", name="PDU p2")).to_be_visible()
    tab.press("Set location")
    building.admin.label_node("loose", {"rack": "a7"})
    tab.submit("Save", {"Rack": "a9", "PDUs": ""})
    problem_beside(tab, "Rack", "Someone else has changed this to a7.")
    tab.confirm("Save")
    assert dict(building.admin.get_node("loose").operator_labels) == {"site": "ams", "rack": "a9"}


def test_a_move_into_a_draining_rack_names_the_jobs_that_it_evicts(building):
    tab, process = building.operator, building.run("aboard", "mover")
    tab.go("nodes/mover")
    tab.press("Set location")
    tab.fill(tab.dialog, {"Rack": "r6"})
    expect(tab.dialog).to_contain_text("1 job will move with it")
    building.admin.hold_domain("rack:r6", drain=True)
    tab.submit("Save")
    expect(tab.dialog).to_contain_text("rack:fra/r6, which is being drained.1 job will be evicted: secret/aboard")
    assert (building.admin.get_node("mover").labels["rack"], process.is_running()) == ("r5", True)
    tab.confirm("Save")
    both_see(building, "mover", "Drained")
    assert not process.is_running()

    tab.press("Set location")
    tab.fill(tab.dialog, {"Rack": "new"})
    expect(tab.dialog).to_contain_text("It leaves rack:fra/r6")
    tab.submit("Save")
    expect(tab.dialog).to_contain_text("Move it to a domain that has nodes, or tick Force.")
    tab.dialog.get_by_label("Force it").check()
    tab.confirm("Save")
    both_see(building, "mover", "Ready")


def test_a_check_is_asked_for_and_its_outcome_shown(building):
    tab = building.operator
    building.book("busy", uuids="SIM-checked-1")
    tab.go("nodes/checked")
    tab.press("Check")
    expect(tab.dialog).to_contain_text("1 job will finish first: secret/busy")
    tab.confirm("Check")
    notice(tab, "2 GPUs of checked will be checked.")
    expect(tab.row("SIM-checked-0")).to_contain_text(re.compile(r"Passed\d.*on request"))
    expect(tab.row("SIM-checked-1")).to_contain_text("Due once idle")
    tab.go("nodes?search=checked")
    expect(tab.row("checked")).to_contain_text("1 due")


def test_the_command_joins_a_node_exactly_as_printed(building, tmp_path):
    tab = building.operator
    tab.go("nodes")
    tab.press("Join a node")
    tab.submit("Get the command", {"Node's name": "newcomer", "Control plane's host": "127.0.0.1:80"})
    problem_beside(tab, "Control plane's host", "without a port")
    tab.submit("Get the command", {"Control plane's host": "127.0.0.1"})
    command = tab.dialog.locator("pre").text_content()
    assert building.peer_listen in command
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.press("Copy", tab.dialog)
    expect(tab.dialog).to_contain_text("Copied")
    assert tab.page.evaluate("navigator.clipboard.readText()") == command
    tab.confirm("Done")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {"PATH": path, "XDG_STATE_HOME": tmp_path}
    with Server(tmp_path / "node.log", f"exec {command}", program=("sh", "-c"), environment=environment) as node:
        node.wait_ready()
        expect(tab.row("newcomer")).to_contain_text("Ready")
