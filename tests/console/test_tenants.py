"""The pages under Tenants in Chromium: as an admin, as a tenant, and with two people at once."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rackwise import Client, Tenant, UnauthenticatedError, job
from rackwise.v1.price_pb2 import Price
from tests.console.browser import open_tab
from tests.console.fleet import secured_fleet
from tests.processes import run_rackwise

pytestmark = [pytest.mark.browser, pytest.mark.slow]

RESTING = {"power_watts": 20, "temperature_celsius": 30, "utilization_percent": 0}
FLEET = {
    "nodes": [{"name": "n", "count": 2, "gpus": 8, "model": "L4", "power_limit_watts": 72, "readings": RESTING}],
    "tenants": [{"name": "research", "quota": {"gpus": 16}}, {"name": "apps"}, {"name": "edited"}],
    "currency": "EUR",
    "prices": [{"amount": 3600}],
}
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).strftime("%Y-%m-%dT%H:%M")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with secured_fleet(
        tmp_path_factory.mktemp("fleet"), FLEET, "--set=monitor_seconds=1", "--set=heartbeat_seconds=1"
    ) as fleet:
        yield fleet


def stored(fleet, name):
    return next(each.tenant for each in fleet.admin.list_tenants(tenant=name))


def test_the_list_shows_use_against_quota_and_a_tenant_is_added_suspended_and_removed(fleet, tab, start):
    start("four", tenant="research", user="ana", gpus=4)
    tab.go("tenants")
    expect(tab.row("research")).to_contain_text(re.compile("4 of 16.*1 running.*ana 4"))
    expect(tab.row("apps")).to_contain_text("0 · no quota")
    tab.press("Add a tenant")
    tab.submit("Add", {"Name": "apps"})
    expect(tab.problem("Name")).to_contain_text("already a tenant apps")
    tab.confirm("Add", {"Name": "newcomer", "GPUs": "2,5"})
    expect(tab.row("newcomer")).to_contain_text("0 of 2.5")

    tab.open("newcomer")
    start("theirs", tenant="newcomer", gpus=2)
    tab.press("Suspend")
    expect(tab.dialog).to_contain_text("1 running job will go on, on 2 GPUs")
    tab.confirm("Suspend", {"Reason": "unpaid"})
    expect(tab.main).to_contain_text("It is granted nothing new. unpaid")
    tab.press("Resume")
    tab.confirm("Resume")
    assert not stored(fleet, "newcomer").suspended

    tab.press("Remove")
    expect(tab.dialog).to_contain_text("1 job")
    tab.dialog.get_by_role("checkbox").check()
    fleet.token("late", "tenant-user", "newcomer")
    tab.submit("Remove")
    expect(tab.dialog).to_contain_text(re.compile("1 token.*what this affects has changed"))
    tab.confirm("Remove")
    expect(tab.notice("Tenant newcomer is removed.")).to_be_visible()


def test_quotas_terms_guarantees_and_a_users_limits_are_edited(fleet, tab):
    tab.go("tenants/apps")
    tab.press("Edit quotas")
    for label, typed, problem in (
        ("GPUs", "lots", "GPUs is 'lots'"),
        ("GPUs by model", "L4 4", "GPUs by model takes one model on each line"),
        ("Monthly spending", "-5", "Monthly spending"),
    ):
        tab.submit("Save", {label: typed})
        expect(tab.problem(label)).to_contain_text(problem)
        tab.fill(tab.dialog, {label: ""})
    tab.confirm("Save", {"GPUs": "12", "GPUs by model": "L4 = 6", "Power": "1,5 kW", "Monthly spending": "9000"})
    expect(tab.notice("GPUs from no limit to 12; Power from no limit to 1500 W")).to_be_visible()
    expect(tab.main).to_contain_text(re.compile("0 of 12.*0 of 6 L4"))
    tab.press("Edit quotas")
    tab.confirm("Save", {"GPUs by model": "", "Power": ""})
    quota = stored(fleet, "apps").quota
    assert (quota.gpu_milli, dict(quota.gpu_milli_by_model), quota.HasField("watts")) == (12_000, {}, False)

    tab.press("Edit terms")
    tab.submit("Save", {"Weight": "0"})
    expect(tab.problem("Weight")).to_contain_text("must be at least 1")
    tab.submit("Save", {"Weight": "1", "Default time limit": "2d", "Longest time limit": "1d"})
    expect(tab.problem("Default time limit")).to_contain_text(re.compile("Default time limit .* Longest time limit"))
    tab.confirm("Save", {"Default time limit": "90m"})
    assert stored(fleet, "apps").default_duration.seconds == 5400

    tab.press("Add a guarantee")
    tab.submit("Save", {"GPUs of any model": "17"})
    expect(tab.dialog.locator(".problem, .note.bad").filter(has_text="17")).to_be_visible()
    tab.confirm("Save", {"GPUs of any model": "4"})
    expect(tab.row("default")).to_contain_text("Any400")
    tab.press("Edit: default")
    tab.confirm("Save", {"GPUs of any model": ""})
    assert not stored(fleet, "apps").guarantees

    tab.press("Limit a user")
    tab.confirm("Save", {"User": "bo", "GPUs": "3"})
    expect(tab.row("bo")).to_contain_text("0 of 3")
    tab.press("Edit: bo")
    tab.confirm("Save", {"Weight": "2"})
    assert [(each.name, each.quota.gpu_milli, each.weight) for each in stored(fleet, "apps").users] == [("bo", 3000, 2)]


def test_of_two_people_who_edit_at_once_neither_undoes_the_other_unawares(chromium, fleet, tab):
    with open_tab(chromium, fleet.url) as other:
        other.sign_in(fleet.token("otto", "admin"))
        for mine, theirs in (({"Power": "2 kW"}, {"GPUs": "5"}), ({"GPUs": "7"}, {"GPUs": "6", "Power": "3 kW"})):
            for each in (tab, other):
                each.go("nowhere")
                each.go("tenants/edited")
                each.press("Edit quotas")
            other.confirm("Save", theirs)
            tab.submit("Save", mine)
            if "Power" in mine:
                expect(tab.dialog).to_have_count(0)
                assert (stored(fleet, "edited").quota.gpu_milli, stored(fleet, "edited").quota.watts) == (5000, 2000)
    expect(tab.problem("GPUs")).to_have_text("Someone else has changed this to 6.")
    expect(tab.dialog.get_by_label("Power", exact=True)).to_have_value("3 kW")
    assert stored(fleet, "edited").quota.gpu_milli == 6000
    tab.confirm("Save")
    assert (stored(fleet, "edited").quota.gpu_milli, stored(fleet, "edited").quota.watts) == (7000, 3000)


def test_a_price_is_added_changed_planned_and_removed(fleet, tab):
    tab.go("prices")
    tab.press("Add a price")
    tab.submit("Add", {"Price": "2"})
    expect(tab.problem("Price")).to_contain_text("Price is already set")
    tab.confirm("Add", {"For": "energy", "Price": "0,25"})
    expect(tab.notice("the price is 0.25 EUR per kWh")).to_be_visible()
    (change := tab.row("0.25 EUR per kWh").get_by_role("button", name="Change")).click()
    tab.confirm("Save", {"Price": "0.30", "From": TOMORROW})
    expect(planned := tab.row("0.30 EUR per kWh")).to_contain_text("Planned")
    planned.get_by_role("button", name="Remove").click()
    tab.confirm("Remove")
    expect(planned).to_have_count(0)

    change.click()
    fleet.admin.apply_prices([Price(kind="PRICE_KIND_ENERGY", amount="0.4")])
    tab.submit("Save", {"Price": "0.5"})
    expect(tab.dialog).to_contain_text("Nothing was saved, because someone else changed this")
    assert sorted(each.price.amount for each in fleet.admin.list_prices()) == ["0.40", "3600.00"]


def test_a_months_use_has_its_cost_and_the_files_that_the_command_gives(fleet, tab):
    fleet.admin.apply_tenants([Tenant(name="billed")])
    with fleet.admin.allocate(job("=1+1", tenant="billed", user="ana", gpus=8)):
        tab.go("usage")
        tab.open("billed")
    tab.page.reload()
    month = datetime.now(UTC).strftime("%Y-%m")
    for text, flags in (("CSV of every job", ()), ("CSV of the totals", ("--totals",))):
        with tab.page.expect_download() as download:
            tab.press(text)
        saved = Path(download.value.path()).read_text()
        flags += ("--server", fleet.server.address, "--state", fleet.state, "--month", month, "--tenant", "billed")
        printed = run_rackwise("usage", "-o", "csv", *flags).stdout
        (row,), (expected,) = (list(csv.DictReader(io.StringIO(each))) for each in (saved, printed))
        # An open month ends when it is asked for.
        assert row | {"period_end": ""} == expected | {"period_end": ""}
        assert "=1+1" not in row.values()
    assert float(row["cost"]) > 0
    assert float(tab.row("ana").locator("[title]").get_attribute("title")) == float(row["cost"])
    tab.open("Earlier")
    expect(tab.main).to_contain_text("Nothing was used")
    for page in ("usage", "idle", "reservations"):
        tab.go(f"{page}?tenant=biled")
        expect(tab.main).to_contain_text("There is no tenant biled; did you mean billed?")


def test_an_idle_job_is_listed_and_leads_to_its_page(tab, start):
    start("forgotten", tenant="apps")
    tab.go("idle")
    expect(tab.main).to_contain_text("No job is idle")
    tab.fill(tab.main, {"Idle for": "0.1s"})
    tab.press("Filter")
    tab.open("forgotten")
    expect(tab.main.get_by_role("heading", level=1)).to_contain_text("forgotten")


def test_gpus_are_reserved_and_the_reservation_is_cancelled(fleet, tab):
    tab.go("reservations")
    tab.press("Reserve GPUs")
    tab.submit("Reserve", {"Name": "launch", "Tenant": "research", "GPUs": "4", "Until": "2001-01-01T00:00"})
    expect(tab.dialog.locator(".problem").filter(has_text=re.compile("^(Until|Model) "))).to_be_visible()
    tab.submit("Reserve", {"Model": "L5", "Until": TOMORROW})
    expect(tab.problem("Model")).to_contain_text("has no 'L5'")
    tab.submit("Reserve", {"Model": "L4", "Tenant": "reserch"})
    expect(tab.problem("Tenant")).to_contain_text("did you mean research?")
    tab.confirm("Reserve", {"Tenant": "research"})
    expect(tab.row("launch")).to_contain_text("Active")
    tab.press("Cancel: launch")
    tab.confirm("Cancel the reservation")
    expect(tab.main).to_contain_text("No reservations")
    assert list(fleet.admin.list_reservations()) == []


def test_a_tenants_admin_sees_only_its_own_and_makes_a_token_that_ends_with_its_own(chromium, fleet, tab, start):
    start("secret-plan", tenant="apps")
    tab.go("tokens")
    tab.press("Make a token")
    tab.submit("Make it", {"Holder": "lead", "Role": "tenant_admin"})
    expect(tab.problem("Tenant")).to_contain_text("Tenant")
    tab.submit("Make it", {"Tenant": "research"})
    lead = tab.dialog.locator("pre").text_content()
    tab.confirm("Done")
    with open_tab(chromium, fleet.url) as theirs:
        theirs.sign_in(lead)
        for address, (text, offered) in {
            "tenants": ("of 16", []),
            "tenants/research": ("Guarantees", ["Limit a user"]),
            "usage": ("for research", ["Filter", "CSV of the totals", "CSV of every job"]),
            "prices": ("3600.00 EUR", ["Filter"]),
            "idle?for=0.1s": ("No job is idle", ["Filter"]),
            "reservations": ("No reservations", ["Filter"]),
            "tokens": ("Yours", ["Make a token", "Filter", "Revoke"]),
        }.items():
            theirs.go(address)
            expect(theirs.main).to_contain_text(text)
            assert not re.search("secret-plan|apps", theirs.page.content()), address
            assert theirs.main.locator("button:not(th *)").all_inner_texts() == offered, address
        theirs.press("Make a token")
        theirs.submit("Make it", {"Holder": "student", "Lasts": "12h"})
        student = theirs.dialog.locator("pre").text_content()
        with Client(fleet.server.address, token=student, ca_file=fleet.state / "ca.pem") as client:
            assert client.who_am_i().holder == "research/student"
            tab.press("Revoke: research/lead")
            expect(tab.dialog).to_contain_text("1 token made with it will end too: research/student")
            tab.confirm("Revoke")
            with pytest.raises(UnauthenticatedError):
                client.who_am_i()
        expect(theirs.page.get_by_text("Your token was revoked")).to_be_visible()
        expect(theirs.dialog).to_have_count(0)
