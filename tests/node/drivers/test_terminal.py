"""Standard input, terminals and the first folder of remote work, on real nodes."""

import hashlib
import random
import shlex
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from rackwise import AsyncClient, FailedPreconditionError, InvalidArgumentError, PermissionDeniedError
from rackwise.facts.workloads import MAX_INPUT_PIECE_BYTES
from rackwise.v1 import execute_pb2 as pb
from tests.node.pseudo_terminal import PseudoTerminal
from tests.node.workshop import COMPRESS, USER, fpga_job
from tests.processes import RACKWISE, clean_environment, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def held(shop):
    return shop.client.allocate(shop.job("held")).allocation


@pytest.fixture
def terminal(shop):
    with ExitStack() as stack:
        yield lambda *command: stack.enter_context(closing(PseudoTerminal(command, shop.addresses())))


@pytest.fixture
def open_folder(monkeypatch):
    """The caller's, which the job's user can enter too."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        monkeypatch.chdir(name)
        yield Path(name)


def piped(shop, data, *arguments):
    environment = clean_environment(shop.addresses())
    return subprocess.run([*RACKWISE, *arguments], input=data, capture_output=True, env=environment, timeout=120)


def start(shop, allocation, script, **fields):
    workload = pb.Workload(command=["sh", "-c", script], **fields)
    list(shop.client.stream(pb.ExecuteRequest(allocation_id=allocation.id, workload=workload, detach=True)))


def output(shop, allocation):
    responses = shop.client.stream(pb.ReadOutputRequest(allocation_id=allocation.id, follow=True))
    return b"".join(chunk.data for response in responses for chunk in response.shard.chunks)


def stored_anywhere(text, *folders):
    return [path for folder in folders for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


def test_a_remote_command_reads_the_callers_pipe_to_its_end(shop):
    result = piped(shop, b"hi\n", "run", "--remote", "--", "cat", "/dev/stdin")
    assert (result.returncode, result.stdout) == (0, b"hi\n"), result.stderr


def test_large_binary_input_arrives_whole_and_is_not_stored(shop, held):
    data = random.Random(1).randbytes(6 << 20)
    result = piped(shop, data, "exec", "held", "--", "sha256sum")
    assert result.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert stored_anywhere(data[:32], shop.state) == []


def test_a_command_that_reads_only_some_of_its_input_ends_as_usual(shop, held):
    result = piped(shop, b"line\n" * 1_000_000, "exec", "held", "--", "head", "-n1")
    assert (result.returncode, result.stdout, b"input" in result.stderr) == (0, b"line\n", False)


def test_a_detached_command_reads_end_of_file_and_takes_no_input(shop, held):
    assert piped(shop, b"unread", "exec", "held", "-d", "--", "sh", "-c", "wc -c; exec sleep 60").returncode == 0
    eventually(lambda: piped(shop, b"", "logs", "held").stdout == b"0\n")
    with pytest.raises(FailedPreconditionError, match="neither standard_input nor a terminal"):
        shop.client.write_input(held, [b"late"])


def test_a_writer_is_held_up_until_the_workload_reads(shop, held):
    def pieces():
        for _ in range(20):
            taken.append(piece := bytes(MAX_INPUT_PIECE_BYTES))
            yield piece

    taken = []
    start(shop, held, "trap 'exec wc -c' USR1; echo; while :; do sleep 0.02; done 2>&-", standard_input=True)
    eventually(lambda: list(shop.client.stream(pb.ReadOutputRequest(allocation_id=held.id))))
    (writer := threading.Thread(target=shop.client.write_input, args=[held, pieces()])).start()
    eventually(lambda: len(taken) >= 2)
    writer.join(0.3)
    assert len(taken) == 2
    shop.client.call(pb.SignalExecutionRequest(allocation_id=held.id, signal="USR1"))
    assert int(output(shop, held)) == 20 * MAX_INPUT_PIECE_BYTES
    writer.join()


async def test_a_second_writer_goes_on_where_the_first_stopped(shop, held):
    async def rest():
        yield b"two"

    start(shop, held, "cat", standard_input=True)
    async with AsyncClient(shop.address) as client:
        await client.write_input(held, [b"one "], end=False)
        await client.write_input(held, rest())
        assert output(shop, held) == b"one two"
        await client.write_input(held, [b"after its end"])


def test_only_the_owner_may_write_and_a_bad_size_is_refused(shop, held):
    theirs = shop.client.allocate(shop.job("theirs", user="al"))
    with pytest.raises(PermissionDeniedError, match="only al"):
        shop.client.write_input(theirs.id, [b"rm -r ~\n"])
    start(shop, held, "cat", terminal={})
    with pytest.raises(InvalidArgumentError, match=r"size\.rows is 70000"):
        shop.client.write_input(held, [pb.TerminalSize(rows=70_000)])


def drive_a_shell(session):
    session.wait_until_raw()
    session.type("echo $TERM $((6 * 7)) $(id -u); test -t 0 -a -t 1 && echo on a' 'terminal\r")
    assert session.expect(r"vt220 42 (\d+)\r+\non a terminal")[1] != b"0"
    for rows, columns in ((30, 100), (41, 133)):
        session.resize(rows, columns)
        session.type(f'until [ "$(stty size)" = "{rows} {columns}" ]; do sleep 0.05; done; echo re""sized\r')
        session.expect("resized")
    session.type("sh -c 'echo a\"\"sleep; exec sleep 600'\r")
    session.expect("asleep")
    session.type("\x03")
    session.type("echo status $? my-typed-password\r")
    session.expect("status 130")
    session.type("exit 7\r")
    session.expect(r"exited, with status 7\r\n")
    assert session.process.wait(30) == 7
    assert session.mode == session.first_mode


def test_an_interactive_remote_shell_resizes_takes_ctrl_c_and_leaves_nothing_typed_on_disk(shop, terminal):
    drive_a_shell(terminal(*RACKWISE, "run", "--remote", "-it", "--", "bash", "--norc", "+o", "history"))
    assert stored_anywhere(b"my-typed-password", shop.state) == []


@pytest.mark.container
def test_an_image_has_a_terminal_and_its_engine_keeps_no_log_of_it(shop, podman, terminal):
    shop.client.allocate(fpga_job("zip"))
    session = terminal(*RACKWISE, "exec", "zip", "-it", "--image", podman.image(f"zip={COMPRESS}"), "--", "/bin/sh")
    session.wait_until_raw()
    session.type("echo first-typed-password $((6 * 7))\r")
    session.expect("42")
    assert stored_anywhere(b"first-typed-password", shop.state, podman.folder / "root/vfs-containers") == []
    drive_a_shell(session)


@pytest.mark.container
def test_an_image_reads_a_pipe_and_its_failed_start_is_reported(shop, podman, cli):
    image, data = podman.image(f"zip={COMPRESS}"), random.Random(2).randbytes(1 << 20)
    shop.client.allocate(fpga_job("zip"))
    assert piped(shop, data, "exec", "zip", "--image", image, "--", "/bin/cat").stdout == data
    assert shop.spawn("exec", "zip", "--image", image, "--", "/bin/id").wait(60) == 0  # Its input is still open.
    failed = cli("exec", "zip", "-d", "--image", image, "--", "/bin/nothing")
    assert (failed.status, failed.out, "/bin/nothing" in failed.err) == (127, "", True), failed.err


@pytest.mark.parametrize("leave", ["escape", "signals"])
def test_a_caller_that_leaves_gets_its_terminal_back_and_hangs_the_shell_up(shop, held, terminal, leave):
    script = "trap 'echo heard' TERM; echo ready; while :; do sleep 0.02; done"
    session = terminal(*RACKWISE, "exec", "held", "-t", "--", "sh", "-c", script)
    session.expect("ready")
    if leave == "escape":
        session.type("\r~.")
    else:
        for _ in range(2):
            session.process.send_signal(signal.SIGTERM)
            session.expect("heard")
        session.process.send_signal(signal.SIGTERM)
    assert session.process.wait(30) == (129 if leave == "escape" else 143)
    assert session.mode == session.first_mode
    counting = pb.SignalExecutionRequest(allocation_id=held.id, validate_only=True)
    eventually(lambda: not shop.client.call(counting).signalled)


def test_a_caller_that_is_suspended_has_its_terminal_back_meanwhile(held, terminal):
    session = terminal(*RACKWISE, "exec", "held", "-it", "--", "cat")
    session.wait_until_raw()
    session.process.send_signal(signal.SIGTSTP)
    eventually(lambda: psutil.Process(session.process.pid).status() == psutil.STATUS_STOPPED)
    assert session.mode == session.first_mode
    session.process.send_signal(signal.SIGCONT)
    session.wait_until_raw()
    session.type("\x04")
    assert (session.process.wait(30), session.mode) == (0, session.first_mode)


def test_a_job_that_is_queued_again_reads_on_from_the_callers_pipe(shop):
    process = shop.spawn("run", "--remote", "--requeue", "--grace", "1s", "--", "cat")
    print("first", file=process.stdin, flush=True)
    assert process.stdout.readline() == "first\n"
    shop.client.take_offline(node="shop", reason="repair", drain=True)
    try:
        assert any("queue again" in line for line in process.stderr)
    finally:
        shop.client.bring_online(node="shop")
    assert process.communicate("second\n")[0] == "second\n"


def test_a_terminal_that_is_fed_by_a_pipe_reads_its_end_and_loses_no_output(shop, held):
    result = piped(shop, b"no newline", "exec", "held", "-t", "--", "sh", "-c", "wc -c; stty size; seq 300000")
    lines = result.stdout.decode().split("\r\n")
    assert (lines[:2], lines[2:-1]) == (["no newline10", "24 80"], list(map(str, range(1, 300_001))))


def test_with_a_pipe_for_input_dash_i_gives_no_terminal_and_a_local_run_accepts_both(shop, held, cli):
    assert piped(shop, b"a\n", "exec", "held", "-i", "--", "cat").stdout == b"a\n"
    assert piped(shop, b"a\n", "run", "-it", "--", "cat").stdout == b"a\n"
    assert "cannot go with --detach" in cli("exec", "held", "-dt", "--", "sh").err


@pytest.mark.parametrize("flags", ["", "-t"])
def test_a_run_in_the_background_is_not_stopped_and_reads_once_it_is_in_the_foreground(held, terminal, flags):
    shell = terminal("bash", "--norc", "-i", "+o", "history")
    script = 'sleep 0.3; echo "back""ground"; read line; echo "got $line"'
    shell.type(f"{shlex.join(RACKWISE)} exec held {flags} -- sh -c '{script}' &\n")
    shell.expect("background")
    shell.type("jobs\n")
    assert shell.expect(r"\[1\]\+\s+(\w+)")[1] == b"Running"
    shell.type("fg\n")
    shell.expect(r"fg\r\n.*exec held.*\n")
    shell.type("word\n")
    shell.expect("got word")


def test_a_shell_and_a_pipe_outlast_a_crash_of_the_scheduler_and_the_node_service(shop, held, terminal):
    session, summing = terminal(*RACKWISE, "exec", "held", "-it", "--", "sh"), shop.spawn("exec", "held", "cat")
    session.wait_until_raw()
    session.type("kept=before; echo $((6 * 7))\r")
    session.expect("42")
    print("one", file=summing.stdin, flush=True)
    assert summing.stdout.readline() == "one\n"

    def meanwhile():
        session.type("echo $kept and' 'during\r")
        print("two", file=summing.stdin, flush=True)

    shop.restart(meanwhile)
    session.expect("before and during")
    assert summing.communicate("three\n")[0] == "two\nthree\n"


def test_a_detached_command_starts_in_the_callers_folder(shop, cli, open_folder):
    (open_folder / "train.sh").write_text("#!/bin/sh\npwd\n")
    (open_folder / "train.sh").chmod(0o755)
    result = cli("run", "--name", "train", "-d", "--", "./train.sh")
    assert (result.status, "cannot enter" in result.err) == (0, False)
    assert cli("logs", "train", "-f").out == f"{open_folder}\n"


@pytest.mark.skipif(USER != "nobody", reason="the job's user is the caller")
def test_a_command_starts_at_home_if_its_user_cannot_enter_the_callers_folder(shop, held, cli, open_folder):
    open_folder.chmod(0o700)
    result = cli("exec", "held", "--", "sh", "-c", 'test "$PWD" = /')
    assert (result.status, f"on shop, where its user cannot enter {open_folder}" in result.err) == (0, True)
    assert cli("exec", "held", "-d", "--workdir", open_folder, "--", "true").status == 126


@pytest.mark.parametrize(("program", "status", "cause"), [("./absent", 127, "No such file"), ("./data", 126, "denied")])
def test_a_failed_start_is_reported_though_detached(shop, held, cli, open_folder, program, status, cause):
    (open_folder / "data").touch()
    for command in (("run",), ("exec", "held")):
        result = cli(*command, "-d", "--", program)
        assert (result.status, result.out) == (status, "")
        assert (f"did not start on shop: {program}: " in result.err, cause in result.err) == (True, True)
    assert [each.job.id for each in shop.client.list_allocations()] == ["held"]
