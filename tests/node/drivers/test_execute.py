"""Execute, across two node processes."""

import signal

import pytest

from rackwise import InvalidArgumentError, PermissionDeniedError, job
from rackwise.v1 import execute_pb2 as pb
from tests.node.backends.nvml_double import Gpu
from tests.node.confined import HOLD_LOCK, all_have_gone
from tests.node.gpu_host import GpuHost
from tests.node.workshop import USER
from tests.processes import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def annex(shared_workshop, tmp_path_factory):
    gpus = [Gpu(uuid="GPU-a0000000-0000-4000-8000-000000000000", memory_mib=2600)]
    with GpuHost(tmp_path_factory.mktemp("annex"), gpus, name="annex", server=shared_workshop.address) as host:
        settings = ("execute=commands", f"execute_user={USER}", "advertise_address=localhost", "allow_gpu_proof=false")
        # Both nodes are on this host, so one's reset would kill the other's scrub, which carries the same job's mark.
        yield host.start(*(f"--set={each}" for each in (*settings, "monitor_seconds=5", "scrub_memory=false")))
        host.client.retire_node("annex")


def execute(shop, allocation, script, folder="", **fields):
    """Each rank's output and receipt."""
    request = pb.ExecuteRequest(
        allocation_id=allocation.id,
        workload=pb.Workload(command=["sh", "-c", script], working_directory=folder),
        **fields,
    )
    texts, receipts = {}, {}
    for shard in [response.shard for response in shop.client.stream(request)][1:]:
        texts[shard.rank] = texts.get(shard.rank, b"") + b"".join(chunk.data for chunk in shard.chunks)
        receipts[shard.rank] = shard.receipt
    return [(texts[rank].decode(), receipts[rank]) for rank in sorted(texts)]


@pytest.fixture
def both(shop, annex):
    return shop.client.allocate(job("both", nodes=2)).allocation


def test_each_shard_gets_its_devices_and_the_rendezvous_and_gives_a_receipt(shop, both):
    script = "echo $CUDA_VISIBLE_DEVICES $PET_NODE_RANK $PET_NNODES $(id -un) $PET_MASTER_ADDR:$PET_MASTER_PORT"
    meetings = set()
    for rank, (text, receipt) in enumerate(execute(shop, both, script + " $NVML_DOUBLE_SCENARIO")):
        *own, meeting = text.split()
        meetings.add(meeting)
        assert own == [both.shards[rank].devices[0].uuid, str(rank), "2", USER]
        assert (receipt.outcome, receipt.exit_status) == (pb.EXECUTION_OUTCOME_EXITED, 0)
        assert receipt.devices == both.shards[rank].devices
    assert [each.partition(":")[0] for each in meetings] == ["localhost"]
    assert shop.still_holds(both)


def test_a_timeout_kills_the_whole_process_group_and_what_left_it(shop, both, open_folder):
    script = f"{HOLD_LOCK}; trap '' TERM; sleep 60 & env -i setsid sleep 60 & echo started; wait"
    for text, receipt in execute(shop, both, script, str(open_folder), timeout={"nanos": 900_000_000}):
        assert (text, receipt.outcome, receipt.exit_status) == ("started\n", pb.EXECUTION_OUTCOME_TIMED_OUT, 124)
    assert all_have_gone(open_folder)


def test_one_shard_failing_stops_the_rest_and_gives_run_its_status(shop, annex, cli):
    result = cli("run", "--nodes", 2, "--", "sh", "-c", '[ "$NODE_RANK" = 1 ] && printf oops && exit 5; sleep 60')
    assert (result.status, result.out) == (5, "[1] oops\n")
    assert "it exited with status 5" in result.err
    assert not list(shop.client.list_allocations())


def test_a_detached_run_is_released_when_its_last_shard_ends_and_its_logs_stay(shop, annex, cli):
    script = 'sleep 0.$((NODE_RANK * 3)); echo "done $NODE_RANK" >&2'
    assert cli("run", "--name", "away", "--nodes", 2, "--detach", "--", "sh", "-c", script).out == "away\n"
    shop.released(shop.client.find_allocation("away"))
    lines = cli("logs", "away").err.splitlines()
    assert {"[0] done 0", "[1] done 1"} < set(lines)
    assert sum("exited, with status 0" in line for line in lines) == 2


def test_a_remote_run_without_a_lease_goes_on_if_its_caller_has_gone_and_is_then_released(shop):
    process = shop.spawn("run", "--name", "far", "--remote", "--lease", "0", "sh", "-c", "echo ready; sleep 0.5")
    assert process.stdout.readline() == "ready\n"
    process.kill()
    assert shop.released(shop.client.find_allocation("far")).end_message == "its workload has ended"


def test_a_remote_command_gets_signals_and_is_stopped_by_an_eviction(shop):
    script = "trap 'echo got it' USR1; trap 'echo told' TERM; echo ready; while :; do sleep 0.02; done"
    process = shop.spawn("run", "--name", "far", "--remote", "--", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "got it\n"
    shop.client.evict(shop.client.find_allocation("far"), reason="make room", grace=0.7)
    out, err = process.communicate()
    assert (process.returncode, out, "make room" in err) == (137, "told\n", True)


def test_a_retry_starts_nothing_and_large_output_arrives_whole(shop):
    held = shop.client.allocate(shop.job("one")).allocation
    first, again = (execute(shop, held, "echo $$; seq 200000", execution_id="e1")[0][0] for _ in range(2))
    assert first == again
    assert first.split()[1:] == list(map(str, range(1, 200_001)))


def test_the_ledger_has_the_program_and_none_of_its_arguments(shop, cli):
    execute(shop, shop.client.allocate(shop.job("audited")).allocation, "true hunter2", execution_id="e1")
    (row,) = eventually(lambda: cli("ledger", "list", "--subject", "audited", "--action", "workload").rows()[1:])
    assert "execution e1 of sh" in row
    assert "hunter2" not in str(list(shop.client.list_ledger_entries(action="workload")))


def test_nothing_starts_unless_every_shard_can(shop, both, cli):
    result = cli("exec", "both", "--image", "localhost/any")
    assert (result.status, "node annex: it does not run images" in result.err) == (1, True), result.err


@pytest.mark.parametrize("request_class", [pb.ExecuteRequest, pb.ReadOutputRequest, pb.SignalExecutionRequest])
def test_it_is_open_only_to_the_allocations_owner(shop, request_class):
    request = request_class(allocation_id=shop.client.allocate(shop.job("theirs", user="al")).id)
    send = shop.client.call if request_class is pb.SignalExecutionRequest else shop.client.stream
    with pytest.raises(PermissionDeniedError, match="only al"):
        list(send(request))


def test_a_bad_workload_is_refused_before_any_node_hears_of_it(shop):
    request = pb.ExecuteRequest(
        allocation_id=shop.client.allocate(shop.job("one")).id, workload={"image": "--privileged"}
    )
    with pytest.raises(InvalidArgumentError, match=r"^workload\.image"):
        list(shop.client.stream(request))


def test_a_script_that_names_no_interpreter_runs_under_sh_as_it_does_locally(shop, cli, open_folder):
    (script := open_folder / "train").write_text('echo "$1"\n')
    script.chmod(0o755)
    result = cli("run", "--remote", "--workdir", open_folder, "-e", f"PATH={open_folder}", "--", "train", "hi")
    assert (result.out, result.status) == ("hi\n", 0)
