"""An insecure console in Chromium: paging, long names, an empty fleet and a lost connection."""

import signal

import pytest
from playwright.sync_api import expect

from rackwise import Pool, job
from rackwise_console.limits import PAGE_ROWS
from tests.console.browser import open_tab
from tests.deployments import Embedded
from tests.processes import free_address

pytestmark = [pytest.mark.browser, pytest.mark.slow]

LONG = "W" * 100
FLEET = {
    "nodes": [
        {"name": LONG, "gpus": 8, "model": LONG, "labels": dict.fromkeys(("site", "row", "rack", "pdu", "x"), LONG)},
        {"name": "n", "count": PAGE_ROWS, "gpus": 0, "labels": {"rack": "many"}},
    ]
}


@pytest.fixture(scope="module")
def address():
    return free_address()


@pytest.fixture(scope="module")
def up(chromium, address, tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("up"), FLEET, console_listen=address) as up:
        yield up


@pytest.fixture(scope="module")
def tab(chromium, up, address):
    with open_tab(chromium, f"http://{address}") as tab:
        expect(tab.page.get_by_text("Insecure: everyone is admin")).to_be_visible()
        yield tab


@pytest.fixture
def client(up):
    with up.client(retry_seconds=60) as client:
        yield client


def test_a_long_list_comes_in_pages(tab):
    tab.go("nodes")
    expect(names := tab.main.get_by_role("rowheader")).to_have_count(PAGE_ROWS)
    tab.open("Next")
    expect(names.last).to_contain_text("n9")
    tab.open("Previous")
    expect(names.first).to_contain_text(LONG)


def test_long_names_never_widen_a_page(tab, client):
    client.apply_pools([Pool(name=LONG, nodes=[LONG], tenant=LONG)])
    with client.allocate(job("W" * 256, tenant=LONG, user=LONG, pool=LONG)) as grant:
        client.hold_domain(f"rack:{LONG}", reason="W" * 512)
        for address in (
            "floor",
            "power",
            f"power/rack%3A{LONG}%2F{LONG}%2F{LONG}",
            "nodes",
            f"nodes/{LONG}",
            "jobs",
            f"jobs/{grant.allocation.id}",
            "pools",
            "tenants",
            f"tenants/{LONG}",
            "usage",
        ):
            tab.go(address)
            expect(tab.main.locator("tbody:visible, .rack, .pools").first).to_contain_text("WWW")
            for width in (390, 1280):
                tab.page.set_viewport_size({"width": width, "height": 800})
                assert tab.overflow() == 0, (address, width)
    client.unhold_domain(f"rack:{LONG}")


def test_a_lost_connection_is_shown_and_the_page_comes_back_by_itself(tab, up):
    tab.go("nodes?domain=rack:many")
    expect(tab.row("n1")).to_be_visible()
    up.kill()
    expect(banner := tab.page.get_by_text("What you see may be out of date")).to_be_visible()
    assert tab.row("n1").is_visible()
    up.start()
    with up.client(retry_seconds=60) as client:
        client.take_offline(node="n1")
    expect(tab.row("n1")).to_contain_text("Offline")
    expect(banner).to_have_count(0)


def test_a_server_that_hangs_is_not_shown_as_live(tab, up):
    tab.go("pools")
    expect(live := tab.page.get_by_text("Live", exact=True)).to_be_visible()
    up.server.process.send_signal(signal.SIGSTOP)
    try:
        expect(tab.page.get_by_text("Rackwise is not answering")).to_be_visible()
        assert live.count() == 0
    finally:
        up.server.process.send_signal(signal.SIGCONT)
    expect(live).to_be_visible()


def test_an_empty_fleet_says_how_to_fill_it(tab, up, client):
    names = [node.name for node in client.list_nodes()]
    for name in names:
        client.retire_node(name)
    for address, text in {
        "nodes": "No nodes yet",
        "jobs?state=running": "Nothing is running",
        "floor": "No nodes yet",
    }.items():
        tab.go(address)
        expect(tab.main).to_contain_text(text)
    tab.press("Join a node")
    tab.submit("Get the command", {"Node's name": "first"})
    command = f"rackwise serve node --node-name first --server {up.address} --insecure"
    expect(tab.dialog.locator("pre")).to_have_text(command)
    tab.confirm("Done")
    for name in names:
        client.restore_node(name)
