"""What only PostgreSQL has: connections that are cut, the election, and a locale."""

import asyncio
import time
from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import select

from rackwise import InvalidArgumentError, UnavailableError
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store import election as election_module
from rackwise.runtime.store.database import DeposedError
from rackwise.runtime.store.election import Election
from rackwise.runtime.store.postgres_server import PostgresServer
from rackwise_inventory.store import MIGRATIONS
from tests.engines import opener
from tests.runtime.notebook import Notebook
from tests.wire import Wires

pytestmark = [pytest.mark.postgres, pytest.mark.slow]


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def wire(postgres):
    with Wires() as wires:
        yield wires.to(postgres.address)


@pytest.fixture
def wired_url(postgres, url, wire):
    return url.replace(postgres.address, wire.address)


@pytest.fixture
async def wired(tmp_path, url, wired_url):
    """Its journal goes through the wire, and its `sql` does not."""
    notebook = Notebook(tmp_path, wired_url)
    notebook.url = url
    yield notebook
    await notebook.journal.close()


@pytest.fixture
def candidate():
    with ExitStack() as stack:

        def make(url, *services, timeout_seconds=60):
            election = Election(PostgresServer(RuntimeSettings(database=url)), services, timeout_seconds)
            stack.callback(election.close)
            return election

        yield make


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_commit_without_an_answer_is_settled_from_the_database_and_stored_once(wired, wire, delivered, caplog):
    caplog.set_level("INFO")
    wire.cut_next_commit(delivered=delivered)
    await wired.commit("a")
    await wired.commit("b")
    assert wire.has_cut_a_commit.is_set()
    assert wired.sql("SELECT revision, key FROM events ORDER BY 1") == [(1, "a"), (2, "b")]
    assert wired.sql("SELECT commits, revision FROM leader") == [(2, 2)]
    (settled,) = [record for record in caplog.records if "settled" in record.message]
    assert delivered or not settled.stored


async def test_nobody_is_answered_while_the_outcome_cannot_be_known(wired, wire):
    wire.cut_next_commit(delivered=True)
    database, may_ask = wired.journal.database, asyncio.Event()
    recover, asked = database._recover, []

    def unreachable():
        asked.append(True)
        if not may_ask.is_set():
            database._transact(lambda connection: connection.exec_driver_sql("SELECT 1 / 0"))
        recover()

    database._recover = unreachable
    call = asyncio.create_task(wired.commit("a"))
    while len(asked) < 3:
        await asyncio.sleep(0.01)
    assert (call.done(), wired.nodes.committed, wired.journal.rollbacks) == (False, {}, 0)
    may_ask.set()
    await call
    assert wired.sql("SELECT key FROM events") == [("a",)]


async def test_a_leader_that_is_deposed_before_it_knows_says_so_and_its_successor_has_the_truth(wired, wire, url):
    database, successors = wired.journal.database, []
    recover = database._recover

    def after_a_takeover():
        while not wired.sql("SELECT key FROM events"):
            pass
        successors.extend([] if successors else [Notebook(None, url)])
        recover()

    database._recover = after_a_takeover
    wire.cut_next_commit(delivered=True)
    with pytest.raises(UnavailableError, match="repeat the call") as raised:
        await wired.commit("a")
    assert (raised.value.reason, list(successors[0].nodes.committed)) == ("NOT_LEADER", ["a"])
    await successors[0].journal.close()


async def test_connections_that_were_cut_while_idle_cost_no_call(wired, wire):
    await wired.commit("a")
    assert await wired.journal.history(wired.nodes, "a", 0, 1)
    wire.cut()
    await wired.commit("b")
    assert await wired.journal.history(wired.nodes, "b", 0, 1)


async def test_a_connection_that_is_left_in_the_middle_of_a_statement_is_replaced(wired):
    await wired.commit("a")
    wired.journal.database._connection.connection.driver_connection.pgconn.send_query(b"SELECT 1")
    await wired.commit("b")
    assert await wired.journal.history(wired.nodes, "b", 0, 1)


async def test_a_database_that_has_gone_back_in_time_deposes_its_writer(wired):
    await wired.commit("a")
    wired.sql("UPDATE leader SET commits = commits - 1")
    with pytest.raises(DeposedError):
        await wired.commit("b")


async def test_a_writer_that_froze_inside_a_transaction_does_not_hold_up_the_next(wired, url):
    connection = wired.journal.database._connection
    connection.exec_driver_sql("UPDATE leader SET commits = 99")
    successor = Notebook(None, url)
    await successor.commit("a")
    assert successor.sql("SELECT commits FROM leader") == [(1,)]
    await successor.journal.close()
    connection.invalidate()


async def test_keys_sort_by_their_bytes_whatever_the_locale(wired):
    names = ["a-b", "B", "a", "ab", "A.b", "é", "z"]
    await wired.commit(*names)
    key = wired.nodes.table.c.key
    assert [row.key for row in await wired.journal.database.read(select(key).order_by(key))] == sorted(names)
    with pytest.raises(InvalidArgumentError, match="character"):
        await wired.journal.history(wired.nodes, "a\0", 0, 1)


async def test_commits_are_synchronous_though_the_databases_default_is_not(postgres, url):
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    database = opener(url)("test", MIGRATIONS)
    assert database.load(lambda connection: connection.exec_driver_sql("SHOW synchronous_commit").scalar()) == "on"
    database.close()


async def test_one_leads_each_service_and_several_are_won_together_or_not_at_all(candidate, url):
    scheduler, everything = candidate(url, "scheduler"), candidate(url, "inventory", "scheduler")
    assert await scheduler.try_to_win()
    assert not await everything.try_to_win()
    assert (scheduler.is_leading(), everything.is_leading()) == (True, False)
    inventory = candidate(url, "inventory")
    assert await inventory.try_to_win()
    scheduler.close()
    inventory.close()
    await everything.win()
    assert (scheduler.is_leading(), everything.is_leading()) == (False, True)


async def test_a_silent_leader_has_stopped_before_its_lock_goes_to_another(candidate, url, wired_url, wire):
    silent, standby = candidate(wired_url, "scheduler", timeout_seconds=0.5), candidate(url, "scheduler")
    await silent.win()
    wire.silent = True
    await standby.win()
    assert not silent.is_leading()
    assert "has not answered" in (await silent.hold()).cause
    with pytest.raises(DeposedError):
        silent.open_database("scheduler", MIGRATIONS)


async def test_a_deposed_leaders_commit_does_not_hang_on_a_silent_server(candidate, wired_url, wire, monkeypatch):
    monkeypatch.setattr(election_module, "STUCK_SECONDS", 0.2)
    election = candidate(wired_url, "inventory")
    await election.win()
    (database := election.open_database("inventory", MIGRATIONS)).lead(lambda _: None)
    wire.silent = True
    writing = asyncio.create_task(database.write(lambda _: None))
    assert "a commit has had no answer" in (await election.hold()).cause
    with pytest.raises(DeposedError):
        await writing


async def test_a_server_that_falls_silent_while_a_store_loads_ends_the_term(candidate, wired_url, wire):
    election = candidate(wired_url, "inventory", timeout_seconds=1)
    await election.win()

    def load(connection):
        wire.silent = True
        connection.exec_driver_sql("SELECT 1")

    with pytest.raises(DeposedError):
        election.open_database("inventory", MIGRATIONS).lead(load)


async def test_a_store_closes_though_a_read_waits_for_a_silent_server(candidate, wired_url, wire):
    election = candidate(wired_url, "inventory", timeout_seconds=2)
    await election.win()
    database = election.open_database("inventory", MIGRATIONS)
    await database.read(select(1))
    wire.silent = True
    reading = asyncio.create_task(database.read(select(1)))
    await asyncio.sleep(0)
    database.close()
    with pytest.raises(DeposedError):
        await reading


async def test_a_standby_whose_session_falls_silent_does_not_wait_for_ever(candidate, wired_url, wire, monkeypatch):
    standby = candidate(wired_url, "scheduler", timeout_seconds=0.5)
    await standby.reach_server()
    monkeypatch.setattr(election_module, "ANSWER_SECONDS", 0)
    wire.silent = True
    assert not await standby.try_to_win()
    wire.cut()
    await standby.win()


async def test_a_long_migration_does_not_count_as_a_stuck_event_loop(candidate, url, monkeypatch):
    election = candidate(url, "inventory", timeout_seconds=1.5)
    await election.win()
    holding = asyncio.create_task(election.hold())
    await asyncio.sleep(0)
    monkeypatch.setattr(election_module, "STUCK_SECONDS", 0.5)
    monkeypatch.setattr("rackwise.runtime.store.database.migrate", lambda *_: time.sleep(2.5))
    election.open_database("inventory", MIGRATIONS)
    assert election.is_leading()
    holding.cancel()


async def test_a_database_that_does_not_exist_is_an_error_and_not_a_wait(candidate, postgres):
    with pytest.raises(StartupError, match=r'the database nothing on 127.0.0.1:\d+: .*"nothing" does not exist'):
        await candidate(postgres.url("nothing"), "scheduler").reach_server()


def test_a_newer_releases_schema_is_refused_and_left_alone(postgres, url):
    opener(url)("test", MIGRATIONS).close()
    postgres.sql("UPDATE rackwise_test.service_version SET version_num = '9999'", url)
    with pytest.raises(StartupError, match="newer Rackwise"):
        opener(url)("test", MIGRATIONS)
    assert postgres.sql("SELECT version_num, epoch FROM rackwise_test.service_version, rackwise_test.leader", url) == [
        ("9999", 0)
    ]


def test_a_role_that_owns_only_its_schema_is_enough(postgres, url):
    role = f"only_{url.rpartition('/')[2]}"
    postgres.sql(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA rackwise_test AUTHORIZATION {role}", url)
    limited = opener(url.replace("rackwise@", f"{role}@"))
    limited("test", MIGRATIONS).close()
    with pytest.raises(StartupError, match="permission denied"):
        limited("other", MIGRATIONS)


@pytest.mark.parametrize(
    "url",
    [
        *("mysql://u:hunter2@h/d", "hunter2", "postgresql://u:hunter2@[h/d", "postgres://h?hunter2"),
        *("postgresql://u:a@hunter2@h/d", "postgresql://u:a/hunter2@h/d", "postgresql://u:%ffhunter2@h/d"),
    ],
)
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(StartupError, match="must be a URL") as raised:
        PostgresServer(RuntimeSettings(database=url))
    assert "hunter2" not in str(raised.value)
    assert not isinstance(raised.value.__context__, psycopg.Error)
