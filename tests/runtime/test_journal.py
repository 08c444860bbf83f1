import asyncio
import threading

import pytest

from rackwise import NotFoundError, UnavailableError
from rackwise.runtime.access.callers import Caller, current_caller
from rackwise.runtime.store import journal as journal_module
from rackwise.runtime.store.database import DeposedError
from tests.runtime.notebook import watts_of


class SlowDisk:
    """Counts the journal's transactions, and holds them until it is let go."""

    def __init__(self, notebook):
        self.transactions = 0
        self.let_go = threading.Event()
        self._entered = threading.Event()
        self._transact = notebook.journal.database._transact
        notebook.journal.database._transact = self._held

    async def writing(self):
        await asyncio.to_thread(self._entered.wait)

    def _held(self, work):
        self.transactions += 1
        self._entered.set()
        self.let_go.wait(30)
        return self._transact(work)


async def test_nothing_is_shown_before_it_is_durable(notebook):
    disk, journal, told = SlowDisk(notebook), notebook.journal, []
    notebook.nodes.observe_commits(lambda _, node: told.append(node.name))
    answer = asyncio.create_task(journal.durably(lambda: notebook.put("a")))
    await disk.writing()
    assert list(notebook.nodes.latest) == ["a"]
    assert (notebook.nodes.committed, journal.revision, told, answer.done()) == ({}, 0, [], False)
    assert await journal.records_after(0) == await journal.history(notebook.nodes, "a", 0, 10) == []
    disk.let_go.set()
    await answer
    assert (list(notebook.nodes.committed), journal.revision, told) == (["a"], 1, ["a"])
    assert notebook.sql("SELECT key FROM nodes") == [("a",)]


async def test_changes_that_wait_behind_a_commit_share_the_next(notebook):
    disk = SlowDisk(notebook)
    notebook.put("first")
    await disk.writing()
    waiting = asyncio.gather(*(notebook.commit(f"n{number}") for number in range(50)))
    asyncio.get_running_loop().call_soon(disk.let_go.set)
    await waiting
    assert disk.transactions == 2
    assert notebook.sql("SELECT min(revision), max(revision), count(*) FROM events") == [(1, 51, 51)]


@pytest.mark.parametrize(("piled_up", "for_anyone", "waits"), [(1, False, False), (1, True, True), (256, False, True)])
async def test_long_work_waits_for_the_commit_if_others_call_or_much_has_piled_up(
    notebook, monkeypatch, piled_up, for_anyone, waits
):
    monkeypatch.setattr(journal_module, "_KEEP_UP_SECONDS", 30)
    disk = SlowDisk(notebook)
    notebook.put("first")
    await disk.writing()
    for number in range(piled_up):
        notebook.put(f"n{number}")
    asyncio.get_running_loop().call_soon(disk.let_go.set)
    await notebook.journal.keep_up(for_anyone=for_anyone)
    assert bool(notebook.journal.revision) == waits
    await notebook.journal.settled()


async def test_a_failed_commit_takes_back_all_that_depended_on_it(notebook):
    await notebook.commit("kept", "removed", watts=1)
    derived = []
    notebook.nodes.observe(
        lambda old, new: derived.append((new.idle_watts if new else 0) - (old.idle_watts if old else 0))
    )
    notebook.break_disk("nodes", "DELETE")  # The last statement, after the events are written.
    disk = SlowDisk(notebook)
    notebook.put("removed", removed=True)
    failed = asyncio.create_task(notebook.commit("kept", "added", watts=2))
    await disk.writing()
    dependent = asyncio.create_task(notebook.commit("kept", "later", watts=3))
    asyncio.get_running_loop().call_soon(disk.let_go.set)
    for call in (failed, dependent):
        with pytest.raises(UnavailableError, match="could not be stored: disk is full"):
            await call
    assert watts_of(notebook.nodes.latest) == watts_of(notebook.nodes.committed) == {"kept": 1, "removed": 1}
    assert sum(derived) == 2
    assert notebook.sql("SELECT count(*) FROM events") == notebook.sql("SELECT revision FROM leader") == [(2,)]


async def test_a_refusal_that_rested_on_a_lost_change_is_not_given(notebook):
    def refuse():
        raise NotFoundError("it was removed")

    notebook.break_disk()
    notebook.put("a", removed=True)
    with pytest.raises(UnavailableError):
        await notebook.journal.durably(refuse)


async def test_it_notices_by_itself_when_the_disk_is_back_and_leaves_no_gap(notebook, monkeypatch):
    monkeypatch.setattr(journal_module, "_PROBE_SECONDS", 0)
    journal = notebook.journal
    notebook.break_disk()
    with pytest.raises(UnavailableError):
        await notebook.commit("lost")
    assert not journal.can_commit()
    notebook.mend_disk()
    commits = notebook.sql("SELECT commits FROM leader")
    supervisor = asyncio.create_task(journal.supervise())
    assert await journal._pulse.until(journal.can_commit, 30)
    supervisor.cancel()
    assert notebook.sql("SELECT commits FROM leader") > commits, "a probe that writes nothing would pass on a full disk"
    await notebook.commit("a")
    assert notebook.sql("SELECT revision, key FROM events") == [(1, "a")]


async def test_a_disk_that_is_stuck_cannot_commit_and_sheds_load(notebook, monkeypatch):
    monkeypatch.setattr(journal_module, "MAX_UNCOMMITTED", 2)
    disk = SlowDisk(notebook)
    for name in "abc":
        notebook.put(name)
    await disk.writing()
    notebook.clock.advance(2)
    assert not notebook.journal.can_commit()
    with pytest.raises(UnavailableError, match="waiting for the disk"):
        notebook.journal.check_capacity()
    disk.let_go.set()
    await notebook.journal.settled()
    assert notebook.journal.can_commit()


async def test_a_caller_that_leaves_does_not_undo_the_commit(notebook):
    disk = SlowDisk(notebook)
    leaving = asyncio.create_task(notebook.commit("a"))
    await disk.writing()
    leaving.cancel()
    disk.let_go.set()
    await notebook.commit("b")
    assert list(notebook.nodes.committed) == ["a", "b"]


async def test_an_earlier_writer_is_fenced_and_must_stop(open_notebook):
    earlier = open_notebook()
    await earlier.commit("a")
    later = open_notebook()
    with pytest.raises(UnavailableError, match="another writer"):
        await earlier.commit("late")
    with pytest.raises(DeposedError):
        await earlier.journal.supervise()
    await later.commit("b")
    assert later.sql("SELECT revision, key FROM events") == [(1, "a"), (2, "b")]


async def test_a_restart_has_the_resources_and_their_events(open_notebook):
    first = open_notebook()
    await first.commit("a", "b")
    current_caller.set(Caller("alice", frozenset()))
    first.put("b", removed=True)
    await first.commit("a", watts=5)
    second = open_notebook()
    assert watts_of(second.nodes.committed) == watts_of(second.nodes.latest) == {"a": 5}
    assert (second.journal.store_id, second.journal.revision) == (first.journal.store_id, 4)
    events = [record.event() for record in await second.journal.history(second.nodes, "b", 0, 10)]
    assert [(each.revision, each.actor, each.removed) for each in events] == [(2, "test", False), (3, "alice", True)]
    assert events[0].time.ToNanoseconds() == first.clock.now_ns()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_commits_are_synced_to_a_write_ahead_log(notebook):
    def pragma(name):
        return notebook.journal.database._transact(lambda it: it.exec_driver_sql(f"PRAGMA {name}").scalar())

    assert (pragma("journal_mode"), pragma("synchronous")) == ("wal", 2)
