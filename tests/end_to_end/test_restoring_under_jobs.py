"""A restore on a fleet whose jobs have moved on since the backup."""

import shutil
import signal
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from rackwise import Client, RefusedError, job
from rackwise.v1 import allocation_pb2 as pb
from tests.deployments import write_fleet
from tests.node.workshop import USER
from tests.processes import RACKWISE, Server, clean_environment, eventually, free_pair, run_rackwise

pytestmark = pytest.mark.slow


class Fleet:
    """`rackwise up` with tokens. Its node has the test's name, so that no other test's jobs seem to be on its cards."""

    def __init__(self, folder, stack):
        self.folder, self.state, self.listen, self._stack = folder, folder / "state", free_pair(), stack
        self.node = f"n{self.listen.rpartition(':')[2]}"
        self.variables = {"RACKWISE_SERVER": self.listen, "RACKWISE_STATE": self.state}
        self.start()

    def start(self):
        fleet = write_fleet(self.folder, {"nodes": [{"name": self.node, "gpus": 2, "model": "H100-80GB"}]})
        arguments = ("--listen", self.listen, "--state", self.state, "--simulate", fleet)
        settings = ("--set=execute=commands", f"--set=execute_user={USER}")
        self.server = self._stack.enter_context(Server(self.folder / "up.log", "up", *arguments, *settings))
        self.server.wait_ready()
        self.client = self._stack.enter_context(Client(self.listen, state=self.state))

    def command(self, *arguments):
        done = run_rackwise(*arguments, environment=self.variables)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def back_up(self):
        self.command("state", "backup", self.folder / "backup.zip")

    def restore(self, *, into_new_folder, with_claim_files=True):
        self.server.stop()
        if not with_claim_files:
            shutil.rmtree(self.state / "claimed")
        if into_new_folder:
            shutil.move(self.state, self.folder / "aside")
        for path in self.state.glob("*.db*"):
            path.unlink()
        said = self.command("state", "restore", self.folder / "backup.zip")
        self.start()
        return said

    def run(self, name, *flags):
        """The command echoes its input, and ends when that closes."""
        command = [*RACKWISE, "run", "--name", name, *flags, "--", "sh", "-c", "echo ready; cat"]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return self._stack.enter_context(
            subprocess.Popen(command, text=True, env=clean_environment(self.variables), **pipes)
        )

    def free_gpus(self):
        def fits(gpus):
            try:
                return bool(self.client.validate(job("trial", gpus=gpus)))
            except RefusedError:
                return False

        return fits(1) + fits(2)

    def billed_ms(self, allocation):
        lines = self.client.list_usage(datetime.now(UTC) - timedelta(hours=1))
        return sum(line.amount.gpu_milli_ms for line in lines if line.id == allocation.id) // 1000


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        yield Fleet(tmp_path, stack)


def answers(process):
    print("hello", file=process.stdin, flush=True)
    return process.stdout.readline() == "hello\n"


@pytest.mark.parametrize("into_new_folder", [True, False], ids=["new folder", "same folder"])
def test_a_job_that_began_after_the_backup_runs_on_and_keeps_its_card(fleet, into_new_folder):
    older = fleet.run("older", "--lease", "2s", "--grace", "1s")
    assert older.stdout.readline() == "ready\n"
    fleet.back_up()
    newer = fleet.run("newer", "--lease", "2s")
    assert newer.stdout.readline() == "ready\n"
    assert "holds, drains" in fleet.restore(into_new_folder=into_new_folder)

    assert fleet.free_gpus() == 0
    assert not fleet.client.find_allocation("older").HasField("unconfirmed_time")
    # By the time that this lease lapses, both launchers have asked the new scheduler about their jobs.
    clock = fleet.client.allocate(job("clock", gpus=0, cpu_milli=1, lease=3)).allocation
    eventually(lambda: fleet.client.get_allocation(clock).state == pb.ALLOCATION_STATE_RELEASED)
    assert (answers(older), answers(newer), fleet.free_gpus()) == (True, True, 0)

    newer.communicate()
    assert newer.returncode == 0
    eventually(lambda: fleet.free_gpus() == 1)
    older.communicate()
    eventually(lambda: fleet.free_gpus() == 2)


@pytest.mark.parametrize("with_claim_files", [True, False], ids=["this version's", "without a claim file, as in 0.1.0"])
def test_a_detached_job_that_began_after_the_backup_runs_on(fleet, with_claim_files):
    seconds = f"120.{fleet.node[1:]}"  # This finds its process, whose own id is not the host's.
    fleet.back_up()
    fleet.command("run", "--name", "away", "--detach", "--", "sh", "-c", "echo ready; exec sleep $0", seconds)
    assert eventually(lambda: fleet.command("logs", "away")) == "ready\n"
    (workload,) = eventually(
        lambda: [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]
    )
    fleet.restore(into_new_folder=False, with_claim_files=with_claim_files)
    assert (fleet.free_gpus(), workload.is_running()) == (1, True)
    workload.send_signal(signal.SIGTERM)
    eventually(lambda: fleet.free_gpus() == 2)


def test_a_job_that_is_prepared_and_has_no_process_yet_keeps_its_card(fleet):
    fleet.back_up()
    fleet.command("allocate", "late")
    fleet.command("prepare", "late")
    fleet.restore(into_new_folder=False)
    assert fleet.free_gpus() == 1


def test_a_job_that_the_backup_has_in_the_queue_is_not_started_twice(fleet):
    first = fleet.client.allocate(job("first", gpus=2))
    fleet.client.prepare_shard(first.allocation)
    waiting = fleet.run("waiting", "--wait")
    eventually(lambda: list(fleet.client.list_queue()))
    fleet.back_up()
    first.release()
    assert waiting.stdout.readline() == "ready\n"
    fleet.restore(into_new_folder=False)
    assert fleet.client.find_allocation("waiting").end_reason == pb.END_REASON_FORGOTTEN
    assert fleet.client.get_allocation(first.allocation).state == pb.ALLOCATION_STATE_RELEASING
    assert answers(waiting)
    waiting.communicate()
    assert waiting.returncode == 0
    eventually(lambda: fleet.free_gpus() == 2)


def test_a_job_that_had_ended_is_not_billed_again(fleet):
    prepared, booked = (fleet.client.allocate(job(name)).allocation for name in ("prepared", "booked"))
    fleet.client.prepare_shard(prepared)
    fleet.back_up()
    for each in (prepared, booked):
        fleet.client.release(each)
    eventually(lambda: fleet.free_gpus() == 2)
    billed_ms = [fleet.billed_ms(each) for each in (prepared, booked)]
    fleet.restore(into_new_folder=False)

    eventually(lambda: fleet.client.get_allocation(prepared).state == pb.ALLOCATION_STATE_RELEASED)
    assert "unconfirmed" in fleet.command("allocations")
    assert all(fleet.billed_ms(each) <= before for each, before in zip((prepared, booked), billed_ms, strict=True))
    fleet.command("renew", "booked")
    assert fleet.billed_ms(booked) > billed_ms[1]
