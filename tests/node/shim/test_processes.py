"""One share, and many processes of its job."""

import os
import random
import signal
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise_node.shim.share_files import CardLedger, overhead_bytes
from scripts import build_shim
from tests.node.backends.nvml_double import MIB
from tests.node.shim.rig import OUT_OF_MEMORY, Share, compile_driver
from tests.processes import eventually
from tests.programs import require_program

pytestmark = pytest.mark.shim


@pytest.fixture
def share(tmp_path, request):
    with Share(tmp_path, context_mib=getattr(request, "param", 0)) as share:
        yield share


def test_the_limit_is_the_whole_jobs_and_what_a_killed_process_held_comes_back(share):
    first, second = share.client(), share.client()
    assert (first.take(768), second.take(512), second.free_and_total_mib()) == (0, OUT_OF_MEMORY, (256, 1024))
    orphan = int(first.ask("fork"))
    try:
        first.kill()
        assert share.ledger().held_bytes == 0
        assert second.take(1024) == 0
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_a_context_is_charged_when_it_is_made_and_the_node_adds_what_else_the_driver_counts(tmp_path):
    with Share(tmp_path, context_mib=300) as share:
        first, second = share.client(), share.client()
        eventually(lambda: share.ledger().held_bytes == 600 * MIB)
        share.files.set_overhead("a", share.uuid, 100 * MIB)
        assert (first.take(326), second.take(324)) == (OUT_OF_MEMORY, 0)
        late = subprocess.run([share.root / "client"], env=share.environment, input="", capture_output=True, text=True)
        assert late.stderr == f"CUDA error {OUT_OF_MEMORY}\n"


def test_a_job_that_spills_keeps_room_on_the_card_for_another_context(tmp_path):
    with Share(tmp_path, spill_mib=512, context_mib=100) as share:
        first = share.client()
        assert (first.free_and_total_mib(), first.take(824), first.take(2)) == ((824, 1024), 0, 0)
        assert share.client().take(2) == 0
        assert (share.ledger().held_bytes, share.ledger().spilled_bytes) == (1024 * MIB, 4 * MIB)


def test_a_process_that_is_stopped_at_any_point_holds_up_no_other(share):
    busy, other = share.client(), share.client()
    assert busy.ask("spin") == "spinning"
    for _ in range(50):
        busy.process.send_signal(signal.SIGSTOP)
        os.waitpid(busy.process.pid, os.WUNTRACED)
        assert (other.take(1000), other.ask("give")) == (0, "0")
        busy.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("share", [8], indirect=True)
def test_32_processes_that_allocate_free_fork_and_are_killed_never_hold_more_than_the_share(share):
    def start():
        (client := share.client(CUDA_DOUBLE_AUDIT="1", WAITS_FOR_ROOM="1")).tell("churn 2 1000000 1")
        return client

    chance, clients = random.Random(0), [start() for _ in range(32)]
    for _ in range(60):
        time.sleep(0.01)
        victim = clients.pop(chance.randrange(32))
        assert victim.process.poll() is None
        victim.kill()
        clients.append(start())
    for each in clients:
        each.kill()
    assert 900 < share.double.peak_mib() <= 1024
    last = share.client()
    deadline = time.monotonic() + 30
    while last.take(1016) and time.monotonic() < deadline:  # A child that was forked last may still be on its way out.
        time.sleep(0.01)
    assert last.free_and_total_mib() == (0, 1024)
    assert share.ledger().held_bytes == 1024 * MIB


def test_of_two_that_ask_for_most_of_the_share_at_the_same_instant_never_both_get_it(share):
    assert share.client().ask("race") == "0"


def test_a_process_that_cannot_read_its_share_gets_no_gpu(share):
    share.files.ledger.write_bytes(b"")
    done = subprocess.run([share.root / "client"], env=share.environment, input="", capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "CUDA error 304")
    assert "its job's share cannot be read" in done.stderr
    assert share.ledger() is None


def test_what_the_driver_itself_refuses_spills_too(tmp_path):
    with Share(tmp_path, spill_mib=512, memory_mib=256, reserved_mib=0) as share:
        assert (client := share.client()).take(512) == 0
        assert share.ledger()._replace(freed_bytes=0) == CardLedger(0, 0, 512 * MIB, 512 * MIB)
        assert client.ask("give") == "0"
        assert share.ledger()[2:] == (0, 512 * MIB)


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_c_code_passes_the_sanitizers(tmp_path, sanitizer):
    options = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g"]
    with Share(tmp_path, 256, 128, 2, root=compile_driver(tmp_path / "root", *options)) as share:
        share.double.update(1, processes=[(pid, 1) for pid in range(4_000_000, 4_000_100)])
        for library in build_shim.LIBRARIES:
            build_shim.build(library, [require_program("gcc"), *options], share.files.folder)
        # The thread sanitizer of older compilers cannot start under the wider randomisation of newer kernels.
        command, lines = (
            [require_program("setarch"), "-R", share.root / "client"],
            "churn 8 2000 0\nchurn 1 200 1\nfree\nlist\n",
        )
        done = subprocess.run(command, env=share.environment, input=lines, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\ndone\n252 256\n1 4\n", "")


@given(st.integers(0, 50), st.lists(st.integers(-40, 40), max_size=6), st.data())
def test_memory_that_moves_while_the_driver_is_asked_is_never_taken_for_overhead(overhead, steps, data):
    ledgers = [CardLedger(held_bytes=300)]
    for step in steps:
        ledgers.append(CardLedger(ledgers[-1].held_bytes + step, ledgers[-1].freed_bytes + max(-step, 0)))
    counted = data.draw(st.sampled_from(ledgers)).held_bytes + overhead
    assert overhead_bytes(overhead, counted, ledgers[0], ledgers[-1]) == overhead
    assert overhead_bytes(0, counted, ledgers[0], ledgers[-1]) <= overhead
    assert overhead_bytes(99, 300 + overhead, ledgers[0], ledgers[0]) == overhead
