import os
import signal

import pytest

# The tests start hundreds of processes, each of which would otherwise compile the whole project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
from hypothesis import HealthCheck, settings

from tests.engines import database, postgres  # noqa: F401
from tests.node.confined import remove_what_killed_services_left
from tests.public_data import public_data_folder

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips for want of an outside program")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        # The public data is not the project's to install, so a checkout without it can still pass.
        without_data = "RACKWISE_PUBLIC_DATA" in str(report.longrepr) and not public_data_folder().exists()
        without_history = "needs the history of the repository" in str(report.longrepr)  # Nor is that.
        if not (without_data or without_history):
            report.outcome, report.longrepr = "failed", f"only gpu tests may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_groups_left(tmp_path_factory):
    yield
    remove_what_killed_services_left(tmp_path_factory.getbasetemp())


def pytest_sessionstart():
    # A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Folders with long tests go first, so that neither worker is left with one at the end."""
    if "vm" not in config.getoption("markexpr"):  # They take many minutes, so they run only when asked for by name.
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("vm")])
        items[:] = [item for item in items if not item.get_closest_marker("vm")]

    def folder(item):
        return item.nodeid.split("/")[:2]

    long = [folder(item) for item in items if item.get_closest_marker("slow") or item.get_closest_marker("install")]
    items.sort(key=lambda item: folder(item) not in long)
