import threading

import pytest

from rackwise_node.backends.amd.backend import AmdBackend
from rackwise_node.backends.intel.backend import IntelBackend
from rackwise_node.backends.interface import Backend, BackendError, Outcome, Probe
from rackwise_node.backends.registry import load_backends, probe_all
from tests.node.backends.stand_in_tools import output

BUILT_IN = ["nvidia", "amd", "intel", "apple"]
PLUGIN = """
from rackwise_node.backends.interface import Backend, Outcome, Probe

class Acme(Backend):
    vendor = "acme"

    def probe(self):
        return Probe(self.vendor, Outcome.NO_DEVICES)

class Rival(Acme):
    vendor = "nvidia"

class Shouting(Acme):
    vendor = "ACME"
"""


class Scripted(Backend):
    vendor = "scripted"

    def __init__(self, answer):
        self._answer = answer

    def probe(self):
        return self._answer()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with these entry points."""

    def install(*entry_points):
        metadata = tmp_path / "acme-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text("\n".join(["[rackwise.backends]", *entry_points]))
        (tmp_path / "acme_backend.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_third_parties_come_after_the_built_in_backends(install):
    install("acme = acme_backend:Acme")
    assert [backend.vendor for backend in load_backends()] == [*BUILT_IN, "acme"]


def test_loading_runs_no_tool(tools):
    for tool in ("nvidia-smi", "amd-smi", "rocm-smi", "xpu-smi", "system_profiler"):
        tools.answer(tool, "*")
    assert [backend.vendor for backend in load_backends()] == BUILT_IN
    assert not list(tools.folder.glob("*.calls"))


def test_a_duplicate_vendor_is_an_error_that_names_both(install):
    install("rival = acme_backend:Rival")
    with pytest.raises(BackendError, match="'nvidia': one from Rackwise and one from acme_backend:Rival"):
        load_backends()


@pytest.mark.parametrize(
    ("entry_point", "cause"),
    [
        ("broken = no_such_module:Backend", "No module named 'no_such_module'"),
        ("broken = builtins:dict", "not a Backend"),
        ("broken = acme_backend:Shouting", "lower case"),
        ("amd = acme_backend:Missing", "has no attribute 'Missing'"),
    ],
)
def test_a_broken_entry_point_fails_alone(install, entry_point, cause):
    install(entry_point, "working = acme_backend:Acme")
    backends = load_backends()
    broken, working = probe_all(backends[len(BUILT_IN) :], 60)
    assert (broken.outcome, working.outcome) == (Outcome.FAILED, Outcome.NO_DEVICES)
    assert cause in broken.detail
    assert len({backend.vendor for backend in backends}) == len(backends)


def test_a_host_with_two_vendors_reports_both(tools):
    tools.answer("rocm-smi", "*", output("rocm-smi.json"))
    tools.answer("xpu-smi", "discovery -j", output("xpu-smi-discovery.json"))
    probes = probe_all([AmdBackend(), IntelBackend()], 60)
    assert [(probe.vendor, len(probe.devices)) for probe in probes] == [("amd", 3), ("intel", 2)]


def test_a_probe_that_raises_or_answers_rubbish_has_failed():
    raises, rubbish = probe_all([Scripted(lambda: 1 / 0), Scripted(list)], 60)
    assert raises.outcome is rubbish.outcome is Outcome.FAILED
    assert "ZeroDivisionError" in raises.detail
    assert "not a Probe" in rubbish.detail


def test_a_hung_probe_has_failed_and_costs_one_daemon_thread_however_often_it_is_tried():
    release = threading.Event()
    threads = []

    def hang():
        threads.append(threading.current_thread())
        release.wait(60)
        return Probe("scripted", Outcome.NO_DEVICES)

    backend = Scripted(hang)
    for _ in range(3):
        [probe] = probe_all([backend], 0.01)
        assert probe.outcome is Outcome.FAILED
        assert "no answer within 0.01 s" in probe.detail
    while not threads:
        release.wait(0.01)
    assert [thread.daemon for thread in threads] == [True]
    release.set()
    assert probe_all([backend], 60)[0].outcome is Outcome.NO_DEVICES
