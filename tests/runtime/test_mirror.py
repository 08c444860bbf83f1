import asyncio

import grpc
import pytest

from rackwise.runtime.watch import mirror as mirror_module
from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1 import event_pb2 as pb
from rackwise.v1.inventory_pb2 import Node, NodeChange, WatchNodesResponse


def message(phase, revision, *names, store_id="store", removed=False):
    position = pb.WatchPosition(phase=f"WATCH_PHASE_{phase}", revision=revision, store_id=store_id)
    event = pb.Event(removed=removed) if phase == "CHANGES" else None
    return WatchNodesResponse(position=position, changes=[NodeChange(event=event, node=Node(name=n)) for n in names])


def mirror_of(open_watch=None):
    return Mirror("inventory", open_watch, lambda change: change.node, lambda node: node.name)


class ScriptedStream:
    """Gives its answers, raising those that are errors, and then says nothing."""

    def __init__(self, *answers):
        self._answers = list(answers)
        self.cancelled = False

    async def read(self):
        answer = self._answers.pop(0) if self._answers else await asyncio.Future()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def cancel(self):
        self.cancelled = True


def test_a_snapshot_takes_effect_whole_and_replaces_what_was_held():
    mirror, told = mirror_of(), []
    mirror.receive(message("SNAPSHOT_END", 9, "gone", "kept"))
    mirror.observe(lambda old, new: told.append((old and old.name, new and new.name)))
    mirror.receive(message("SNAPSHOT", 2, "kept", store_id="new"))
    assert (set(mirror.items), mirror.revision, told) == ({"gone", "kept"}, 9, [])
    mirror.receive(message("SNAPSHOT_END", 2, "added", store_id="new"))
    assert (set(mirror.items), mirror.revision, mirror.store_id) == ({"kept", "added"}, 2, "new")
    assert told == [("gone", None), ("kept", "kept"), (None, "added")]


def test_one_that_fills_in_parts_does_so_only_the_first_time_and_drops_what_a_broken_snapshot_left():
    mirror = Mirror("inventory", None, lambda change: change.node, lambda node: node.name, fills_in_parts=True)
    mirror.receive(message("SNAPSHOT", 2, "gone", "kept"))
    assert (set(mirror.items), mirror.store_id) == ({"gone", "kept"}, "")
    mirror._snapshot.clear()  # As when the watch breaks.
    mirror.receive(message("SNAPSHOT", 3, "kept"))
    mirror.receive(message("SNAPSHOT_END", 3, "added"))
    assert (set(mirror.items), mirror.revision) == ({"kept", "added"}, 3)
    mirror.receive(message("SNAPSHOT", 9, "later"))
    assert set(mirror.items) == {"kept", "added"}


def test_changes_add_and_remove_and_heartbeats_advance():
    mirror = mirror_of()
    mirror.receive(message("CHANGES", 2, "a", "b"))
    mirror.receive(message("CHANGES", 3, "a", removed=True))
    mirror.receive(message("HEARTBEAT", 7))
    assert list(mirror.items) == ["b"]
    assert mirror.has_reached(message("HEARTBEAT", 7).position)
    assert not mirror.has_reached(message("HEARTBEAT", 8).position)
    assert not mirror.has_reached(message("HEARTBEAT", 1, store_id="another").position)


UNAVAILABLE = grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata(), "down")


@pytest.mark.parametrize("ending", [[UNAVAILABLE], [grpc.aio.EOF], []], ids=["fails", "ends", "goes silent"])
async def test_a_broken_watch_drops_half_a_snapshot_and_resumes_after_a_whole_one(monkeypatch, ending):
    monkeypatch.setattr(mirror_module, "RETRY_SECONDS", 0)
    monkeypatch.setattr(mirror_module, "SILENCE_SECONDS", 0)
    streams = [
        ScriptedStream(message("SNAPSHOT", 1, "half"), *ending),
        ScriptedStream(message("SNAPSHOT_END", 2, "a"), *ending),
        ScriptedStream(message("CHANGES", 3, "b")),
    ]
    starts = []

    def open_watch(start):
        starts.append(start)
        return streams[len(starts) - 1] if len(starts) <= len(streams) else ScriptedStream()

    mirror = mirror_of(open_watch)
    following = asyncio.create_task(mirror.follow())
    assert await mirror.advanced.until(lambda: mirror.revision == 3, 30)
    following.cancel()
    assert list(mirror.items) == ["a", "b"]
    assert starts[:3] == [None, None, pb.WatchStart(after_revision=2, store_id="store")]
    assert all(stream.cancelled for stream in streams[:2])
