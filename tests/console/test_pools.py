"""The Pools page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from rackwise import Pool
from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def stored(fleet):
    return {each.pool.name: each.pool for each in fleet.admin.list_pools()}


def test_a_pool_is_created_given_gpus_tuned_shrunk_and_deleted(fleet, tab, start):
    start("in-the-way", uuids="SIM-pooled2-0")
    tab.go("pools")
    tab.press("Create a pool")
    tab.submit("Create", {"Name": "Note books"})
    expect(tab.problem("Name")).to_contain_text("Name")
    tab.confirm("Create", {"Name": "notebooks", "Only for tenant": "research", "Sharing ratio": "2"})
    tab.press("Give it GPUs", card := tab.main.get_by_role("region", name="Pool notebooks"))
    tab.dialog.get_by_label("pooled1", exact=True).check()
    tab.submit("Filter", {"Domain": "rack:r4"})
    expect(tab.dialog.get_by_label("mig", exact=True)).to_have_count(0)
    expect(tab.dialog).to_contain_text(re.compile("pooled2.*In use by default/in-the-way0 busy1"))
    tab.dialog.get_by_label("SIM-pooled2-1").check()
    tab.confirm("Give")
    expect(card).to_contain_text(re.compile("3 of 3 GPUs free.*6 of 6 virtual GPUs free"))
    expect(card.get_by_role("meter", name="GPUs free", exact=True)).to_have_attribute("aria-valuenow", "3")

    tab.press("Edit", card)
    tab.confirm("Save", {"Sharing ratio": "4", "Optimisation": "security", "Quantum": "250"})
    expect(tab.notice("Sharing ratio from 2 to 4")).to_be_visible()
    expect(card).to_contain_text("of 12 virtual GPUs")
    pool = stored(fleet)["notebooks"]
    assert (pool.tenant, pool.optimization, pool.time_quantum_ms) == ("research", OPTIMIZATION_SECURITY, 250)

    tab.press("Remove pooled1")
    tab.dialog.get_by_label("SIM-pooled1-0").uncheck()
    tab.confirm("Remove")
    expect(card).to_contain_text("2 of 2 GPUs free")
    assert sorted(stored(fleet)["notebooks"].device_uuids) == ["SIM-pooled1-0", "SIM-pooled2-1"]
    tab.press("Remove SIM-pooled2-1")
    tab.confirm("Remove")
    tab.press("Delete", card)
    expect(tab.dialog).to_contain_text("1 GPU will return to default")
    tab.dialog.get_by_label("Open its GPUs to everyone").check()
    tab.confirm("Delete")
    expect(card).to_have_count(0)
    assert "notebooks" not in stored(fleet)


def test_a_form_that_was_left_open_undoes_nothing_and_does_not_outlive_the_back_button(fleet, tab):
    fleet.admin.apply_pools([Pool(name="both", sharing_ratio=2)])
    tab.go("pools")
    tab.press("Edit", card := tab.main.get_by_role("region", name="Pool both"))
    fleet.admin.apply_pools([Pool(name="both", sharing_ratio=8, time_quantum_ms=40)])
    tab.submit("Save", {"Quantum": "70"})
    expect(tab.problem("Quantum")).to_have_text("Someone else has changed this to 40 ms.")
    tab.confirm("Save")
    assert (stored(fleet)["both"].sharing_ratio, stored(fleet)["both"].time_quantum_ms) == (8, 70)

    tab.press("Edit", card)
    fleet.admin.apply_pools([], remove="both")
    tab.submit("Save", {"Sharing ratio": "3"})
    expect(tab.dialog).to_contain_text("Pool both has been deleted")
    assert "both" not in stored(fleet)
    tab.page.go_back()
    expect(tab.dialog).to_have_count(0)


def test_it_works_by_keyboard_and_an_update_keeps_focus_and_typed_text(fleet, tab):
    keyboard, focused = tab.page.keyboard, tab.page.locator(":focus")

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(40):
            keyboard.press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab does not reach it")

    tab.go("pools")
    tab_to(create := tab.main.get_by_role("button", name="Create a pool"))
    assert focused.evaluate("element => getComputedStyle(element).outlineStyle") == "solid"
    keyboard.press("Enter")
    expect(tab.dialog.get_by_label("Name")).to_be_focused()
    keyboard.type("typed")
    keyboard.press("Enter")
    expect(tab.main.get_by_role("region", name="Pool typed")).to_be_visible()
    expect(create).to_be_focused()

    tab.go("tokens")
    tab_to(tenant := tab.main.get_by_label("Only tenant"))
    keyboard.type("rese")
    fleet.token("newcomer", "viewer")
    expect(tab.row("newcomer")).to_be_visible()
    keyboard.type("arch")
    expect(tenant).to_have_value("research")
