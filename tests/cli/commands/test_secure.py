"""`rackwise up` without --insecure as a real process, with every log line and span kept, used as people use it."""

import io
import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.deployments import write_fleet
from tests.processes import Server, eventually
from tests.programs import require_program
from tests.secure import ONE_NODE

TELLING = {
    "OTEL_TRACES_EXPORTER": "console",
    "OTEL_BSP_SCHEDULE_DELAY": "10",
    "RACKWISE_LOG_LEVEL": "debug",
    "PYTHONUNBUFFERED": "1",
}


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    arguments = ("up", "--simulate", write_fleet(folder, ONE_NODE), "--listen", "127.0.0.1:0")
    with Server(
        folder / "up.log", *arguments, environment={"XDG_STATE_HOME": folder, "PYTHONPROFILEIMPORTTIME": "1", **TELLING}
    ) as server:
        server.imports_path = folder / "up.log"
        server.state = folder / "rackwise"
        yield server.wait_ready()


@pytest.fixture(autouse=True)
def _on_the_servers_host(head, monkeypatch, tmp_path, _no_settings_from_outside):
    monkeypatch.setenv("RACKWISE_SERVER", head.address)
    monkeypatch.setenv("XDG_STATE_HOME", str(head.state.parent))
    monkeypatch.chdir(tmp_path)


def new_token(cli, *arguments):
    (token,) = cli("identity", "token", *arguments).rows()
    return token


def test_a_start_loads_nothing_that_only_meters_and_confidential_gpus_need(head):
    loaded = {line.rpartition("|")[2].strip() for line in head.imports_path.read_text().splitlines()}
    assert "rackwise_attestation.nvidia.verifier" in loaded
    assert loaded.isdisjoint({"httpx", "signxml"})


def test_a_token_for_a_mistyped_tenant_is_refused(cli):
    assert cli("tenants", "set", "research", "--max-gpus", 8).status == 0
    right, slip = (cli("identity", "token", "eve", "--tenant", tenant) for tenant in ("research", "reserch"))
    assert (right.status, slip.status, slip.out) == (0, 1, "")
    assert "there is no tenant reserch; did you mean research?" in slip.err


def test_a_user_logs_in_elsewhere_works_and_is_revoked(cli, head, monkeypatch, tmp_path):
    assert cli("identity", "whoami").rows() == ["admin (admin)"]
    token = new_token(cli, "ana", "--tenant", "research", "--lifetime", "12h")
    assert any("research/ana tenant-user token" in row for row in cli("identity", "list").rows())
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(tmp_path / "none"))
        elsewhere.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{token}\r\n".encode("utf-16"))))
        assert "You are research/ana" in cli("identity", "login", "--ca-file", head.state / "ca.pem").out
        assert cli("contexts").rows()[1:] == [f"* 127.0.0.1 {head.address} yes"]
        elsewhere.delenv("RACKWISE_SERVER")
        assert cli("allocate", "train", "--gpus", 1).status == cli("release", "train").status == 0
        for listing in ("nodes", "devices", "facility", "allocations"):
            assert cli(listing).status == 0, listing
        denied = cli("ledger", "list")
        assert (denied.status, "research/ana may not call" in denied.err) == (1, True)
        assert "`rackwise identity whoami` shows your role" in denied.err
    with monkeypatch.context() as admin:
        admin.setenv("RACKWISE_STATE", str(head.state))
        for near_miss in ("ana", "reserch/ana", "Ana"):
            assert "did you mean research/ana" in cli("identity", "revoke", near_miss).err
        assert "of research/ana" in cli("identity", "revoke", "research/ana").out
        assert cli("identity", "revoke", "research/ana").status == 1
        rows = cli("ledger", "list", "--subject", "train").rows()[1:]
        assert [row.split()[3:5] for row in rows] == [
            ["research/ana", f"allocation.{it}"] for it in ("granted", "released")
        ]
    revoked = cli("identity", "whoami").err
    assert all(part in revoked for part in ("revoked or expired", "Ask an admin", "used the context 127.0.0.1"))
    cli("identity", "logout")
    assert cli("identity", "whoami").rows() == ["admin (admin)"]


def test_a_caller_without_a_token_or_the_authority_is_told_how_to_get_in(cli, head, monkeypatch, tmp_path):
    monkeypatch.setattr("rackwise_cli.connection.RETRY_SECONDS", 0)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "none"))
    assert cli("stats", "--state", head.state).status == 0
    assert "--state with its state folder is enough" in cli("stats").err
    with monkeypatch.context() as trusting:
        trusting.setenv("RACKWISE_CA_FILE", str(head.state / "ca.pem"))
        assert "Keep a token with `rackwise identity login`" in cli("stats").err
        cli("contexts", "set", "alias", "--server", head.address.replace("127.0.0.1", "localhost")).rows()
        cli("contexts", "use", "alias").rows()
        assert "add --context alias" in cli("stats").err
    monkeypatch.setenv("RACKWISE_TOKEN_FILE", str(head.state / "admin.token"))
    assert "`rackwise identity login --ca-file ca.pem`" in cli("stats").err


def test_an_auditor_gets_opens_and_verifies_an_export(cli, tmp_path):
    assert cli("ledger", "checkpoint", "kept.json").status == cli("ledger", "keygen", "audit.key").status == 0
    assert cli("ledger", "keygen", "audit.key").status == 2
    assert "the older keys are destroyed" in cli("ledger", "rotate", "--reseal").out
    assert "which extends the" in cli("ledger", "checkpoint", "kept.json").out
    assert "is intact" in cli("ledger", "verify", "--checkpoint", "kept.json").out
    assert cli("ledger", "export", "audit.sealed", "--to", "audit.key").status == 2
    assert cli("ledger", "export", "audit.sealed", "--to", "audit.key.pub").status == 0
    opening = ("ledger", "open", "audit.sealed", "--key", "audit.key", "--checkpoint", "kept.json", "--entries")
    result = cli(*opening, "all.jsonl", "-o", "json").json()
    entries = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    assert (len(entries), result["faults"]) == (int(result["entries"]), [])
    assert entries[-3:] == cli("ledger", "list", "--limit", 3, "--since", "1h", "-o", "json").json()["entries"]
    assert (entries[-1]["record"]["event"]["action"], entries[-1]["record"]["event"]["actor"]) == (
        "ledger.exported",
        "admin",
    )

    (tmp_path / "audit.sealed").write_bytes((tmp_path / "audit.sealed").read_bytes()[:-1])
    cut = cli(*opening, "cut.jsonl")
    assert (cut.status, "altered: part 1" in cut.out, (tmp_path / "cut.jsonl").exists()) == (1, True, False)
    kept = json.loads((tmp_path / "kept.json").read_text())
    for content, cause in ((json.dumps(kept | {"size": "1"}), "not as it was signed"), ("[1]", "is not a checkpoint")):
        (tmp_path / "kept.json").write_text(content)
        refused = cli("ledger", "verify", "--checkpoint", "kept.json")
        assert (refused.status, cause in refused.err) == (2, True)


def test_verify_names_a_dropped_entry_and_fails(cli, head):
    assert cli("ledger", "verify").status == 0
    with closing(sqlite3.connect(head.state / "ledger.db", isolation_level=None)) as database:
        (row,) = database.execute("DELETE FROM ledger_entries WHERE position = 1 RETURNING *").fetchall()
        done = cli("ledger", "verify")
        database.execute("INSERT INTO ledger_entries VALUES (?, ?, ?)", row)
    assert (done.status, done.out) == (1, "dropped: entry 1 is missing\n")


@pytest.mark.sdk
def test_grpcurl_works_with_the_authority_and_a_header(cli, head):
    def grpcurl(*arguments):
        command = [require_program("grpcurl"), "-cacert", head.state / "ca.pem", *arguments]
        return subprocess.run(
            [*command, head.address, "rackwise.v1.SchedulerService/Allocate"], capture_output=True, text=True
        )

    request = ("-d", '{"job": {"id": "by-grpcurl", "gpus": 1}, "validate_only": true}')
    header = f"authorization: Bearer {new_token(cli, 'script', '--role', 'operator')}"
    assert json.loads(grpcurl("-H", header, *request).stdout)["allocation"]["shards"][0]["node"] == "n"
    assert "Unauthenticated" in grpcurl(*request).stderr


def test_a_node_joins_and_no_secret_reaches_a_log_a_span_or_an_error(cli, head, tmp_path, monkeypatch):
    (join_token,) = cli("identity", "join-token", "far").rows()
    fleet = write_fleet(tmp_path, {"nodes": [{"name": "far", "gpus": 1, "model": "H100-80GB"}]})
    serve = ("serve", "node", "--simulate", fleet, "--server", head.address, "--join-token")
    with Server(tmp_path / "node.log", *serve, join_token, "--state", tmp_path / "far", environment=TELLING) as node:
        node.wait_ready()
        assert any(row.startswith("far ready") for row in cli("nodes").rows())
        token = new_token(cli, "careless", "--role", "admin")
        monkeypatch.setenv("RACKWISE_TOKEN", token)
        mistakes = [
            cli("identity", "revoke", token[:-1]),
            cli("identity", "token", token),
            cli("identity", "token", "a", "--role", token),
            cli("allocate", "x", "--pool", token),
            cli("nodes", token),
            cli("identity", "whoami", token),
            cli("prepare", "absent", "--socket", tmp_path / "far" / "node.sock"),
            cli("serve", "node", "--set", f"join_tokn={join_token}"),
            cli("serve", "node", "--set", f"join_token=[{join_token}]"),
        ]
        for wrong in (token[:-1], token[:-1] + "g", join_token):
            monkeypatch.setenv("RACKWISE_TOKEN", wrong)
            mistakes.append(cli("stats"))
        monkeypatch.setenv("RACKWISE_TOKEN", token)
        assert "of careless" in cli("identity", "revoke", token).out
        mistakes.append(cli("stats"))
        assert node.stop() == 0
    assert all(each.status for each in mistakes)
    eventually(lambda: "BAD_CREDENTIAL" in "".join(re.findall(r'"rackwise\.reason": .*', head.output)))

    told = head.output + node.output + "".join(each.out + each.err for each in mistakes)
    names = ("*.token", "*.key", "*.identity.pem", "ledger-keys/*")
    files = [path for state in (head.state, tmp_path / "far") for name in names for path in state.glob(name)]
    texts = [token, join_token.partition(".")[0], *(re.split("-+BEGIN CERT", path.read_text())[0] for path in files)]
    secrets = [word[-40:-8] for text in texts for word in re.findall(r"[\w+/]{40,}", text)]
    assert len(files) >= 8
    assert len(secrets) >= len(texts)
    assert "CredentialService/Join" in told
    assert [secret for secret in secrets if secret in told] == []
