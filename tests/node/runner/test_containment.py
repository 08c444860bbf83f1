"""A job's control group says which processes are the job's."""

import os
import signal

import psutil
import pytest

from rackwise.launchers import started_ms
from rackwise.v1.node_pb2 import HostProcess, PrepareShardRequest
from rackwise_node.cgroups.names import allocation_of
from tests.node.confined import HOLD_LOCK, all_have_gone, records_below, require_groups, scratch_folders
from tests.processes import eventually

pytestmark = [pytest.mark.cgroup, pytest.mark.slow]

# Each process starts the next and ends, so no id stays for long enough to be killed. It stops with its folder.
_LOOP = '[ -e lock ] && sh -c "$LOOP" &'
_FORK_LOOP = f"for _ in 1 2 3; do setsid env -i LOOP='{_LOOP}' sh -c '{_LOOP}'; done"
_DOUBLE_FORK = "(setsid env -i sh -c 'sleep 60 &' &)"


@pytest.fixture(autouse=True)
def _groups(shop):
    require_groups(shop)


@pytest.mark.parametrize("escape", [_DOUBLE_FORK, _FORK_LOOP], ids=["double-fork", "fork-loop"])
@pytest.mark.parametrize("ending", ["exit", "launcher-killed", "remote-exit", "remote-release", "remote-forced"])
def test_nothing_survives_a_job(shop, open_folder, escape, ending):
    where = ("--remote", "--workdir", open_folder) if "remote" in ending else ()
    script = f"{HOLD_LOCK}; ({escape}) >/dev/null 2>&1 </dev/null; exec 9>&-; echo ready; "
    script += "while [ -e lock ] && [ ! -e end ]; do sleep 0.02; done"
    process = shop.spawn("run", "--name", "sly", *where, "sh", "-c", script, cwd=open_folder)
    assert process.stdout.readline() == "ready\n"
    held = shop.client.find_allocation("sly")
    (record,) = (each for each in records_below(shop.state) if each.allocation_id == held.id)
    assert (all_have_gone(open_folder), record.group.exists()) == (False, True)
    if ending.endswith("exit"):
        (open_folder / "end").touch()
    elif ending == "launcher-killed":
        process.kill()
    elif ending == "remote-release":
        shop.client.release(held)
    else:
        shop.client.force_release(held)
        eventually(lambda: not any(path.exists() for path in (record.group, *scratch_folders(record))))
    shop.released(held)
    assert all_have_gone(open_folder)
    assert [path for path in (record.group, *scratch_folders(record)) if path.exists()] == []


def test_a_process_is_its_jobs_whatever_its_variables_say(shop):
    other = shop.hold("other", 1)
    script = f"(setsid env -i RACKWISE_ALLOCATION_ID={other.id} sh -c 'echo $$; exec sleep 60' &); cat"
    process = shop.spawn("run", "--name", "own", "--uuid", shop.uuids[0], "sh", "-c", script)
    pid = int(process.stdout.readline())
    try:
        shop.double.update(0, processes=((pid, 100),))
        shop.two_more_samples(0)
        assert not shop.device(0).HasField("foreign_use")
    finally:
        shop.double.update(0, processes=())
    assert allocation_of(pid) == shop.client.find_allocation("own").id


def test_a_caller_cannot_have_another_process_put_in_its_group_and_killed(shop, workloads):
    def named(pid):
        return HostProcess(pid=pid, started_ms=started_ms(psutil.Process(pid)))

    held, bystander = shop.hold("greedy"), workloads.start()
    request = PrepareShardRequest(allocation_id=held.id, launcher=named(os.getpid()), process=named(bystander.pid))
    assert not shop.client.call(request).contained
    own = workloads.start({"RACKWISE_ALLOCATION_ID": held.id})
    request.process.CopyFrom(named(own.pid))
    assert shop.client.call(request).contained
    shop.client.release(held)
    shop.released(held)
    assert (own.wait(), bystander.poll()) == (-signal.SIGKILL, None)


def test_a_command_that_is_reported_lost_does_not_run_on_in_its_job(shop, open_folder):
    held = shop.hold("seat", 0)
    process = shop.spawn("exec", "seat", "--", "sh", "-c", f"{HOLD_LOCK}; echo ready; exec sleep 120", cwd=open_folder)
    assert process.stdout.readline() == "ready\n"
    (record,) = (each for each in records_below(shop.state) if each.allocation_id == held.id)
    (members,) = record.group.glob("exec-*/cgroup.procs")
    psutil.Process(int(members.read_text())).parent().kill()
    assert process.wait(60) == 125
    eventually(lambda: all_have_gone(open_folder))
    assert shop.still_holds(held)
