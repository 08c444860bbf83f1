"""`rackwise submit` and the commands that follow its jobs, on a real node."""

import json
import signal
import urllib.request

import pytest

from rackwise import AsyncClient, FailedPreconditionError, job
from rackwise.v1.submission_pb2 import JOB_STATE_CANCELLED, JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED
from tests.node.backends.nvml_double import Gpu
from tests.node.gpu_host import GpuHost
from tests.node.workshop import USER
from tests.processes import eventually
from tests.sdk.blocking import Blocking

SMALL = ("--gpus", 0, "--cpu", "1m")
PYTHON = "/usr/bin/python3"
SERVER = ("sh", "-c", f'exec {PYTHON} -m http.server --bind 127.0.0.1 "$PORT"')


@pytest.fixture
def submit(shop, cli, open_folder, monkeypatch):
    monkeypatch.chdir(open_folder)

    def run(name, *arguments):
        result = cli("submit", "--name", name, *SMALL, *arguments)
        assert (result.status, result.out) == (0, f"{name}\n"), result.err
        return result

    return run


def jobs_of(cli, *arguments):
    return cli("jobs", *arguments, "-o", "json").json()["jobs"]


def test_a_script_runs_as_it_was_submitted_in_the_callers_folder_after_its_dependency(cli, submit, open_folder, name):
    (script := open_folder / "train.sh").write_bytes(b'\xef\xbb\xbf#!/bin/sh\r\necho "first $1 in $PWD"\r\nexit 3\r\n')
    submit(f"{name}-gate", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
    submit(name, "--after", f"{name}-gate", "--output", "logs/%j.out", "--", "./train.sh", "run")
    submit(f"{name}-never", "--after", name, "true")
    script.write_text("#!/bin/sh\necho edited\n")
    assert f"it waits for '{name}-gate' to end" in cli("jobs").out
    assert (cli("logs", name).out, "is not running" in cli("exec", name, "true").err) == ("", True)
    (open_folder / "go").touch()

    assert cli("logs", name, "-f").out == f"first run in {open_folder}\n"
    assert [cli("wait", each).status for each in (f"{name}-gate", name, f"{name}-never")] == [0, 3, 1]
    assert (open_folder / f"logs/{name}.out").read_text() == f"first run in {open_folder}\n"
    (record,) = jobs_of(cli, name)
    contract = {"id": name, "index": 0, "state": "JOB_STATE_FAILED", "exitStatus": 3, "attempts": 1}
    assert {key: record[key] for key in contract} == contract
    assert "command: ./train.sh run" in cli("jobs", f"default/{name}").out
    assert f"it depends on '{name}', which has failed" in cli("jobs", "--status", "cancelled", "--since", "1m").out


def test_an_array_retries_and_each_attempts_output_can_be_read(cli, submit, name):
    script = 'echo "try $RACKWISE_ATTEMPT"; [ $RACKWISE_ARRAY_INDEX != 5 ] || exit $((RACKWISE_ATTEMPT + 6))'
    submit(name, "--array", "4-6%2", "--retries", 1, "--backoff", "200ms", "sh", "-c", script)
    assert cli("wait", name).status == 8
    assert [(each["id"], each["attempts"], each["exitStatus"]) for each in jobs_of(cli, name)] == [
        (f"{name}.4", 1, 0),
        (f"{name}.5", 2, 8),
        (f"{name}.6", 1, 0),
    ]
    assert [cli("wait", f"{name}.{index}").status for index in (4, 5, 7)] == [0, 8, 1]
    assert [cli("logs", f"{name}.5", *flags).out for flags in ((), ("--attempt", 1))] == ["try 2\n", "try 1\n"]
    assert "attempts 1 to 2" in cli("logs", f"{name}.5", "--attempt", 3).err
    assert cli("logs", name).out == f"[{name}.4] try 1\n[{name}.5] try 2\n[{name}.6] try 1\n"
    _, failed, summary = cli("jobs", name, "--status", "failed").rows()
    assert (" failed 2 8 exited shop " in failed, "2 succeeded, 1 failed" in summary) == (True, True)
    assert "exited, with status 7" in cli("jobs", f"{name}.5").out


@pytest.mark.slow
@pytest.mark.parametrize("array", [(), ("--array", "0-1")], ids=["one", "array"])
def test_logs_are_followed_from_before_the_start_and_across_attempts(shop, submit, open_folder, name, array):
    submit(f"{name}-gate", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
    script = 'echo "try $RACKWISE_ATTEMPT"; [ $RACKWISE_ATTEMPT = 3 ]'
    submit(name, *array, "--after", f"{name}-gate", "--retries", 2, "--backoff", 0, "sh", "-c", script)
    process = shop.spawn("logs", name, "-f")
    assert "has started" in (line := process.stderr.readline()) or "has not started" in line
    (open_folder / "go").touch()
    labels = [f"[{name}.0] ", f"[{name}.1] "] if array else [""]
    expected = [f"{label}try {number}" for label in labels for number in (1, 2, 3)]
    assert (sorted(process.communicate(timeout=60)[0].splitlines()), process.returncode) == (expected, 0)


def test_stop_and_release_take_several_names_of_any_kind_and_go_on_past_a_failure(shop, cli, submit, name):
    submit(name, "--array", "0-99%2", "sh", "-c", "trap 'echo saved; exit 0' TERM; echo ready; sleep 60 & wait")
    for each in ("first", "second"):
        shop.client.allocate(shop.job(each))
    eventually(lambda: cli("logs", f"{name}.0").out)
    assert cli("exec", f"{name}.0", "--", "echo", "inside").out == "inside\n"

    result = cli("stop", "absent", f"{name}.0", "first")
    assert (result.status, "absent" in result.err, f"{name}.0 was cancelled" in result.out) == (1, True, True)
    assert cli("logs", f"{name}.0").out == "ready\nsaved\n"
    assert shop.client.get_submission(name).state == JOB_STATE_RUNNING
    assert cli("release", name, "second").status == 0
    assert (cli("wait", name).status, shop.client.get_submission(name).counts.cancelled) == (1, 100)
    eventually(lambda: not list(shop.client.list_allocations()))


def test_a_name_means_its_newest_use_whether_submitted_or_not(shop, cli, submit, name):
    submit(name, "echo", "submitted")
    assert cli("wait", name).status == 0
    shop.client.allocate(job(name, gpus=0, cpu_milli=1))
    assert cli("exec", name, "echo", "held").status == 0
    assert cli("stop", name, "-o", "json").json()["allocation"]["state"] == "ALLOCATION_STATE_RELEASED"
    assert cli("logs", name).out == "held\n"
    assert cli("run", "--name", name, *SMALL, "--remote", "echo", "again").status == 0
    assert (cli("logs", name).out, jobs_of(cli, name)[0]["state"]) == ("again\n", "JOB_STATE_SUCCEEDED")


@pytest.mark.slow
def test_a_service_is_listed_scaled_updated_and_stopped(shop, cli, submit, name):
    def versions():
        return [each["version"] for each in cli("endpoints", name, "-o", "json").json()["endpoints"]]

    submit(name, "--replicas", 1, "--ready-path", "/", *SERVER)
    watcher = shop.spawn("endpoints", name, "--watch")
    port = next(line for line in watcher.stdout if line.strip()).strip().rpartition(":")[2]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/lock") as answer:
        assert answer.status == 200
    assert "it keeps 2 of version 1" in cli("scale", name, 2).out
    eventually(lambda: versions() == [1, 1])
    submit(name, "--update", "--port", 0, *SERVER)
    eventually(lambda: versions() == [2, 2])
    assert f"this is {name}." in cli("exec", name, "true").err
    assert (cli("scale", f"{name}.0", 1).status, cli("stop", name).status) == (2, 0)
    assert (watcher.communicate(timeout=60)[0].splitlines()[-1], watcher.returncode) == ("", 0)


@pytest.mark.slow
def test_a_watch_shows_each_change_as_json(shop, submit, name):
    watcher = shop.spawn("jobs", "--watch", "-o", "json")
    assert "changes" not in json.loads(watcher.stdout.readline())
    submit(name, "true")
    actions = (change["event"]["action"] for line in watcher.stdout for change in json.loads(line)["changes"])
    assert "job.started" in iter(actions.__next__, "job.succeeded")


@pytest.mark.slow
def test_output_outlives_its_node(shop, cli, tmp_path, name):
    flags = ("--set=execute=commands", f"--set=execute_user={USER}", "--set=allow_gpu_proof=false")
    card = Gpu(uuid="GPU-c1000000-0000-4000-8000-000000000000", memory_mib=2600)
    with GpuHost(tmp_path, [card], name=name, server=shop.address) as host:
        host.start(*flags)
        eventually(lambda: not host.refusal(host.job("any")))
        assert cli("run", "--name", name, "--node", name, "--remote", "seq", 100_000).status == 0
        host.process.stop(signal.SIGKILL)
    results = [cli("logs", name, *flags) for flags in ((), ("-f",))]
    kept = list(shop.client.read_output(next(shop.client.list_jobs(name))))
    shop.client.retire_node(name)
    for result in results:
        assert (result.status, result.out[-13:], "keeps only the end" in result.err) == (0, "99999\n100000\n", True)
    assert (kept[0].skipped, kept[0].chunks[-1].data[-7:]) == (True, b"100000\n")


@pytest.mark.slow
def test_a_secret_reaches_a_job_however_it_is_started(shop, cli, open_folder, name):
    (open_folder / "token").write_text("hunter2\n")
    for index, how in enumerate((("submit",), ("run", "-d", "--requeue"), ("run", "-d"), ("run", "--remote"))):
        own, secret = f"{name}-{index}", f"TOKEN={open_folder}/token"
        assert cli(*how, "--name", own, "--secret", secret, "printenv", "RACKWISE_SECRET_TOKEN").status == 0
        assert cli("logs", own, "-f").out == "hunter2\n"


@pytest.mark.slow
def test_a_detached_run_is_queued_again_only_if_it_asked(shop, cli, name):
    for slot, flags in enumerate(((), ("--requeue",))):
        own = ("--name", f"{name}-{slot}", "--uuid", shop.uuids[slot])
        assert cli("run", "-d", *own, *flags, "sleep", 60).status == 0
    assert "With --wait" in cli("run", "-d", "true").err
    assert "ended before it could start" in cli("run", "-d", "--wait-timeout", "300ms", "true").err
    shop.client.take_offline(node="shop", drain=True)
    shop.client.bring_online(node="shop")
    assert cli("wait", f"{name}-0").status == 128 + signal.SIGTERM
    eventually(lambda: [(each["attempts"], each["state"]) for each in jobs_of(cli)] == [(2, "JOB_STATE_RUNNING")])


@pytest.mark.slow
def test_an_attached_run_that_ends_during_an_outage_gives_all_its_output_and_its_status(shop, open_folder):
    def end_it():
        assert any("waiting for its output" in line for line in process.stderr)
        (open_folder / "go").touch()

    script = "echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 4"
    process = shop.spawn("run", "--remote", *SMALL, "sh", "-c", script, cwd=open_folder)
    assert process.stdout.readline() == "before\n"
    shop.restart(meanwhile=end_it)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("after\n", 4)


@pytest.mark.slow
def test_a_signal_takes_a_remote_run_out_of_the_queue(shop, name):
    shop.client.allocate(shop.job("both", 0, 1))
    process = shop.spawn("run", "--name", name, "--remote", "--wait", "true")
    assert "waits in the queue" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 128 + signal.SIGTERM
    eventually(lambda: shop.client.get_submission(name).state == JOB_STATE_CANCELLED)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("--after", "bad"), 2, "itself, which is a cycle"),
        (("--after", "nothing"), 1, "no submission named 'nothing'"),
        (("--array", "0-2000000"), 2, "the limit is 1,000,000"),
        (("--output", "%x.log"), 2, "it knows %j"),
        (("--replicas", 2, "--retries", 1), 2, "always starts again"),
        (("--port", 80), 2, "give --replicas"),
        (("--update",), 2, "no live service"),
        (("-t",), 2, "need a command that stays"),
        (("--gpus", 64), 1, "even in an idle fleet"),
        (("--dry-run",), 0, ""),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(shop, cli, arguments, status, cause):
    result = cli("submit", "--name", "bad", *arguments, "--", "true")
    assert (result.status, cause in result.err) == (status, True), result.err
    assert "no submission named 'bad'" in cli("jobs", "bad").err


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "asyncio"])
def test_the_sdk_submits_once_waits_and_reads(shop, name, is_async):
    client = Blocking(AsyncClient(shop.address)) if is_async else shop.client
    small, command = job(name, gpus=0, cpu_milli=1), ["printenv", "RACKWISE_ARRAY_INDEX"]
    stored = client.submit(small, command, array=range(3, 5), request_id="once")
    assert client.wait_submission(stored).state == JOB_STATE_SUCCEEDED
    assert client.submit(small, command, array=range(3, 5), request_id="once").id == stored.id
    outputs = [client.read_output(each, follow=True) for each in client.list_jobs(name)]
    assert [chunk.data for each in outputs for shard in each for chunk in shard.chunks] == [b"3\n", b"4\n"]

    service = client.submit(small, ["true"], replicas=0, port=0)
    assert (client.scale_submission(service, 0).version, client.list_endpoints(name)) == (1, [])
    endpoints = client.watch_endpoints(service)
    assert next(endpoints) == []
    waiting = client.submit(job(f"{name}-next"), ["true"], after_any=service)
    with pytest.raises(FailedPreconditionError, match="has not started"):
        client.read_output(next(client.watch_jobs(waiting)).changes[0].job)
    for each in (waiting, service):
        client.stop_submission(each)
    assert (list(endpoints), client.wait_submission(name).state) == ([], JOB_STATE_CANCELLED)
    if is_async:
        client.close()


def test_names_of_submitted_jobs_are_completed(shop, cli, submit, monkeypatch, name):
    submit(name, "--array", "1-1", "true")
    assert cli("wait", name).status == 0
    monkeypatch.setattr("rackwise_cli.completion.names.CALL_SECONDS", 30)
    monkeypatch.setenv("RACKWISE_COMPLETE", "fish")
    assert cli("logs", name).rows() == [name, f"{name}.1"]
