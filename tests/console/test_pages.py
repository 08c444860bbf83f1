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
            "jobs?state=waiting": "Nothing is waiting",
            "pools": "Sharing ratio",
            "tenants": "of 16",
            f"jobs/{other.id}": "Not found",
        }.items():
            tab.go(address)
            expect(tab.main).to_contain_text(text)
            assert not re.search("secret|apps", tab.page.content()), address
            assert tab.main.get_by_role("button", name=CHANGES).count() == 0, address
        tab.go("jobs?tenant=apps")
        expect(tab.main).to_contain_text("Your role may not see thisresearch/ana belongs")
        tab.go("tokens")
        expect(tab.main).to_contain_text("This needs another role")
        tab.go("nodes?selector=a%3D%3D")
        expect(tab.main).to_contain_text("Labels has the term")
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
