import pytest

from rackwise import job
from tests.console.fleet import secured_fleet
from tests.programs import require_program


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with secured_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def chromium():
    """No wider than a module: while Playwright runs, its thread can start no other event loop."""
    from playwright.sync_api import sync_playwright

    from tests.console.browser import launch

    program = require_program("chromium")
    with sync_playwright() as playwright, launch(playwright, program) as browser:
        yield browser


@pytest.fixture(scope="module")
def admins_tab(chromium, fleet):
    from tests.console.browser import open_tab

    with open_tab(chromium, fleet.url) as tab:
        tab.sign_in(fleet.admin_token)
        yield tab


@pytest.fixture
def tab(admins_tab):
    admins_tab.page.keyboard.press("Escape")
    admins_tab.go("nowhere")
    yield admins_tab
    assert admins_tab.faults == []


@pytest.fixture
def start(fleet):
    """Starts jobs, or queues them, and ends them with the test."""
    started = []

    def start(name, **fields):
        started.append(fleet.admin.enqueue(job(name, grace=3600, **fields)))
        return started[-1]

    yield start
    for allocation in reversed(started):
        fleet.admin.release(allocation)


@pytest.fixture
def building(shared_building):
    """The `shared_building` of its module. A test ends with no job left, and with no other tenant shown to a tenant."""
    for tab in shared_building.tabs:
        tab.go("nowhere")
    yield shared_building
    shown = shared_building.tenant.page.content()
    shared_building.end_every_job()
    assert "secret" not in shown
    assert [tab.faults for tab in shared_building.tabs] == [[], []]
