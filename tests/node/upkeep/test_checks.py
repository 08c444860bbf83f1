"""Active checks, on real node processes whose cards are the NVML double's."""

import psutil
import pytest

from rackwise.v1 import check_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNKNOWN
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.upkeep.tools import calls, install, install_dcgmi
from tests.node.workshop import is_gone
from tests.processes import eventually, run_rackwise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    with GpuHost(folder, [Gpu(memory_mib=4000)] * 2) as host:
        host.failing, host.script = folder / "failing", folder / "script"
        host.script.write_text("")
        install_dcgmi(host, host.failing)
        own = install(host, "burn-in", f'. {host.script}\necho "$RACKWISE_CHECK_REASON on $CUDA_VISIBLE_DEVICES"')
        host.flags = ("--set=check_when=new,error,cleared", f"--set=check_programs={own} --quick")
        host.start(*host.flags)
        host.at_the_start = [host.device(slot) for slot in range(2)]
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.script.write_text("")
    shared_host.failing.write_text("none\n")
    shared_host.double.update(0, miscalculates=False, bad_words=0)
    shared_host.restore()
    return shared_host


def next_check(host, slot, before):
    return eventually(lambda: (device := host.device(slot)).last_check.id != before.last_check.id and device)


def test_new_cards_are_checked_before_the_node_is_ready_and_take_no_work_until_then(host):
    for device in host.at_the_start:
        assert (device.health, device.last_check.reason) == (HEALTH_HEALTHY, pb.CHECK_REASON_NEW)
        assert [(step.name, step.message) for step in device.last_check.steps] == [
            ("self-test", "262144 threads computed rightly, and 3072 MiB held two patterns"),
            ("dcgmi diag", "level 1 found nothing"),
            ("burn-in", f"new on {device.uuid}"),
        ]
    for change in host.client.list_node_history(host.name):
        assert all(each.last_check.id or each.health == HEALTH_UNKNOWN for each in change.node.devices)


@pytest.mark.parametrize(
    ("fault", "words"), [({"miscalculates": True}, "computed a wrong result"), ({"bad_words": 1}, "did not hold")]
)
def test_a_card_that_fails_the_self_test_is_out_until_it_passes_again(host, fault, words):
    host.double.update(0, **fault)
    result = host.run("checks", "run", host.uuids[0])
    assert (result.returncode, words in result.stdout) == (1, True), result.stdout + result.stderr
    failed = host.device(0)
    assert (failed.health, len(failed.last_check.steps)) == (HEALTH_QUARANTINED, 1)
    host.client.clear_quarantine(failed)
    again = next_check(host, 0, failed)
    assert (again.health, again.last_check.reason) == (HEALTH_QUARANTINED, pb.CHECK_REASON_CLEARED)
    host.double.update(0, **dict.fromkeys(fault, 0))
    host.client.clear_quarantine(again)
    assert next_check(host, 0, again).health == HEALTH_HEALTHY
    since = [change.node.devices[0] for change in host.client.list_node_history(host.name)]
    assert [each.health for each in since if each.revision >= failed.revision].count(HEALTH_HEALTHY) == 1
    assert host.run("checks", "show", host.uuids[0]).stdout.count(words) == 2


def test_dcgm_is_asked_by_its_own_number_and_a_stopped_engine_is_no_fault_of_the_card(host):
    host.failing.write_text("1\n")
    assert host.run("checks", "run", host.name).returncode == 1
    assert "dcgmi diag: Page Retirement/Row Remap Fail" in host.device(0).health_reason
    assert host.device(1).health == HEALTH_HEALTHY
    host.failing.write_text("engine\n")
    result = host.run("checks", "run", host.uuids[1])
    assert (result.returncode, "unable to establish a connection" in result.stdout) == (0, True)


def test_a_card_whose_job_had_a_gpu_error_is_checked_once_the_job_has_gone(host):
    before, held = host.device(0), host.hold("j", 0)
    host.double.raise_xid(0, 31)
    host.two_more_samples(0)
    assert (host.device(0).health, host.device(0).last_check) == (HEALTH_HEALTHY, before.last_check)
    host.client.release(held)
    assert next_check(host, 0, before).last_check.reason == pb.CHECK_REASON_GPU_ERROR


def test_a_check_waits_for_a_busy_card_and_then_holds_it(host, tmp_path):
    host.script.write_text(f": > {tmp_path}/began; until [ -e {tmp_path}/go ]; do /bin/sleep 0.02; done")
    held, runs = host.hold("j", 0), len(calls(host, "burn-in"))
    waited = host.run("checks", "run", host.uuids[0], "--timeout", "0.3s")
    assert (waited.returncode, "pending" in waited.stdout, len(calls(host, "burn-in"))) == (1, True, runs)
    before = host.device(0)
    host.client.release(held)
    eventually((tmp_path / "began").exists)
    host.refused_for("GPU_UNHEALTHY", host.job("next", 0))
    (tmp_path / "go").touch()
    assert next_check(host, 0, before).health == HEALTH_HEALTHY


def test_a_check_that_hangs_fails_with_all_that_it_started_and_a_restart_repeats_no_check(host, tmp_path):
    before = host.device(1)
    host.kill()
    host.start(*host.flags, "--set=check_timeout_seconds=0.5", "--set=self_test=false", "--set=dcgm_level=0")
    host.script.write_text(f"/bin/sleep 600 & echo $! > {tmp_path}/pid; wait")
    result = host.run("checks", "run", host.uuids[0])
    assert (result.returncode, "it took more than 0.5 s" in result.stdout) == (1, True)
    pid = int((tmp_path / "pid").read_text())
    eventually(lambda: is_gone(pid) or psutil.Process(pid).name() != "sleep")
    assert host.device(1).last_check == before.last_check
    host.kill()
    host.script.write_text("")
    host.start(*host.flags)


def test_a_mistyped_program_stops_the_service_from_starting(tmp_path):
    result = run_rackwise(
        "up", "--insecure", "--state", tmp_path, "--listen", "127.0.0.1:0", "--set=check_programs=nope"
    )
    assert (result.returncode, "check_programs names nope" in result.stderr) == (2, True), result.stderr
