"""Each view and each action in Chromium, against a secured server: as an admin, a tenant and a viewer."""

import re

import pytest
from playwright.sync_api import expect

from rackwise.v1 import allocation_pb2 as states
from tests.console.browser import open_tab

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
CHANGES = re.compile("Hold|Drain|Budget|Join|location|offline|Create|Give|Edit|Add|Delete|Evict")


def state_of(fleet, allocation):
    return fleet.admin.get_allocation(allocation.id).state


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
