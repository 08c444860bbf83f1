"""Backup of a running fleet, restore onto either engine, and the move to PostgreSQL."""

import json
import random
import shutil
import sqlite3
import stat
import threading
import zipfile
from contextlib import closing, contextmanager
from itertools import count

import pytest

from rackwise import Budget, Client, FailedPreconditionError, InvalidArgumentError, RefusedError, job
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.state_folder import RESTORING_MARK, check_engine, lock_state
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT_END
from rackwise.v1.ledger_pb2 import VerifyLedgerRequest
from rackwise.v1.scheduler_pb2 import WatchAllocationsRequest
from rackwise_server.backups import procedures
from rackwise_server.commands import backup as backup_commands
from rackwise_server.options import StoreOptions
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS
from tests.deployments import SMALL_FLEET, write_fleet
from tests.processes import Server, eventually, free_pair, run_rackwise

pytestmark = pytest.mark.slow


def where(state, url):
    return ("--state", state, *(("--database", url) if url else ()))


@contextmanager
def running(folder, state, url=None):
    listen = free_pair()
    arguments = ("up", "--listen", listen, "--simulate", write_fleet(folder, SMALL_FLEET), *where(state, url))
    with Server(folder / "up.log", *arguments) as server, Client(server.wait_ready().address, state=state) as client:
        yield client


class Saved:
    """A fleet with something in each store, and a backup that was taken while it granted."""

    def __init__(self, folder, url):
        self.state, self.file = folder / "state", folder / "backup.zip"
        with running(folder, self.state, url) as client:
            self.token = client.create_token("ada", "viewer").token
            client.label_node("h1", {"tier": "spot"})
            client.apply_budgets([Budget(domain="rack:r2", cap_watts=150)])
            self.held = client.allocate(job("held", gpus=4, models="H100", external=True)).allocation
            self.checkpoint = client.get_ledger_checkpoint().checkpoint
            self.position = next(client.watch_allocations()).position
            done = threading.Event()

            def churn():
                for number in count():
                    client.allocate(job(f"churn-{number}", gpus=0, cpu_milli=1)).release()
                    if done.wait(0.01):
                        return

            (thread := threading.Thread(target=churn)).start()
            made = run_rackwise("state", "backup", self.file, *where(self.state, url))
            done.set()
            thread.join()
            assert made.returncode == 0, made.stderr

    def check(self, client, state):
        client.confirm_tokens(all=True)
        with Client(client.addresses["scheduler"], token=self.token, ca_file=self.state / "ca.pem") as ada:
            found = ada.get_allocation(self.held)
            assert (found.job, found.state, found.shards) == (self.held.job, self.held.state, self.held.shards)
            assert ada.get_node("h1").labels["tier"] == "spot"
        for refused in (job("j", uuids=self.held.shards[0].devices[0].uuid), job("j", models="A100")):
            with pytest.raises(RefusedError):
                client.allocate(refused)
        granted = client.allocate(job("new", external=True)).allocation
        eventually(lambda: not client.get_ledger_checkpoint().lagging_sources)
        assert not list(client.stream(VerifyLedgerRequest(earlier=self.checkpoint)))[-1].faults
        entries = list(client.list_ledger_entries())
        events = [(each.source, each.record.event.revision) for each in entries]
        assert len(set(events)) == len(events)
        assert {self.held.id, granted.id} <= {each.record.key for each in entries}
        assert not [each for each in entries if each.source == "ledger"]
        assert stat.S_IMODE((state / "ca.key").stat().st_mode) == 0o600


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return Saved(tmp_path_factory.mktemp("saved"), None)


def restore(file, state, url=None, *, replace_keys=False):
    procedures.restore(SuiteSettings(state=state, database=url), file, keys_only=False, replace_keys=replace_keys)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_a_backup_of_a_running_fleet_restores_whole_onto_either_engine(saved, tmp_path, database):
    assert stat.S_IMODE(saved.file.stat().st_mode) == 0o600
    done = run_rackwise("state", "restore", saved.file, *where(state := tmp_path / "state", database))
    assert (done.returncode, "the keys" in done.stdout) == (0, True), done.stderr
    with running(tmp_path, state, database) as client:
        saved.check(client, state)
        start = {"after_revision": saved.position.revision, "store_id": saved.position.store_id}
        assert next(client.stream(WatchAllocationsRequest(start=start))).position.phase == WATCH_PHASE_SNAPSHOT_END
        with pytest.raises(StartupError, match="is in use"):
            restore(saved.file, state, database)
        if database:
            with pytest.raises(FailedPreconditionError, match="is running"):
                restore(saved.file, tmp_path / "other", database)
    with pytest.raises(FailedPreconditionError, match=r"is not overwritten|is not empty|is running"):
        restore(saved.file, state, database)


@pytest.mark.postgres
def test_a_backup_of_postgresql_restores_onto_sqlite(tmp_path, postgres):
    saved = Saved(tmp_path, postgres.new_database())
    restore(saved.file, state := tmp_path / "restored")
    with running(tmp_path, state) as client:
        saved.check(client, state)


@pytest.mark.postgres
def test_a_move_carries_everything_and_no_start_on_the_wrong_engine_forgets_it(saved, tmp_path, postgres):
    url, state = (
        postgres.new_database(),
        shutil.copytree(saved.state, tmp_path / "state", ignore=lambda *_: ["node.sock"]),
    )
    with pytest.raises(StartupError, match="run `rackwise state move`"):
        check_engine(state, MIGRATIONS, on_postgres=True)
    with lock_state(state, "scheduler"), pytest.raises(StartupError, match="is in use"):
        procedures.move(SuiteSettings(state=state, database=url))
    done = run_rackwise("state", "move", *where(state, url))
    assert done.returncode == 0, done.stderr
    with pytest.raises(StartupError, match="is in PostgreSQL"):
        check_engine(state, MIGRATIONS, on_postgres=False)

    (state / "scheduler.db.moved").rename(state / "scheduler.db")  # As if it had been killed just before its end.
    for on_postgres in (True, False):
        with pytest.raises(StartupError, match="run `rackwise state move`"):
            check_engine(state, MIGRATIONS, on_postgres=on_postgres)
    assert procedures.move(SuiteSettings(state=state, database=url)) == ["scheduler"]
    with running(tmp_path, state, url) as client:
        saved.check(client, state)


@pytest.mark.parametrize("newer", ["format", "store", "another store"])
def test_a_newer_releases_backup_is_refused_and_nothing_is_written(saved, tmp_path, newer):
    def change(name, content):
        if name == "manifest.json" and newer != "store":
            return json.dumps({"format": 2} if newer == "format" else json.loads(content) | {"stores": ["../x"]})
        if name == "stores/inventory.db" and newer == "store":
            (path := tmp_path / "edited.db").write_bytes(content)
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                connection.execute("UPDATE service_version SET version_num = '9999'")
            return path.read_bytes()
        return content

    with pytest.raises(InvalidArgumentError, match="newer Rackwise"):
        restore(rewritten(saved.file, tmp_path / "newer.zip", change), tmp_path / "state")
    assert {path.suffix for path in (tmp_path / "state").glob("*")} <= {".lock"}


def test_a_damaged_backup_is_refused_and_nothing_is_written(saved, tmp_path):
    chance, content = random.Random(1), saved.file.read_bytes()
    with zipfile.ZipFile(saved.file) as archive:
        middles = [
            each.header_offset + 30 + len(each.filename) + each.compress_size // 2 for each in archive.infolist()
        ]
    flipped = [content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :] for at in middles]
    for damaged in (b"", b"notes", *(content[: chance.randrange(len(content))] for _ in range(5)), *flipped):
        (file := tmp_path / "damaged.zip").write_bytes(damaged)
        with pytest.raises(InvalidArgumentError, match="not a whole Rackwise backup"):
            restore(file, tmp_path / "state")
        assert {path.suffix for path in (tmp_path / "state").glob("*")} <= {".lock"}


def test_other_keys_are_not_overwritten_unless_asked_and_missing_ones_stop_a_backup(saved, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / "ca.key").write_text("another fleet's")
    with pytest.raises(FailedPreconditionError, match="--force"):
        restore(saved.file, state)
    restore(saved.file, state, replace_keys=True)
    assert (state / "ca.key").read_bytes() == (saved.state / "ca.key").read_bytes()

    shutil.rmtree(state / "ledger-keys")
    with pytest.raises(FailedPreconditionError, match=r"sealing\.keys is missing"):
        procedures.back_up(SuiteSettings(state=state), tmp_path / "b.zip", with_keys=True)
    assert not list(tmp_path.glob("*b.zip*"))
    assert procedures.back_up(SuiteSettings(state=state), tmp_path / "b.zip", with_keys=False) == (list(MIGRATIONS), [])


@pytest.mark.postgres
def test_a_role_that_cannot_see_every_store_makes_no_backup(saved, tmp_path, postgres):
    state, file, url = tmp_path / "state", tmp_path / "backup.zip", postgres.new_database()
    restore(saved.file, state, url)
    role = f"half_{url.rpartition('/')[2]}"
    postgres.sql(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA rackwise_scheduler TO {role}", url)
    postgres.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA rackwise_scheduler TO {role}", url)
    with pytest.raises(FailedPreconditionError, match="may not use the schema rackwise_ledger"):
        procedures.back_up(
            SuiteSettings(state=state, database=url.replace("rackwise@", f"{role}@")), file, with_keys=True
        )
    with pytest.raises(InvalidArgumentError, match=r"is in PostgreSQL: give --database, or --config$"):
        procedures.back_up(SuiteSettings(state=state), file, with_keys=True)
    assert not file.exists()


def test_a_restore_without_keys_says_what_is_still_needed(saved, tmp_path, capsys):
    procedures.back_up(SuiteSettings(state=saved.state), file := tmp_path / "bare.zip", with_keys=False)
    backup_commands.restore.callback(file, StoreOptions(tmp_path / "state"))
    assert "has no keys" in capsys.readouterr().err


def test_a_restore_that_is_cut_short_stops_a_start_and_can_be_run_again(saved, tmp_path, monkeypatch):
    state, put_in_place = tmp_path / "state", procedures._put_in_place

    def halfway(folder, state, stores):
        put_in_place(folder, state, stores[:2])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(procedures, "_put_in_place", halfway)
        with pytest.raises(KeyboardInterrupt):
            restore(saved.file, state)
    with pytest.raises(StartupError, match="cut short"):
        check_engine(state, MIGRATIONS, on_postgres=False)
    restore(saved.file, state)
    assert (len(list(state.glob("*.db"))), (state / RESTORING_MARK).exists()) == (len(MIGRATIONS), False)
