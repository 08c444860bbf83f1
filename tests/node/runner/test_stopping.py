"""An evicted job's grace, and what follows it."""

import signal

import pytest

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING
from rackwise.v1.node_pb2 import GetAssignmentRequest
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import HOLD_LOCK, all_have_gone
from tests.node.gpu_host import GpuHost
from tests.node.workshop import COMPRESS, USER
from tests.processes import eventually

pytestmark = pytest.mark.slow

# Its shell dies at once of the signal, and it is in a session of its own.
_TRAINER = "trap 'sleep 0.3; echo saved; exit 0' TERM; echo ready; for _ in $(seq 1200); do sleep 0.05; done"
UNDER_A_SCRIPT = ("sh", "-c", 'setsid sh -c "$0"; echo never', _TRAINER)


@pytest.fixture(scope="module")
def flags():
    return ["--set=contain_jobs=false", "--set=execute=commands", f"--set=execute_user={USER}", "--set=scrub_memory=0"]


@pytest.mark.parametrize("where", [(), ("--remote",)], ids=["local", "remote"])
@pytest.mark.parametrize("node", ["shop", "host"], ids=["contained", "by-marks"])
def test_a_trainer_under_a_script_hears_of_its_eviction_and_has_time_to_save(request, node, where):
    host = request.getfixturevalue(node)
    process = host.spawn("run", "--name", "train", *where, "--", *UNDER_A_SCRIPT)
    assert process.stdout.readline() == "ready\n"
    host.client.evict(host.client.find_allocation("train"), grace=120)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("saved\n", 128 + signal.SIGTERM)


def test_stop_gives_every_process_its_grace_too(shop, cli):
    assert cli("run", "--name", "away", "--detach", "--", *UNDER_A_SCRIPT).status == 0
    eventually(lambda: cli("logs", "away").out)
    assert cli("stop", "away", "--grace", "2m").status == 0
    assert cli("logs", "away").out == "ready\nsaved\n"


@pytest.mark.parametrize(
    ("where", "how"),
    [
        ("--detach", "stop"),
        ("--detach", "evict"),
        ("--remote", "evict"),
        pytest.param("--", "evict", marks=pytest.mark.cgroup),
    ],
)
def test_a_command_from_exec_keeps_its_grace_when_the_jobs_own_ends_at_once(shop, cli, where, how):
    holder = shop.spawn("run", "--name", "seat", where, "sh", "-c", "echo seat; exec sleep 120")
    assert holder.stdout.readline() == "seat\n"
    trainer = shop.spawn("exec", "seat", "--", "sh", "-c", _TRAINER.replace("sleep 0.3", "sleep 0.7"))
    assert trainer.stdout.readline() == "ready\n"
    held = shop.client.find_allocation("seat")
    assert cli(how, "seat", "--grace", "2m").status == 0
    assert (trainer.communicate(timeout=60)[0], trainer.returncode) == ("saved\n", 0)
    shop.released(held)


def test_a_run_that_cannot_write_its_messages_still_gives_the_grace(shop):
    process = shop.spawn("run", "--name", "train", "--", "sh", "-c", f"exec 2>/dev/null; {_TRAINER}")
    assert process.stdout.readline() == "ready\n"
    process.stderr.close()
    shop.client.evict(shop.client.find_allocation("train"), grace=120)
    assert (process.stdout.read(), process.wait(60)) == ("saved\n", 0)


@pytest.mark.container
def test_every_process_of_a_container_hears(shop, podman):
    trainer = _TRAINER.replace("for _ in $(seq 1200)", "while :")
    image, script = podman.image(""), 'sh -c "$0"; echo after'
    process = shop.spawn("run", "--name", "box", "--image", image, "--", "/bin/sh", "-c", script, trainer)
    assert process.stdout.readline() == "ready\n"
    shop.client.evict(shop.client.find_allocation("box"), grace=120)
    assert process.communicate(timeout=60)[0] == "saved\nafter\n"


@pytest.mark.parametrize(
    "where", [(), ("--remote",), ("--remote", "--lease", "0")], ids=["local", "remote", "without-a-lease"]
)
def test_a_job_that_saves_and_exits_with_0_runs_again_if_it_asked_for_that(shop, open_folder, where):
    script = "[ -e step ] && echo resumed && exit 0; trap 'touch step; exit 0' TERM; echo ready; sleep 60 & wait"
    where = (*where, "--workdir", open_folder) if where else ()
    process = shop.spawn("run", "--requeue", "--uuid", shop.uuids[0], *where, "sh", "-c", script, cwd=open_folder)
    assert process.stdout.readline() == "ready\n"
    shop.client.take_offline(uuid=shop.uuids[0], drain=True)
    shop.client.bring_online(uuid=shop.uuids[0])
    assert (process.communicate(timeout=60)[0], process.returncode) == ("resumed\n", 0)
    assert not list(shop.client.list_allocations())


@pytest.mark.parametrize("where", [(), ("--remote",)], ids=["local", "remote"])
def test_a_job_that_is_evicted_while_it_is_prepared_starts_only_in_its_next_turn(shop, where):
    (hold := shop.folder / "hold").touch()
    wanted = ("--name", "late", "--requeue", "--grace", "2m", "--accel", f"{COMPRESS}:1.0", *where)
    process = shop.spawn("run", *wanted, "--", "sh", "-c", "echo $RACKWISE_ALLOCATION_ID")
    eventually(shop.plugin_calls)
    first = shop.client.find_allocation("late")
    shop.client.take_offline(uuid=(uuid := first.shards[0].devices[0].uuid), drain=True)
    shop.client.bring_online(uuid=uuid)
    eventually(lambda: shop.client.call(GetAssignmentRequest()).assignment.shards[0].HasField("eviction_deadline"))
    hold.unlink()
    output = process.communicate(timeout=60)[0]
    second = shop.client.find_allocation("late")
    assert (output, process.returncode, second.requeues) == (f"{second.id}\n", 0, 1)


def test_a_job_whose_detached_command_nobody_would_start_again_ends(shop, cli):
    held = shop.client.allocate(shop.job("left", 0, requeue=True, grace=0.3)).allocation
    assert cli("exec", "left", "--detach", "--", "sleep", 60).status == 0
    shop.client.take_offline(uuid=shop.uuids[0], drain=True)
    shop.client.bring_online(uuid=shop.uuids[0])
    successor = shop.released(shop.released(held).successor_id)
    assert successor.end_message == "nobody would start its workload again"


@pytest.mark.parametrize("where", [(), ("--remote",)], ids=["local", "remote"])
def test_a_job_that_was_evicted_while_its_node_was_down_gets_its_grace_late(shop, tmp_path, open_folder, name, where):
    flags = ("--set=execute=commands", f"--set=execute_user={USER}", "--set=allow_gpu_proof=false")
    card = Gpu(uuid=f"GPU-b1000000-0000-4000-8000-00000000000{len(where)}", memory_mib=2600)
    script = f"{HOLD_LOCK}; trap 'sleep 0.3; touch saved; exit' TERM; echo ready; sleep 60 & wait"
    where = (*where, "--workdir", open_folder) if where else ()
    with GpuHost(tmp_path, [card], name=name, server=shop.address) as host:
        host.start(*flags)
        eventually(lambda: not host.refusal(host.job("train")))
        process = host.spawn("run", "--name", "train", "--node", name, *where, "sh", "-c", script, cwd=open_folder)
        assert process.stdout.readline() == "ready\n"
        host.process.stop(signal.SIGKILL)
        shop.client.evict(held := shop.client.find_allocation("train"), grace=2)
        shop.allocation_once(held, lambda now: now.state == ALLOCATION_STATE_RELEASING)
        host.start(*flags)
        shop.released(held)
        host.client.retire_node(name)
    assert ((open_folder / "saved").exists(), all_have_gone(open_folder)) == (True, True)
