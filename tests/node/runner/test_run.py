"""`rackwise run` with a command on this host."""

import os
import signal
import subprocess
from contextlib import closing

import pytest

from rackwise import Client, FailedPreconditionError, Grant
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.job_pb2 import LIFETIME_LAUNCHER
from rackwise.v1.scheduler_pb2 import RenewRequest
from rackwise_cli.launch.holding import Wanted, run_held
from rackwise_cli.launch.signals import handling
from tests.node.pseudo_terminal import PseudoTerminal
from tests.node.workshop import CARD_MIB, RESERVED_MIB, fpga_job, is_gone
from tests.processes import clean_environment, eventually


def run(shop, script, *flags):
    return shop.spawn("run", "--name", "train", *flags, "--", "sh", "-c", script)


def test_a_command_gets_its_card_and_its_status_is_passed_on_once_all_is_reset(shop):
    script = 'env -i setsid sleep 60 >/dev/null 2>&1 & echo $! "$CUDA_VISIBLE_DEVICES" "$NOTE"; cat; exit 7'
    process = run(shop, script, "--uuid", shop.uuids[0], "-e", "NOTE=$HOME")
    orphan, card, note = process.stdout.readline().split()
    zeroed = shop.double.zeroed_mib(0)  # Only now, since what an earlier job left is scrubbed before the start.
    typed = process.communicate("hello")[0]
    assert (process.returncode, card, note, typed) == (7, shop.uuids[0], "$HOME", "hello")
    assert is_gone(int(orphan))
    assert shop.client.find_allocation("train").state == ALLOCATION_STATE_RELEASED
    assert shop.double.zeroed_mib(0) - zeroed == CARD_MIB - RESERVED_MIB


def test_with_wait_it_starts_when_the_cards_are_free_and_signals_then_reach_it(shop):
    first = shop.hold("first", 0, 1)
    process = run(shop, "trap 'echo got it' USR1; echo ready; while :; do sleep 0.02; done", "--wait")
    assert "waits in the queue" in process.stderr.readline()
    shop.client.release(first)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "got it\n"
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM


def test_the_lease_is_renewed_while_the_workload_runs(shop, monkeypatch):
    def work(grant):
        eventually(lambda: renewals.count(grant.id) >= 3)
        return 0

    def noted(client, request, *rest):
        if isinstance(request, RenewRequest):
            renewals.append(request.allocation_id)
        return send(client, request, *rest)

    renewals, send = [], Client._try
    monkeypatch.setattr(Client, "_try", noted)
    monkeypatch.setattr(Grant, "_renew_seconds", lambda _: 0.02)
    assert run_held(shop.client, Wanted(shop.job("train", lease=60)), work) == 0


def test_an_evicted_command_is_told_and_then_killed_at_its_deadline(shop):
    process = run(shop, "trap 'echo told' TERM; echo ready; while :; do sleep 0.02; done")
    assert process.stdout.readline() == "ready\n"
    shop.client.evict(shop.client.find_allocation("train"), reason="make room", grace=0.5)
    out, err = process.communicate()
    assert (process.returncode, out) == (128 + signal.SIGKILL, "told\n")
    assert "is evicted" in err
    assert "make room" in err


def test_with_requeue_a_drained_command_runs_again_on_another_card(shop):
    process = run(shop, 'echo "$CUDA_VISIBLE_DEVICES"; read -r _', "--requeue")
    first = process.stdout.readline().strip()
    shop.client.take_offline(uuid=first, drain=True)
    try:
        second = process.stdout.readline().strip()
    finally:
        shop.client.bring_online(uuid=first)
    process.communicate("\n")
    assert (sorted([first, second]), process.returncode) == (shop.uuids, 0)


def test_leak_if_run_itself_is_killed_its_processes_and_its_cards_are_taken_back(shop):
    process = run(shop, "setsid sleep 60 & echo $$ $!; exec sleep 60", "--gpus", "2", "--lease", "0")
    pids = list(map(int, process.stdout.readline().split()))
    assert shop.client.find_allocation("train").job.lifetime == LIFETIME_LAUNCHER  # In case it dies in the queue.
    process.kill()
    assert "has gone" in shop.released(shop.client.find_allocation("train")).end_message
    assert all(map(is_gone, pids))


@pytest.mark.parametrize(
    ("number", "flags", "call"),
    [(signal.SIGINT, (), "enqueue"), (signal.SIGTERM, ("--detach",), "submit")],
    ids=["INT", "TERM"],
)
def test_a_signal_takes_a_waiting_job_out_of_the_queue(shop, cli, monkeypatch, number, flags, call):
    def enqueue_and_be_interrupted(*arguments, **options):
        queued = enqueue(*arguments, **options)
        os.kill(os.getpid(), number)  # Before the command has heard of its job.
        return queued

    first, enqueue = shop.hold("first", 0, 1), getattr(Client, call)
    monkeypatch.setattr(Client, call, enqueue_and_be_interrupted)
    with handling([number], lambda *_: pytest.fail("the command does not handle it")):
        assert cli("run", "--wait", *flags, "true").status == 128 + number
    assert [each.id for each in shop.client.list_allocations()] == [first.id]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["no-such-program"], 127, "command not found"),
        (["/etc/passwd"], 126, "cannot be executed"),
        ([], 2, "give a command"),
        (["--gpus", "3", "true"], 1, "3"),
        (["--accel", "cuda:99.0", "true"], 1, "cuda:99.0"),
        (["--accel", "cuda 12", "true"], 2, "write NAME or NAME:VERSION"),
        (["-e", "UNSET_HERE", "true"], 2, "a variable that is set"),
        (["--socket", "/nowhere/node.sock", "true"], 1, "no node service answers on this host"),
    ],
)
def test_what_cannot_run_books_nothing(shop, cli, monkeypatch, arguments, status, words):
    monkeypatch.setattr("rackwise_cli.connection.RETRY_SECONDS", 0)
    result = cli("run", *arguments)
    assert (result.status, words in result.err) == (status, True), result.err
    assert not list(shop.client.list_allocations())


def test_a_failed_reset_quarantines_a_card_or_a_plugins_device_and_is_made_up_for(shop):
    def quarantined(uuid):
        return eventually(lambda: (now := shop.client.get_device(uuid)).fault_id and now)

    for step in ("prepare", "reset"):
        (shop.folder / step).touch()
    fpga = shop.client.allocate(fpga_job("zip")).allocation
    with pytest.raises(FailedPreconditionError, match=r"status 1: it jammed\. The allocation has ended"):
        shop.client.prepare_shard(fpga)
    shop.client.prepare_shard(first := shop.hold("first", 1))
    shop.double.update(1, corrupts_memory=True)
    shop.client.release(first)
    jammed = quarantined(fpga.shards[0].devices[0].uuid)
    assert "it jammed" in jammed.health_reason
    card = quarantined(shop.uuids[1])
    assert "its reset failed: its memory cannot be scrubbed: it did not read back as zeros" in card.health_reason
    shop.released(first)
    shop.double.update(1, corrupts_memory=False)
    zeroed = shop.double.zeroed_mib(1)
    shop.client.clear_quarantine(card)
    shop.client.prepare_shard(shop.hold("second", 1))
    assert shop.double.zeroed_mib(1) > zeroed
    for name in ("prepare", "reset", "calls"):
        (shop.folder / name).unlink()
    shop.client.clear_quarantine(jammed)
    eventually(lambda: not shop.refusal(fpga_job("both", 2)))
    shop.client.prepare_shard(shop.client.allocate(fpga_job("both", 2)).allocation)
    assert [call.split()[0] for call in shop.plugin_calls()] == ["reset", "prepare", "prepare"]


def test_a_command_starts_as_it_would_under_env(shop, open_folder, monkeypatch):
    # The first 28 signals, since posix_spawn leaves two of the C library's own ignored.
    (script := open_folder / "plain").write_text(
        "grep '^Sig[BI]' /proc/$$/status | cut -c 18-; ls /proc/$$/fd; exec env\n"
    )
    script.chmod(0o755)
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    for name in ("LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"LANG": "C", "odd.name": "a\udcffb", "HIP_VISIBLE_DEVICES": "7"}.items():
        monkeypatch.setenv(name, value)
    options = {"errors": "surrogateescape", "stdin": subprocess.PIPE, "capture_output": True}
    plain = subprocess.run(["env", script], env=clean_environment(shop.addresses()), **options).stdout.splitlines()
    own = shop.spawn("run", script, errors="surrogateescape").communicate()[0].splitlines()
    differing = {line.partition("=")[0] for line in set(plain) ^ set(own)}
    granted = {"RACKWISE_ALLOCATION_ID", "RACKWISE_DEVICES", "SPT_NOENV", "CUDA_VISIBLE_DEVICES"}
    assert differing == granted | {"HIP_VISIBLE_DEVICES"}


def test_any_signal_that_would_end_run_reaches_its_command_instead(shop):
    process = run(shop, "echo ready; exec sleep 60")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGALRM)
    assert process.wait() == 128 + signal.SIGALRM


def test_prepare_unsets_what_would_hide_a_granted_card(shop, cli, monkeypatch):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", "/of/an/earlier/job")
    shop.hold("train")
    assert cli("prepare", "train").out.startswith("unset CUDA_MPS_PIPE_DIRECTORY\nexport ")


def test_a_plugins_device_is_not_granted_again_while_its_jobs_process_has_it(shop, workloads):
    held = shop.client.allocate(fpga_job("zip")).allocation
    process = workloads.start(shop.client.prepare_shard(held).environment)
    shop.client.release(held)
    shop.released(held)
    assert process.poll() == -signal.SIGKILL


def test_ctrl_c_ends_the_shell_loop_around_it_as_it_would_without_run(shop):
    loop = 'for _ in 1 2; do "$@" run -- sh -c "echo ready; exec sleep 5"; done'
    with closing(PseudoTerminal(["bash", "-c", loop, "-", *shop.program], shop.addresses())) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.process.wait(60) == -signal.SIGINT
    assert not list(shop.client.list_allocations())


def test_a_user_who_may_not_open_the_nodes_socket_is_told_that(shop, tmp_path):
    (tmp_path / "shut").mkdir(mode=0)
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*as_a_user, *shop.program, "run", "--socket", tmp_path / "shut/node.sock", "true"]
    result = subprocess.run(command, env=clean_environment(shop.addresses()), capture_output=True, text=True)
    (tmp_path / "shut").rmdir()
    assert (result.returncode, "you may not open the node service's socket" in result.stderr) == (1, True)
