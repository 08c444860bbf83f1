"""Each view and each action in Chromium, against a secured server: as an admin, a tenant and a viewer."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from rackwise.v1 import allocation_pb2 as states
from tests.console.browser import open_tab
from tests.deployments import write_fleet
from tests.processes import Server

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
CHANGES = re.compile("Hold|Drain|Budget|Join|location|offline|Create|Give|Edit|Add|Delete|Evict")


def state_of(fleet, allocation):
    return fleet.admin.get_allocation(allocation.id).state


def test_the_floor_follows_power_live_and_sets_budgets(fleet, tab, start):
    tab.go("floor")
    expect(tab.main.get_by_role("heading", name="Site fra")).to_be_visible()
    expect(tab.main).to_contain_text("Simulated fleet")
    expect(rack := tab.domain("rack:fra/1/r7")).to_contain_text("0 W · no limit")
    tab.press("Budget: Rack r7")
    for typed, shown in (("18,5 kW", "= 18.5 kW"), ("18000", "= 18 kW")):
        tab.fill(tab.dialog, {"Cap": typed})
        expect(tab.dialog).to_contain_text(shown)
    for fields, problem in (
        ({"Cap": "abc"}, "Cap is 'abc', which is not a number"),
        ({"Cap": "0"}, "Cap must be above 0"),
        ({"Cap": " "}, "Cap is empty"),
        ({"Cap": "1 kW", "Margin": " "}, "Margin is empty"),
        ({"Cap": "1 kW", "Margin": "2,5"}, "Margin is 2,5, which is finer than can be counted"),
    ):
        tab.submit("Save", fields)
        expect(tab.dialog.get_by_role("alert")).to_contain_text(problem)
    tab.confirm("Save", {"Cap": "0,5 kW", "Margin": "20"})
    expect(tab.page.get_by_text("The budget of rack:fra/1/r7 is 500 W, with a margin of 20%.")).to_be_visible()
    expect(rack).to_contain_text("0 W of 400 W")
    start("draws", selector="rack=r7")
    expect(rack).to_contain_text("100 W of 400 W")
    expect(rack.get_by_role("meter")).to_have_attribute("aria-valuenow", "100")
    tab.press("Budget: Rack r7")
    tab.confirm("Save", {"Cap": "none"})
    expect(rack).to_contain_text("100 W · no limit")


def test_a_rack_is_held_drained_and_let_back_in_and_its_reason_stays_text(fleet, tab, start):
    running = start("on-r2", selector="rack=r2")
    tab.go("floor")
    tab.press("Hold: Rack r2")
    tab.submit("Hold", {"Reason": MARKUP, "Until": "2001-01-01T00:00"})
    expect(tab.dialog.get_by_role("alert")).to_contain_text("must be in the future")
    tab.confirm("Hold", {"Until": ""})
    expect(rack := tab.domain("rack:fra/1/r2")).to_contain_text(f"On hold {MARKUP}")
    assert (rack.locator("img, b").count(), state_of(fleet, running)) == (0, states.ALLOCATION_STATE_ACTIVE)

    tab.press("Drain: Rack r2")
    tab.confirm("Drain", {"Reason": "leak", "Grace": "50m"})
    expect(rack).to_contain_text(re.compile("Draining leak.*1 job still here"))
    assert state_of(fleet, running) == states.ALLOCATION_STATE_EVICTING
    evicting = fleet.admin.get_allocation(running.id)
    assert evicting.eviction_deadline.seconds - evicting.eviction_time.seconds == pytest.approx(3000, abs=1)
    tab.press("Lift hold: Rack r2")
    tab.dialog.get_by_label("Which").select_option(label="Drain (leak)")
    tab.confirm("Lift")
    expect(rack).not_to_contain_text("leak")
    expect(rack).to_contain_text("On hold")
    tab.press("Lift hold: Rack r2")
    tab.confirm("Lift")
    expect(rack).not_to_contain_text("On hold")


def test_nodes_are_filtered_by_domain_and_show_each_gpus_health_owner_slots_and_verdict(tab, start):
    start("sliced", tenant="research", mig="3g.20gb", uuids="SIM-mig-1")
    tab.go("nodes")
    expect(tab.row("loose")).to_contain_text("Simulated")
    tab.fill(tab.main, {"Domain": "rack:r11"})
    tab.press("Filter")
    expect(tab.main.get_by_role("alert")).to_contain_text("which no node is in; did you mean")
    tab.fill(tab.main, {"Domain": "rack:r1"})
    tab.press("Filter")
    expect(tab.main.get_by_role("rowheader")).to_have_text(["mig", "unproven"])
    expect(tab.row("mig")).to_contain_text("1 idle, 1 in use")
    tab.open("mig")
    expect(tab.row("SIM-mig-1")).to_contain_text(re.compile("Healthy.*research/sliced MIG 3g.20gb.*Passed"))
    expect(tab.row("SIM-mig-1").get_by_role("img")).to_have_accessible_name(
        re.compile(r"3g.20gb at \d: research/sliced")
    )
    expect(tab.row("SIM-mig-0")).to_contain_text("Idle")
    tab.go("nodes")
    tab.fill(tab.main, {"Node": "unproven"})
    tab.press("Open")
    expect(tab.row("SIM-unproven-0")).to_contain_text("Failed")


def test_a_node_is_given_a_location_and_loses_part_of_it(fleet, tab):
    tab.go("nodes/loose")
    tab.press("Set location")
    tab.confirm("Save", {"Site": "ams", "Rack": "a1", "PDUs": "p1, p2"})
    expect(tab.main.get_by_role("link", name="PDU p2")).to_be_visible()
    assert dict(fleet.admin.get_node("loose").labels) == {"site": "ams", "rack": "a1", "pdu": "p1,p2"}
    tab.press("Set location")
    tab.confirm("Save", {"PDUs": ""})
    assert dict(fleet.admin.get_node("loose").operator_labels) == {"site": "ams", "rack": "a1"}


def test_a_node_is_held_drained_and_brought_back_and_one_gpu_goes_offline(fleet, tab, start):
    running = start("in-the-way", uuids="SIM-serviced-0")
    tab.go("nodes/serviced")
    tab.press("Take offline")
    tab.submit("Take offline")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("held by default/in-the-way")
    tab.confirm("Cancel")
    tab.press("Hold")
    tab.confirm("Hold", {"Reason": "new fan"})
    expect(tab.main).to_contain_text(re.compile("Taken offline by admin .*: new fan"))
    assert state_of(fleet, running) == states.ALLOCATION_STATE_ACTIVE
    tab.press("Drain")
    tab.confirm("Drain")
    expect(tab.row("SIM-serviced-0")).to_contain_text("Evicting")
    tab.press("Bring online")
    tab.confirm("Bring online")

    tab.press("Take offline: SIM-serviced-1")
    tab.confirm("Take offline", {"Reason": "ECC errors"})
    expect(tab.row("SIM-serviced-1")).to_contain_text("ECC errors")
    assert [mark.device_uuid for mark in fleet.admin.list_offline_marks()] == ["SIM-serviced-1"]
    tab.press("Bring online: SIM-serviced-1")
    tab.confirm("Bring online")
    assert list(fleet.admin.list_offline_marks()) == []


def test_the_command_that_it_gives_joins_a_node(tab, tmp_path):
    tab.go("nodes")
    tab.press("Join a node")
    tab.submit("Get the command", {"Node's name": "newcomer"})
    program, *arguments = shlex.split(tab.dialog.locator("pre").text_content())
    tab.confirm("Done")
    hardware = write_fleet(tmp_path, {"nodes": [{"name": "newcomer", "gpus": 1, "model": "P4"}]})
    with Server(tmp_path / "node.log", *arguments, "--state", tmp_path / "state", "--simulate", hardware) as node:
        node.wait_ready()
        expect(tab.row("newcomer")).to_contain_text("1 × P4")  # noqa: RUF001
    assert program == "rackwise"


def test_jobs_show_why_they_run_or_wait_and_can_be_ended(fleet, tab, start):
    running, waiting = start(MARKUP, tenant="research", models="T4"), start("next", tenant="apps", models="T4")
    tab.go("jobs")
    tab.open(MARKUP)
    expect(tab.main).to_contain_text(re.compile("Why it went there.*nodes considered.*T4.*SIM-tight"))
    tab.press("Evict")
    tab.confirm("Evict", {"Reason": "make room"})
    expect(tab.main).to_contain_text("Evicted: make room")

    tab.go("jobs")
    tab.main.get_by_role("link", name="Queued 1").click()
    expect(tab.row("next")).to_contain_text(re.compile("Power limit.*rack:fra/1/r5"))
    tab.open("next")
    expect(tab.main).to_contain_text("It is number 1 in its pool's queue")
    tab.press("Leave the queue")
    tab.confirm("Leave the queue")
    tab.go(f"jobs/{running.id}")
    tab.press("Release")
    tab.confirm("Release")
    assert {state_of(fleet, running), state_of(fleet, waiting)} == {states.ALLOCATION_STATE_RELEASED}


def test_the_form_says_whether_a_job_would_fit_and_books_nothing(fleet, tab):
    tab.go("jobs")
    form = tab.main.get_by_role("complementary", name="Would this fit?")
    form.get_by_text("More").click()
    for fields, answer in (
        ({"GPUs per node": "8"}, "It fitsOn jobs, booking 800 W"),
        ({"GPUs per node": "2", "Models": "T4"}, re.compile("does not fit: Power limit.*rack:fra/1/r5")),
        ({"Models": "", "As": "mig", "Profile or tier": "2g.10gb"}, "It fitsOn mig"),
        ({"As": "mps", "Compute": "50%", "Node labels": "rack=r6"}, "It fitsOn jobs"),
        ({"Prefer within": "rack, rack"}, "repeats rack"),
        ({"Prefer within": "rack, room", "Segment size": "1"}, "has no nvlink-domain label"),
        ({"Segment within one": "rack"}, "It fitsOn jobs"),
        ({"Pool": "missing"}, "There is no pool missing"),
    ):
        tab.fill(form, fields)
        tab.press("Check")
        expect(form).to_contain_text(answer)
    assert list(fleet.admin.list_allocations()) == []


def test_a_tenant_sees_only_its_own_jobs_until_its_token_is_revoked(chromium, fleet, start):
    own = start("ours", tenant="research", user="ana", mig="small")
    other = start("secret-plan", tenant="apps", mig="small")
    start("first", tenant="apps", models="T4")
    start("secret-wait", tenant="apps", models="T4")
    with open_tab(chromium, fleet.url) as tab:
        tab.sign_in(fleet.token("ana", "tenant-user", "research"))
        for address, text in {
            "floor": "Limit 1 kW",
            "nodes": "2 healthy",
            "nodes/mig": "SIM-mig-0",
            "jobs": "ours",
            "jobs?node=mig": "ours",
            "jobs?show=queued": "Nothing is waiting",
            "pools": "Sharing ratio",
            "tenants": "of 16",
            f"jobs/{other.id}": "Not found",
        }.items():
            tab.go(address)
            expect(tab.main).to_contain_text(text)
            assert not re.search("secret|apps", tab.page.content()), address
            assert tab.main.get_by_role("button", name=CHANGES).count() == 0, address
        tab.go("jobs?tenant=apps")
        expect(tab.main).to_contain_text("Your role may not see this")
        tab.press("Check")
        expect(tab.main).to_contain_text("It fits")
        tab.go(f"jobs/{own.id}")
        tab.press("Release")
        tab.confirm("Release")
        assert state_of(fleet, own) == states.ALLOCATION_STATE_RELEASED

        fleet.admin.revoke_credentials("research/ana")
        expect(tab.page.get_by_text("Your token was revoked")).to_be_visible()
        assert "ours" not in tab.page.content()

        tab.page.get_by_label("Token").fill("rw_" + "0" * 64)
        tab.press("Sign in")
        expect(tab.main.locator("form").get_by_role("alert")).to_be_visible()
        tab.sign_in(fleet.token("vera", "viewer"))
        tab.go("nodes/mig")
        tab.page.reload()
        expect(tab.main).to_contain_text("apps/secret-plan")
        assert tab.main.get_by_role("button").count() == 0
        tab.press("Sign out", tab.page)
        expect(tab.page.get_by_label("Token")).to_be_visible()
