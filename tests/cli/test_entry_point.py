"""Exit statuses, errors without tracebacks, and a light start."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from rackwise_cli import connection
from tests.cli.tree import parsed
from tests.processes import RACKWISE, clean_environment, free_address


def test_the_version_needs_no_command(cli):
    assert cli("--version").out.startswith("rackwise 0.")


@pytest.mark.usefixtures("suite")
@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("allocate j --gpus 3 --model A100", 1, "rack:fra/r2"),
        ("allocate j --model B200", 1, "B200"),
        ("allocate j --model L4 --external", 1, "verdict"),
        ("release nobody", 1, "nobody"),
        ("renew nobody", 1, "nobody"),
        ("nodes nowhere", 1, "nowhere"),
        ("history nowhere", 1, "nowhere"),
        ("offline nowhere", 1, "nowhere"),
        ("retire nowhere", 1, "nowhere"),
        ("allocate ''", 2, "job.id"),
        ("allocate j --gpus -1", 2, "gpus"),
        ("allocate j --gpus 99999999999", 2, "99999999999"),
        ("allocate j --gpus two", 2, "--gpus"),
        ("allocate j --memory 8parsecs", 2, "--memory"),
        ("allocate j --memory 0", 2, "sharing"),
        ("allocate j --compute 25", 2, "compute"),
        ("allocate j --lease -5s", 2, "--lease"),
        ("allocate j --lease 9999d", 2, "--lease"),
        ("allocate j --lease 0.0001ms", 2, "lease"),
        ("release \udcff", 2, "UTF-8"),
        ("allocations -o xml", 2, "xml"),
        ("nodes -l 'rack in ('", 2, "selector"),
        ("label h1 rack", 2, "KEY=VALUE"),
        ("label h1 tier=a tier=b", 2, "tier"),
        ("apply -f /no/such/file.yaml", 2, "cannot be read"),
        ("serve node --listen 127.0.0.1:0", 2, "socket"),
        ("serve facility --label a=b", 2, "node service"),
        ("levitate", 2, "levitate"),
    ],
)
def test_a_command_that_fails_names_the_cause_and_books_nothing(cli, command, status, cause):
    done = cli(*shlex.split(command))
    assert (done.status, done.out) == (status, "")
    assert cause in done.err
    assert "TRACEBACK" not in done.err.upper()
    assert cli("allocations").rows() == ["No allocations."]


@pytest.mark.usefixtures("suite")
@pytest.mark.parametrize(
    ("command", "status", "step"),
    [
        ("nodes nowhere", 1, "`rackwise nodes` lists them"),
        ("clear-quarantine nothing", 1, "`rackwise devices` lists them"),
        ("allocate j --pool none", 1, "`rackwise pools` lists them"),
        ("pools defalt", 1, "did you mean default?"),
        ("release nobody", 1, "`rackwise allocations --all` the others"),
        ("allocate j --model B200", 1, "`rackwise devices` lists the models"),
        ("allocate j --gpus 99", 1, "`rackwise explain`"),
        ("tenants nobody", 0, "has no terms of its own"),
        ("accel --socket /no/such.sock", 1, "`rackwise serve node`"),
        ("stats --state /no/such/folder", 2, "give that of `rackwise up`"),
        ("nodse", 2, "did you mean `rackwise nodes`?"),
        ("node", 2, "did you mean `rackwise nodes`?"),
        ("login", 2, "did you mean `rackwise identity login`?"),
        ("squeue", 2, "did you mean `rackwise jobs`?"),
        ("drain rack:r01", 2, "`rackwise facility hold --drain` or `rackwise offline --drain`"),
        ("allocate j --gpus 0.5", 2, "give --compute 0.5"),
        ("facility set rack:nowhere --cap 1kW", 2, "error: domain is rack:nowhere"),
        ("pools ad lab h1", 2, "did you mean `rackwise pools add`?"),
        ("--verbose", 2, "`rackwise --help`"),
        ("allocate j --gpu 1", 2, "did you mean --gpus?"),
        ("allocate", 2, "For example: rackwise allocate train"),
        ("allocate j --memory 40G", 2, "Write it like 40GiB"),
        ("allocate j --lease soon", 2, "Write it like 90s"),
    ],
)
def test_an_error_says_what_to_do_next(cli, command, status, step):
    done = cli(*command.split())
    assert (done.status, step in done.err) == (status, True), done.err


@pytest.mark.parametrize(
    ("command", "text"),
    [("watch", "[default: allocations]"), ("state create", "Usage: rackwise state create [OPTIONS] STORE\n")],
)
def test_help_gives_an_arguments_default_and_splits_no_choice(cli, command, text):
    assert text in cli(*command.split(), "--help").out


@pytest.mark.usefixtures("suite")
def test_a_refusal_offers_waiting_only_if_that_could_help(cli):
    cli("allocate", "first", "--gpus", 2, "--model", "L4").rows()
    assert "With --wait" in cli("allocate", "second", "--model", "L4").err
    assert "With --wait" not in cli("allocate", "second", "--model", "B200").err


@pytest.mark.usefixtures("suite")
def test_a_command_that_only_this_host_refused_is_offered_the_others(cli, monkeypatch):
    here = cli("nodes", "-o", "json").json()["nodes"][0]["name"]
    monkeypatch.setattr("rackwise_cli.commands.run.nodes_here", lambda *_: [here])
    assert "With --remote" in cli("run", "--gpus", 64, "--", "true").err
    named = cli("run", "--gpus", 64, "--node", here, "--", "true")
    assert (named.status, "--remote" in named.err) == (1, False)


def test_no_server_is_named_with_its_address_and_what_to_do(cli, monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0)
    done = cli("stats", "--server", address := free_address())
    assert (done.status, address in done.err, "rackwise up" in done.err) == (1, True, True)
    cli("contexts", "set", "old", "--server", address).rows()
    assert "That is in the context old" in cli("stats", "--context", "old").err


def test_help_is_for_the_command_unless_it_is_a_value_or_the_programs(cli):
    assert cli("help", "pools", "add").out == cli("pools", "add", "x", "-h").out
    assert (cli().status, cli("state").status, cli("state", "--help").status) == (2, 2, 0)
    for words in (["run", "python", "--help"], ["exec", "j", "--", "ls", "-h"], ["evict", "j", "--reason", "--help"]):
        assert words[-1] in str(parsed(words).params)


def test_ctrl_c_is_quiet(cli, monkeypatch):
    monkeypatch.setattr(connection, "connect", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert vars(cli("stats")) == {"status": 130, "out": "", "err": ""}


def test_an_unexpected_error_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(connection, "connect", lambda _: 1 / 0)
    done = cli("stats")
    assert done.status == 1
    assert done.err.splitlines() == ["error: division by zero (ZeroDivisionError; RACKWISE_TRACEBACK=1 shows where)"]


def test_an_output_that_is_closed_or_full_gives_no_traceback():
    def ended(redirection):
        command = ["sh", "-c", f"{shlex.join(RACKWISE)} completion bash {redirection}"]
        environment = clean_environment({"PYTHONUNBUFFERED": ""})
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
        return done.returncode, done.stderr

    assert ended(">&-") == (0, "")
    assert ended(">/dev/full") == (1, "error: cannot write the output: No space left on device\n")


def test_a_reader_that_has_gone_is_not_worth_a_message(suite):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [*RACKWISE, "devices", "-s", suite.address]
        environment = clean_environment({"PYTHONUNBUFFERED": ""})
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, env=environment, timeout=60)
    assert (done.returncode, done.stderr) == (1, "")


def loaded_by(*words):
    at_exit = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{at_exit}; import rackwise_cli.__main__", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=clean_environment(), timeout=60)
    return set(done.stderr.split())


def test_a_client_command_loads_only_its_own_module_and_no_library_but_three(suite):
    loaded = loaded_by("devices", "-s", suite.address)
    assert {name for name in loaded if name.startswith("rackwise_cli.commands.")} == {"rackwise_cli.commands.hardware"}
    assert not [name for name in loaded if name.startswith("rackwise.runtime")]
    assert "importlib.metadata" not in loaded
    assert libraries(loaded) == {"click", "google", "grpc"}


def test_another_package_adds_a_command_by_entry_point(tmp_path):
    (tmp_path / "site_tools.py").write_text("import click\n@click.command(help='Greet.')\ndef hello(): print('hi')")
    (tmp_path / "site_tools-1.dist-info").mkdir()
    (tmp_path / "site_tools-1.dist-info/METADATA").write_text("Name: site-tools\nVersion: 1\n")
    (tmp_path / "site_tools-1.dist-info/entry_points.txt").write_text("[rackwise.commands]\nhello = site_tools:hello")

    def printed(word):
        environment = clean_environment({"PYTHONPATH": str(tmp_path)})
        return subprocess.check_output([*RACKWISE, word], text=True, env=environment, timeout=60)

    assert printed("hello") == "hi\n"
    assert "Other:\n  hello  Greet." in printed("--help")


def test_declaring_the_commands_loads_no_service_and_no_other_library():
    assert libraries(loaded_by("--help")) <= {"click", "google", "grpc", "rackwise_console", "rackwise_server"}


def libraries(loaded):
    heavy = {"alembic", "cryptography", "numpy", "opentelemetry", "pydantic", "rich", "sqlalchemy", "yaml", "aiohttp"}
    packages = {name.partition(".")[0] for name in loaded}
    own = {name for name in packages if name.startswith("rackwise_")} - {"rackwise_cli"}
    return own | (packages & {*heavy, "click", "google", "grpc"})
