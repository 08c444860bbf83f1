"""What the shells are offered."""

import shlex
import subprocess
import sys

import pytest

from rackwise import job
from rackwise_cli.completion import names
from tests.processes import clean_environment


@pytest.fixture
def offered(cli, monkeypatch):
    # The deadline is for a person who waits, and a loaded machine could miss it.
    monkeypatch.setattr(names, "CALL_SECONDS", 60)

    def complete(line):
        with monkeypatch.context() as shell:
            shell.setenv("RACKWISE_COMPLETE", "words")
            done = cli(*line.split(" "))
        assert (done.status, done.err) == (0, "")
        return [row.partition("\t")[0] for row in done.out.splitlines()]

    return complete


@pytest.mark.usefixtures("suite")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("alloc", "allocate allocations"),
        ("-o json pools s", "show set"),
        ("mig ", "list partition reset"),
        ("allocate j --min-m", "--min-memory"),
        ("allocate j --trust ", "shared-key proof-of-gpu hardware"),
        ("allocate j --gpus ", ""),
        ("allocate j --model ", "A100-40GB H100-80GB L4"),
        ("allocate j --gpus 2 --node=h", "--node=h1 --node=h2"),
        ("nodes h", "h1 h2"),
        ("nodes h1 ", ""),
        ("nodes --dom", "--domain"),
        ("nodes --domain rack:", "rack:fra/r1 rack:fra/r2"),
        ("nodes inspect ", "a edge h1 h2"),
        ("offline SIM-edge", "SIM-edge-0 SIM-edge-1"),
        ("pools add ", "default"),
        ("pools add default h1 e", "edge"),
        ("facility feed p1 ", "down up"),
        ("apply -f ", ":files"),
        ("run --gpus 1 python --", ":files"),
        ("run python train.py --model ", ":files"),
        ("exec j -- ls --", ":files"),
        ("apply --file=f", ":files"),
        ("attest verify-", "verify-pool"),
        ("serve sch", "scheduler"),
        ("levitate --", ""),
    ],
)
def test_what_could_come_next_is_offered(offered, line, words):
    assert offered(line) == words.split()


def test_jobs_are_offered_as_they_can_be_named_unless_a_shell_could_misread_them(offered, suite, cli):
    with suite.client() as client:
        for each in (job("own", gpus=0), job("theirs", gpus=0, tenant="acme"), job("$(date)", gpus=0)):
            each.cpu_milli = 1000
            client.allocate(each)
    assert offered("release ") == ["acme/theirs", "own"]
    assert offered("release --tenant acme ") == ["theirs"]
    assert cli("release", "acme/theirs", "-o", "json").json()["allocation"]["job"]["id"] == "theirs"


def test_without_a_server_there_are_no_names_and_no_complaint(offered):
    assert offered("history ") == offered("history --context absent ") == []


def test_bash_completes_through_the_printed_script(cli, tmp_path):
    for name in ("fra:prod", "fra:lab"):
        cli("contexts", "set", name, "--server", "127.0.0.1:1").rows()
    (tmp_path / "script").write_text(cli("completion", "bash").out)
    script = f"""
        rackwise() {{ {shlex.quote(sys.executable)} -m rackwise_cli "$@"; }}
        source ./script
        tab() {{
            COMP_LINE=$1$3 COMP_POINT=${{#1}}
            "$(complete -p rackwise | sed -E 's/.* -F ([^ ]+).*/\\1/')" rackwise "$2"
            echo "${{COMPREPLY[*]}}"
        }}
        tab 'rackwise reserv' reserv ' --all'
        tab 'rackwise --context fra:p' p
        tab 'rackwise facility hold rack:r01 --reason "new PDU" -o ' ''
    """
    done = subprocess.run(
        ["bash", "--norc", "-c", script], cwd=tmp_path, env=clean_environment(), capture_output=True, timeout=120
    )
    assert (done.stdout.decode().splitlines(), done.stderr) == (["reservations", "prod", "table json"], b"")
