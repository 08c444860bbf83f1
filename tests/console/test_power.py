"""The floor and the pages of power in Chromium, as an operator and as a tenant."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.power_pb2 import Budget
from tests.console.browser import open_tab
from tests.console.building import MARKUP, notice, open_building, page_of, problem_beside, racked
from tests.console.visitor import Visitor
from tests.processes import eventually

pytestmark = [pytest.mark.browser, pytest.mark.slow]

RACKS = ("budgeted", "contested", "curtailed", "drained", "over", "planned")
HARDWARE = {
    "nodes": [
        *(racked(f"{rack}-n", rack) for rack in RACKS),
        racked("shared-n", "shared", count=2, model="H100-80GB", power_limit_watts=700, min_power_limit_watts=200),
    ],
    "budgets": [
        *({"domain": f"rack:{rack}", "cap_watts": 1000} for rack in ("contested", "curtailed", "over")),
        {"domain": "rack:shared", "cap_watts": 2400, "share_power": True},
    ],
}


@pytest.fixture(scope="module")
def shared_building(chromium, tmp_path_factory):
    with open_building(chromium, tmp_path_factory.mktemp("power"), HARDWARE) as opened:
        yield opened


def stored(building, name):
    return next(each for each in building.admin.list_domains() if each.name == name)


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M")


def test_the_floor_follows_power_live_and_sets_budgets(building):
    tab = building.operator
    tab.go("floor")
    expect(tab.main).to_contain_text("Simulated fleet")
    expect(rack := tab.domain("rack:fra/budgeted")).to_contain_text("0 W · no limit")
    tab.press("Budget: Rack budgeted")
    tab.fill(tab.dialog, {"Cap": "18,5 kW"})
    expect(tab.dialog).to_contain_text(re.compile(r"= 18.5 kW.*A limit of 18.5 kW for 1 node"))
    tab.fill(tab.dialog, {"Cap": "0"})
    expect(tab.dialog.locator(".affects")).to_be_empty()
    for fields, label, problem in (
        ({"Cap": "abc"}, "Cap", "Cap is 'abc', which is not a number"),
        ({"Cap": "0"}, "Cap", "Cap must be above 0"),
        ({"Cap": " "}, "Cap", "Cap is empty"),
        ({"Cap": "1 kW", "Margin": "2,5"}, "Margin", "Margin is 2,5, which is finer than can be counted"),
        ({"Margin": "100"}, "Margin", re.compile("^Margin .*99")),
    ):
        tab.submit("Save", fields)
        problem_beside(tab, label, problem)
    tab.confirm("Save", {"Cap": "0,5 kW", "Margin": "20"})
    notice(tab, "The budget of rack:fra/budgeted is 500 W, with a margin of 20%.")
    building.book("draws", selector="rack=budgeted")
    expect(rack).to_contain_text(re.compile("100 W of 400 W300 W free.*Cap 500 W, margin 20%"))
    building.tenant.go("floor")
    expect(building.tenant.domain("rack:fra/budgeted")).to_have_text("Rack budgeted1 nodeLimit 400 W")
    tab.press("Budget: Rack budgeted")
    tab.confirm("Save", {"Margin": "0"})
    expect(rack).to_contain_text("Cap 500 W, no margin")
    tab.press("Budget: Rack budgeted")
    tab.confirm("Save", {"Cap": "none"})
    expect(rack).to_contain_text("100 W · no limit")


def test_two_people_edit_a_budget_at_once(chromium, building):
    name, first = "rack:fra/contested", building.operator

    def both_open_it(shown):
        for tab in (first, second):
            expect(tab.main).to_contain_text(shown)
            tab.press(f"Budget: {name}")

    def budget():
        return stored(building, name).budget

    with open_tab(chromium, building.fleet.url) as second:
        second.sign_in(building.fleet.admin_token)
        for tab in (first, second):
            tab.go(page_of(name))
        both_open_it("Cap 1 kW, no margin")
        first.confirm("Save", {"Cap": "2 kW"})
        second.confirm("Save", {"Margin": "10"})
        notice(second, "is 2 kW, with a margin of 10%")

        both_open_it("Cap 2 kW, margin 10%")
        first.confirm("Save", {"Cap": "3 kW", "Margin": "5"})
        second.submit("Save", {"Cap": "4 kW"})
        problem_beside(second, "Cap", "Someone else has changed this to 3 kW.")
        expect(second.dialog.get_by_label("Margin")).to_have_value("5%")
        assert budget().cap_watts == 3000
        second.confirm("Save")
        assert (budget().cap_watts, budget().margin_percent) == (4000, 5)


def test_an_alarm_comes_first_and_both_roles_see_one_status(building):
    name, tab = "rack:fra/over", building.operator
    building.book("hungry", gpus=2, selector="rack=over")
    tab.go("power")
    tab.press(f"Budget: {name}")
    tab.fill(tab.dialog, {"Cap": "150 W"})
    expect(tab.dialog).to_contain_text("That is 50 W too little. It will take no new jobs.")
    tab.confirm("Save")
    expect(tab.main.get_by_role("row").nth(1)).to_contain_text(re.compile(f"{name}.*50 W over"))
    for each, alarm in zip(building.tabs, ("is 50 W over its limit", "is over its limit"), strict=True):
        for address in ("floor", "power"):
            each.go(address)
            expect(alarms := each.main.get_by_role("region", name="Alarms")).to_contain_text(f"{name} {alarm} of 150 W")
            expect(alarms).to_be_in_viewport()
        expect(each.row(name)).to_contain_text("Over its limit")
        each.go("nodes/over-n")
        expect(each.main).to_contain_text(re.compile(f"No headroom.*while {name} is over its limit"))
    tab.go("power")
    building.admin.apply_budgets([Budget(domain=name, cap_watts=1000)])
    expect(tab.row(name)).to_contain_text("Ready800 W")
    expect(tab.main.get_by_role("region", name="Alarms")).to_have_count(0)


def test_a_domain_has_a_chart_and_its_watts_by_node_and_a_tenant_only_its_limit(building):
    name, tab = "rack:fra/shared", building.operator
    for node in (1, 2):
        building.book(f"wide-{node}", gpus=2, uuids=[f"SIM-shared-n{node}-{slot}" for slot in (0, 1)])
    tab.go("power")
    tab.fill(tab.main, {"Domain": "SHAR"})
    tab.press("Search")
    expect(tab.main).to_contain_text("1 domain")
    tab.open(name)
    chart = tab.main.get_by_role("img", name="Draw and limit")
    expect(chart).to_have_accessible_name(re.compile("Booked 1.4 kW, With the cards at their limits 2.4 kW, Limit 2.4"))
    by_node = tab.main.get_by_role("img", name="Cards' power limits")
    expect(by_node).to_have_accessible_name(re.compile("shared-n1 1.2 kW, shared-n2 1.2 kW"))
    is_painted = "of => of.getContext('2d').getImageData(0, 0, of.width, of.height).data.some(Boolean)"
    eventually(lambda: chart.locator("canvas").evaluate(is_painted))
    expect(tab.main.get_by_role("table", name="Watts by node")).to_contain_text(re.compile("of 1.4 kW.*secret/wide-1"))
    tab.open("12 hours")
    expect(tab.main).to_contain_text("Each point is the highest of 4 min")
    tab.page.set_viewport_size({"width": 390, "height": 800})
    eventually(lambda: chart.locator("canvas").evaluate("of => of.clientWidth") < 390 and tab.overflow() == 0)
    tab.page.set_viewport_size({"width": 1280, "height": 800})

    building.tenant.go(page_of(name))
    expect(building.tenant.main).to_contain_text("Limit2.4 kW")
    assert building.tenant.main.locator("button, watts-chart, table").count() == 0


def test_the_views_give_a_tenant_no_watts_in_use_and_refuse_a_senseless_address(building):
    building.book("hidden", selector="rack=contested")
    with Visitor(building.fleet.url) as visitor:
        visitor.sign_in(building.fleet.token("bo", "tenant-user", "research"))
        for view in ("floor", "power", "domain"):
            text = visitor.view(view, name="rack:fra/contested").raise_for_status().text
            assert not re.search("secret|hidden|used_watts|draw_watts|headroom", text), view
        assert visitor.act("preview-nodes", search="contested").status_code == 403
        assert visitor.view("domain", name="rack:nowhere").status_code == 404
        assert visitor.view("domain", name="site:fra", span="1y").status_code == 400
        assert visitor.view("power", page="-1").status_code == 400


def test_maintenance_is_planned_shown_to_tenants_and_called_off(building):
    name, tab, tenant = "rack:fra/planned", building.operator, building.tenant
    running = building.book("stays", selector="rack=planned")
    for each in building.tabs:
        each.go("power?search=planned")
    tab.press(f"Plan maintenance: {name}")
    for fields, label, problem in (
        ({}, "From", "From is empty"),
        ({"From": in_hours(-2)}, "From", "From has already passed"),
        ({"From": in_hours(24), "Until": in_hours(23)}, "Until", re.compile("^Until must be .*after From")),
    ):
        tab.submit("Plan", fields)
        problem_beside(tab, label, problem)
    expect(tab.dialog).to_contain_text("1 job must have ended by then: secret/stays")
    tab.confirm("Plan", {"Until": in_hours(26), "Reason": MARKUP})
    notice(tab, f"A drain of {name} is planned from")
    for each in building.tabs:
        expect(each.main.get_by_role("row", name="Drain Planned")).to_contain_text(MARKUP)
        expect(each.main.get_by_role("table", name="Headroom")).to_contain_text("Ready")
        assert each.main.locator("img, b").count() == 0
    assert tenant.main.get_by_role("button").all_inner_texts() == ["Search"]
    assert building.admin.get_allocation(running.id).state == ALLOCATION_STATE_ACTIVE
    tab.press(f"Call off: drain of {name}")
    tab.confirm("Call off")
    notice(tab, f"The drain of {name} is called off.")
    assert not stored(building, name).holds


def test_a_curtailment_is_begun_planned_ended_and_called_off(building):
    name, tab = "rack:fra/curtailed", building.operator
    for each in building.tabs:
        each.go(page_of(name))
    tab.press(f"Curtail: {name}")
    for fields, label, problem in (
        ({"Until": in_hours(2)}, "Lower cap", "Lower cap is empty"),
        ({"Lower cap": "2 kW"}, "Lower cap", "Lower cap is 2 kW, which lowers nothing"),
        ({"Or a cut": "25%"}, "Or a cut", "must be empty when a cap is given"),
    ):
        tab.submit("Curtail", fields)
        problem_beside(tab, label, problem)
    tab.confirm("Curtail", {"Lower cap": ""})
    notice(tab, f"{name} is curtailed to 750 W until")
    for each in building.tabs:
        expect(each.main).to_contain_text(re.compile("Curtailed.*Limit750 W"))
    tab.press(f"Budget: {name}")
    tab.submit("Save", {"Cap": "none"})
    problem_beside(tab, "Cap", "cannot be removed until its curtailments have ended")
    tab.confirm("Cancel")

    tab.press(f"Curtail: {name}")
    tab.confirm("Curtail", {"Lower cap": "300 W", "From": in_hours(5), "Until": in_hours(6)})
    tab.press(f"End: curtailment of {name}")
    expect(tab.dialog).to_contain_text("What stays: 1 other curtailment")
    tab.confirm("End")
    notice(tab, f"The curtailment of {name} has ended.")
    tab.press(f"Call off: curtailment of {name}")
    tab.confirm("Call off")
    notice(tab, f"The curtailment of {name} is called off.")
    expect(building.tenant.main).to_contain_text(re.compile("Ready.*Limit1 kW"))
    assert not stored(building, name).curtailments


def test_a_hold_spares_a_racks_processes_and_a_drain_ends_those_that_it_named(building):
    name, tab = "rack:fra/drained", building.operator
    first = building.run("first", "drained-n")
    tab.go("floor")
    building.tenant.go("floor")
    tab.press("Drain: Rack drained")
    expect(tab.dialog).to_contain_text("1 node: drained-n1 job will be evicted: secret/first")
    second = building.run("second", "drained-n")
    tab.submit("Drain")
    expect(tab.dialog).to_contain_text(re.compile("2 jobs will be evicted.*what this affects has changed"))
    tab.confirm("Cancel")
    assert not stored(building, name).holds

    tab.press("Hold: Rack drained")
    tab.confirm("Hold", {"Reason": "damp"})
    for each in building.tabs:
        expect(each.domain(name)).to_contain_text("On holdHold: damp")
    assert [first.is_running(), second.is_running()] == [True, True]
    tab.press("Drain: Rack drained")
    tab.confirm("Drain", {"Reason": "leak"})
    for each in building.tabs:
        expect(each.domain(name).locator(".notes .badge")).to_have_text("Drained")
    assert [first.is_running(), second.is_running()] == [False, False]

    tab.press("Lift hold: Rack drained")
    tab.dialog.get_by_label("Which").select_option(label="Drain (leak)")
    expect(tab.dialog).to_contain_text("What stays: Hold (damp)")
    tab.confirm("Lift")
    notice(tab, f"The drain of {name} is lifted. It still has 1 hold in force.")
    expect(tab.domain(name)).not_to_contain_text("leak")
    tab.press("Lift hold: Rack drained")
    tab.confirm("Lift")
    expect(building.tenant.domain(name)).not_to_contain_text("hold")
    assert building.tenant.main.get_by_role("button").count() == 0
