"""The live allocations, put together from two kinds of record.

An allocation's own record is written when it changes as a whole. What a node does with its shard in between is that
shard's record, whose cost does not depend on the size of the job.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rackwise.runtime.store.collection import Record
from rackwise.runtime.watch.watches import watch
from rackwise.v1.allocation_pb2 import Allocation, Shard, ShardProgress
from rackwise.v1.event_pb2 import Event, WatchPosition
from rackwise.v1.job_pb2 import Job
from rackwise_scheduler.store.archive import Archive, assembled
from rackwise_scheduler.store.tables import Store, shard_key

# A watcher is sent the whole allocation for each change to a shard, up to this size of job.
MOST_SHARDS_WATCHED_SINGLY = 16
_QUIET_SECONDS_PER_SHARD = 0.001
_MOST_REMEMBERED = 64


class PlacedShard(NamedTuple):
    """One shard as it is now, and the allocation that it is part of."""

    allocation: Allocation
    """As stored, so its `shards` may be out of date."""
    rank: int
    shard: Shard
    generation: int
    """The revision at which this shard, or the allocation as a whole, last changed."""


class AllocationView(Mapping[str, Allocation]):
    """Whole allocations by id. Each is put together only when it is asked for."""

    def __init__(self, stored: Mapping[str, Allocation], progress: Mapping[str, ShardProgress]) -> None:
        self.stored, self._progress = stored, progress
        """Cheaper, for a reader that does not look at how far the shards have come."""
        self._assembled: dict[str, Allocation] = {}
        self._ranks: dict[str, dict[str, int]] = {}

    def __getitem__(self, key: str) -> Allocation:
        if len((stored := self.stored[key]).shards) < 2:
            return self.whole(stored)
        return self._assembled.get(key) or self._assembled.setdefault(key, self.whole(stored))

    def __contains__(self, key: object) -> bool:
        return key in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def whole(self, stored: Allocation) -> Allocation:
        if not self._progress:
            return stored
        keys = (shard_key(stored.id, rank) for rank in range(len(stored.shards)))
        return assembled(stored, filter(None, map(self._progress.get, keys)))

    def shard(self, key: str, node: str) -> PlacedShard | None:
        if (stored := self.stored.get(key)) is None:
            return None
        ranks = self._ranks.get(key) or {shard.node: rank for rank, shard in enumerate(stored.shards)}
        if len(ranks) > 1:
            self._ranks[key] = ranks
        if (rank := ranks.get(node)) is None:
            return None
        if (progress := self._progress.get(shard_key(key, rank))) and progress.revision > stored.revision:
            return PlacedShard(stored, rank, progress.shard, progress.revision)
        return PlacedShard(stored, rank, stored.shards[rank], stored.revision)

    def _forget(self, before: Allocation | ShardProgress | None, after: Allocation | ShardProgress | None) -> None:
        if isinstance(changed := after or before, ShardProgress):
            self._assembled.pop(changed.allocation_id, None)
        elif changed is not None:
            self._assembled.pop(changed.id, None)
            self._ranks.pop(changed.id, None)


class Allocations:
    """The allocations that are not yet released, to read, observe and watch."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.latest = AllocationView(store.allocations.latest, store.shards.latest)
        self.committed = AllocationView(store.allocations.committed, store.shards.committed)
        self.observe, self.observe_commits = store.allocations.observe, store.allocations.observe_commits
        """Of each change to an allocation as a whole. They give it as stored; `whole` adds its shards' progress."""
        self.observe_shard_commits = store.shards.observe_commits
        self._shard_observers: list[Callable[[Allocation, Shard, Shard], None]] = []
        for collection in (store.allocations, store.shards):
            collection.observe(self.latest._forget, from_now=True)
            collection.observe_commits(self.committed._forget, from_now=True)
        self._newest: dict[str, int] = {}  # By allocation: its last committed change, if that was to a shard.
        store.allocations.observe_commits(self._note_commit, from_now=True)
        store.shards.observe_commits(self._note_commit)
        store.shards.observe(self._apply_shard)

    def observe_shards(self, observer: Callable[[Allocation, Shard, Shard], None]) -> None:
        """Tells the observer of each later change to one shard, as (stored allocation, before, after)."""
        self._shard_observers.append(observer)

    def watch(
        self, request: Any, matches: Callable[[Allocation], bool]
    ) -> AsyncGenerator[tuple[WatchPosition, list[tuple[Event | None, Allocation]]]]:
        journal = self._store.journal
        assembly = _WatchAssembly(self.committed, self._newest, Archive(journal.database), matches)
        return watch(journal, self._store.allocations, request, matches, assembly=assembly)

    def _note_commit(self, _before: object, after: Allocation | ShardProgress) -> None:
        if isinstance(after, ShardProgress):
            self._newest[after.allocation_id] = max(after.revision, self._newest.get(after.allocation_id, 0))
        else:
            self._newest.pop(after.id, None)

    def _apply_shard(self, before: ShardProgress | None, after: ShardProgress | None) -> None:
        changed = after or before
        assert changed is not None
        stored = self.latest.stored.get(changed.allocation_id)
        if stored is not None and changed.revision > stored.revision:  # Otherwise the allocation has absorbed it.
            old, new = (each.shard if each else stored.shards[changed.rank] for each in (before, after))
            for observer in self._shard_observers:
                observer(stored, old, new)


@dataclass(frozen=True, slots=True)
class _WatchAssembly:
    """Turns shards' events into whole allocations, for one watcher."""

    _committed: AllocationView
    _newest: Mapping[str, int]
    _archive: Archive
    _matches: Callable[[Allocation], bool]
    _sent: dict[str, Allocation] = field(default_factory=dict)  # So that a burst of claims reads the database once.

    def whole(self, stored: Allocation) -> Allocation:
        self._sent.pop(stored.id, None)
        return self._committed.whole(stored)

    async def after_part(self, record: Record[Any]) -> Allocation | None:
        """A change that is left out is always followed by one that includes it."""
        if not isinstance(progress := record.value, ShardProgress):
            self._sent.pop(record.key, None)
            return None
        key, is_large = progress.allocation_id, progress.shard_count > MOST_SHARDS_WATCHED_SINGLY
        if not self._matches(Allocation(id=key, job=Job(id=progress.job_id, tenant=progress.tenant))):
            return None
        if is_large and self._newest.get(key) == record.revision:
            await asyncio.sleep(progress.shard_count * _QUIET_SECONDS_PER_SHARD)
        sent = self._sent.pop(key, None)
        if self._newest.get(key) == record.revision:
            whole: Allocation | None = self._committed[key]
        elif is_large:
            return None
        elif sent:
            whole = assembled(sent, [progress])
        else:
            whole = await self._archive.as_of(key, progress.shard_count, record.revision)
        if whole and not is_large:
            self._sent[key] = whole
            if len(self._sent) > _MOST_REMEMBERED:
                del self._sent[next(iter(self._sent))]
        return whole
