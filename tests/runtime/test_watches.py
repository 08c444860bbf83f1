import pytest

from rackwise import InvalidArgumentError, UnavailableError
from rackwise.limits import MAX_PAGE_BYTES, MAX_PAGE_SIZE
from rackwise.runtime.watch import watches
from rackwise.v1.event_pb2 import WatchPhase, WatchStart
from rackwise.v1.inventory_pb2 import WatchNodesRequest


def watching(notebook, matches=lambda _: True, **start):
    request = WatchNodesRequest(start=WatchStart(**start) if start else None)
    return watches.watch(notebook.journal, notebook.nodes, request, matches)


async def take(stream):
    """The next message's phase, revision and names."""
    position, changes = await anext(stream)
    assert all((event is None) == ("SNAPSHOT" in WatchPhase.Name(position.phase)) for event, _ in changes)
    phase = WatchPhase.Name(position.phase).removeprefix("WATCH_PHASE_")
    return phase, position.revision, [node.name for _, node in changes]


async def test_an_empty_snapshot_still_ends(notebook):
    assert await take(watching(notebook)) == ("SNAPSHOT_END", 0, [])


async def test_a_large_snapshot_comes_in_parts_and_a_change_made_meanwhile_follows_it(notebook):
    names = [f"n{number}" for number in range(MAX_PAGE_SIZE + 1)]
    await notebook.commit(*names)
    stream = watching(notebook)
    assert await take(stream) == ("SNAPSHOT", len(names), names[:-1])
    await notebook.commit("late")
    assert await take(stream) == ("SNAPSHOT_END", len(names), names[-1:])
    assert await take(stream) == ("CHANGES", len(names) + 1, ["late"])


async def test_messages_are_cut_by_size_too(notebook):
    await notebook.commit("a", "b", "c", host_id="x" * (MAX_PAGE_BYTES // 2))
    snapshot, changes = watching(notebook), watching(notebook, after_revision=0)
    assert [await take(snapshot) for _ in range(2)] == [("SNAPSHOT", 3, ["a", "b"]), ("SNAPSHOT_END", 3, ["c"])]
    assert [await take(changes) for _ in range(3)][1:] == [("CHANGES", 2, ["a", "b"]), ("CHANGES", 3, ["c"])]


@pytest.mark.parametrize("source", ["memory", "database"])
async def test_a_resumed_watch_gets_each_later_change_once_and_in_order(open_notebook, source):
    notebook, names = open_notebook(), [f"n{number}" for number in range(700)]
    await notebook.commit(*names)
    if source == "database":
        notebook = open_notebook()
    await notebook.commit("newest")
    stream = watching(notebook, after_revision=3, store_id=notebook.journal.store_id)
    assert await take(stream) == ("HEARTBEAT", 3, [])
    seen = []
    while "newest" not in seen:
        seen += (await take(stream))[2]
    assert seen == [*names[3:], "newest"]


@pytest.mark.parametrize("start", [{"after_revision": 1, "store_id": "another"}, {"after_revision": 3}])
async def test_a_revision_of_another_store_or_of_the_future_gets_a_snapshot(notebook, start):
    await notebook.commit("a", "b")
    assert await take(watching(notebook, **start)) == ("SNAPSHOT_END", 2, ["a", "b"])


async def test_a_negative_revision_is_refused(notebook):
    with pytest.raises(InvalidArgumentError, match="after_revision"):
        await take(watching(notebook, after_revision=-1))


async def test_heartbeats_carry_the_revision_past_changes_that_are_filtered_out(notebook, monkeypatch):
    monkeypatch.setattr(watches, "HEARTBEAT_SECONDS", 0)
    stream = watching(notebook, lambda node: node.name == "mine")
    await take(stream)
    await notebook.commit("other")
    assert await take(stream) == ("HEARTBEAT", 1, [])
    await notebook.commit("mine", "other")
    assert await take(stream) == ("CHANGES", 3, ["mine"])


async def test_a_change_that_was_taken_back_is_never_sent(notebook):
    stream = watching(notebook)
    await take(stream)
    notebook.break_disk()
    with pytest.raises(UnavailableError):
        await notebook.commit("lost")
    notebook.mend_disk()
    await notebook.commit("kept")
    assert await take(stream) == ("CHANGES", 1, ["kept"])


async def test_a_watcher_that_falls_behind_gets_a_snapshot_and_goes_on_from_it(notebook, monkeypatch):
    monkeypatch.setattr(watches, "MAX_EVENTS_BEHIND", 3)
    stream = watching(notebook)
    await take(stream)
    await notebook.commit(*"abc")
    assert await take(stream) == ("CHANGES", 3, list("abc"))
    notebook.put("a", removed=True)
    await notebook.commit(*"bbd")
    assert await take(stream) == ("SNAPSHOT_END", 7, list("bcd"))
    await notebook.commit("e")
    assert await take(stream) == ("CHANGES", 8, ["e"])


async def test_one_that_asks_for_a_long_history_is_not_behind(notebook, monkeypatch):
    monkeypatch.setattr(watches, "MAX_EVENTS_BEHIND", 3)
    await notebook.commit(*"abcdefg")
    stream = watching(notebook, after_revision=0)
    assert [await take(stream) for _ in range(2)] == [("HEARTBEAT", 0, []), ("CHANGES", 7, list("abcdefg"))]


async def test_a_watcher_whose_events_were_deleted_gets_a_snapshot_after_a_restart_too(open_notebook):
    notebook = open_notebook()
    await notebook.commit(*"abcd")
    paused = watching(notebook, after_revision=1)
    await take(paused)
    await notebook.journal.forget_events(3, notebook.clock.now_ns() + 1)
    assert await take(paused) == ("SNAPSHOT_END", 4, list("abcd"))
    notebook = open_notebook()
    assert await take(watching(notebook, after_revision=1)) == ("SNAPSHOT_END", 4, list("abcd"))
    resumed = watching(notebook, after_revision=2)
    assert [await take(resumed) for _ in range(2)] == [("HEARTBEAT", 2, []), ("CHANGES", 4, list("cd"))]
