"""What a released version stored opens whole. The keys and tokens in these folders guard nothing else."""

import json
import shutil
import sqlite3
import time
from contextlib import closing, nullcontext

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from rackwise import Client, FailedPreconditionError, NotFoundError, RefusedError, job
from rackwise.facts.tokens import new_token, token_hash
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.ledger_pb2 import LedgerCheckpoint, VerifyLedgerRequest
from tests.processes import run_rackwise
from tests.released.stored import FOLDER, answers
from tests.secure import ShiftedClock, everything, open_site


@pytest.fixture(params=sorted(FOLDER.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=["folder", "backup"])
def record(request, release, tmp_path):
    if request.param == "backup":
        run_rackwise("state", "restore", release / "backup.zip", "--state", tmp_path / "state").check_returncode()
    else:
        shutil.copytree(release / "state", tmp_path / "state")
        for path in (tmp_path / "state", *(tmp_path / "state").rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)  # Git keeps no such modes.
    return json.loads((release / "record.json").read_text())


def within(now, then):
    """What is answered now, less the fields that a later version has added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now.get(key), value) for key, value in then.items()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


async def test_opened_a_minute_later_it_gives_the_same_answers(record, release, tmp_path, request):
    # Without TLS, whose certificates go by the real time.
    clock = ShiftedClock(record["written_at"] + 60 - int(time.time()))
    async with open_site(tmp_path, clock, insecure=True) as site:
        admin = (await site.up(record["fleet"])).client(insecure=True)
        assert all(record["answers"].values())
        now, then = await answers(admin, record["written_at"]), record["answers"]
        # A reservation replaces a card that is out of service, and this restore can make one so for a moment.
        if (release.name, request.node.callspec.params["record"]) == ("0.2.0", "backup"):
            for reservation in (*now["reservations"], *then["reservations"]):
                reservation["deviceUuids"] = len(reservation["deviceUuids"])
        assert within(now, then) == then
        with pytest.raises(FailedPreconditionError, match="has since ended"):
            await admin.allocate(job("done", tenant="lab", gpus=2), request_id="first-try")


async def test_opened_today_its_credentials_work_its_ledger_verifies_and_its_jobs_keep_their_gpus(
    record, tmp_path, request
):
    async with open_site(tmp_path) as site:
        admin, ana = (await site.up(record["fleet"])).client(), site.client(record["tenants_token"])
        if request.node.callspec.params["record"] == "backup":
            await admin.confirm_tokens("lab/ana")
        (own,) = await everything(ana.list_allocations())
        assert (own.job.id, (await ana.who_am_i()).holder) == ("whole", "lab/ana")
        with pytest.raises(RefusedError):
            await admin.allocate(job("again", uuids=own.shards[0].devices[0].uuid))
        sign_in = record.get("sign_in", {})  # Release 0.1.0 had no such settings.
        assert within(MessageToDict(await admin.get_sign_in_settings()), sign_in) == sign_in
        earlier = ParseDict(record["checkpoint"], LedgerCheckpoint())
        *_, result = await everything(admin.stream(VerifyLedgerRequest(earlier=earlier)))
        assert (result.done, list(result.faults), result.entries >= earlier.size > 30) == (True, [], True)


def test_its_context_still_names_its_servers(release, tmp_path, monkeypatch):
    (tmp_path / "rackwise").mkdir()
    shutil.copy(release / "contexts.json", tmp_path / "rackwise")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    addresses = Client(context="lab").addresses
    assert (addresses["facility"], addresses["inventory"]) == ("head:7400", "one:7401,two:7401")


@pytest.mark.parametrize("any_is_set", [True, False])
async def test_tenants_that_were_in_use_and_never_set_keep_their_access(tmp_path, any_is_set):
    shutil.copytree(FOLDER / "0.1.0/state", state := tmp_path / "state")
    fleet, token = json.loads((FOLDER / "0.1.0/record.json").read_text())["fleet"], new_token()
    for path in (state, *state.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    held_by = {"holder": "has-a-token/bo", "tenant": "has-a-token", "role": "ROLE_TENANT_USER"}
    stored = Credential(id="bo", kind="CREDENTIAL_KIND_TOKEN", token_sha256=token_hash(token), **held_by)
    with closing(sqlite3.connect(state / "credentials.db", isolation_level=None)) as database:
        database.execute("INSERT INTO credentials VALUES ('bo', ?)", (stored.SerializeToString(),))
    with closing(sqlite3.connect(state / "scheduler.db", isolation_level=None)) as database:
        database.execute("UPDATE allocations SET tenant = 'had-a-job' WHERE NOT live")
        database.execute("DELETE FROM tenants WHERE ?", (not any_is_set,))
    async with open_site(tmp_path) as site:
        admin, small = (await site.up(fleet)).client(), {"gpus": 0, "cpu_milli": 1000}
        await site.client(token).allocate(job("j", **small))
        await admin.allocate(job("j", tenant="had-a-job", **small))
        kept = {each.tenant.name for each in await everything(admin.list_tenants()) if each.tenant.implicit}
        assert kept == {"has-a-token", "had-a-job"} | (set() if any_is_set else {"lab"})
        with pytest.raises(NotFoundError) if any_is_set else nullcontext():
            await admin.allocate(job("j", tenant="new", **small))
