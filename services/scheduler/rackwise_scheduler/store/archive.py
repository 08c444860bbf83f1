"""Reads allocations from the database: those that have ended, and pages of all of them. No grant comes here."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select, union_all

from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.store.database import Database
from rackwise.runtime.store.tables import EVENTS
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING, Allocation, ShardProgress
from rackwise.v1.scheduler_pb2 import ListAllocationsRequest
from rackwise_scheduler.store.tables import ALLOCATIONS, SHARDS, shard_key

_columns, _shards, _events = ALLOCATIONS.c, SHARDS.c, EVENTS.c
_ROWS_SCANNED_FOR_A_NODE = 2000


def assembled(stored: Allocation, progress: Iterable[ShardProgress]) -> Allocation:
    """The allocation with those of its shards' records that are newer than it."""
    if not (newer := [each for each in progress if each.revision > stored.revision]):
        return stored
    allocation = copy_of(stored)
    for each in newer:
        allocation.shards[each.rank].CopyFrom(each.shard)
        allocation.revision = max(allocation.revision, each.revision)
    return allocation


async def read_allocations(database: Database, query: Select[tuple[str, bytes]]) -> list[Allocation]:
    """By id. `query` selects keys and bodies, and one statement reads them with their shards, so that they agree."""
    chosen = query.cte()
    of_chosen = _shards.key.between(chosen.c.key + "/", chosen.c.key + "0")
    rows = await database.read(union_all(select(chosen), select(_shards.key, _shards.body).where(of_chosen)))
    return [_from_rows(each) for _, each in groupby(sorted(rows), lambda row: row.key.partition("/")[0])]


def _from_rows(rows: Iterable[Any]) -> Allocation:
    allocation, *shards = (row.body for row in rows)
    return assembled(Allocation.FromString(allocation), map(ShardProgress.FromString, shards))


class Archive:
    """Finds stored allocations, ended ones too."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_id(self, allocation_id: str) -> Allocation | None:
        return await self._newest(_columns.key == allocation_id)

    async def newest_of_job(self, tenant: str, job_id: str, user: str | None = None) -> Allocation | None:
        named = (_columns.tenant == tenant) & (_columns.job_id == job_id)
        return await self._newest(named if user is None else named & (_columns.user == user))

    async def page(self, request: ListAllocationsRequest) -> tuple[list[Allocation], str]:
        pager = Pager(request)
        most = _ROWS_SCANNED_FOR_A_NODE if request.node else pager.size + 1
        query = select(_columns.key, _columns.body).where(_columns.key > pager.after).order_by(_columns.key).limit(most)
        if ALLOCATION_STATE_RELEASED not in request.states:
            query = query.where(_columns.live)
        if request.states:
            query = query.where(_columns.state.in_(set(request.states) & set(range(ALLOCATION_STATE_RELEASED + 1))))
        for column, wanted in ((_columns.tenant, request.tenant), (_columns.user, request.user)):
            if wanted:
                query = query.where(column == wanted)
        found = await read_allocations(self._database, query)
        allocations, token = pager.take(
            (allocation.id, allocation)
            for allocation in found
            if not request.node or any(shard.node == request.node for shard in allocation.shards)
        )
        return allocations, token or (pager.token(found[-1].id) if len(found) == most else "")

    async def as_of(self, allocation_id: str, shard_count: int, revision: int) -> Allocation | None:
        """From its events. None if those are no longer kept."""
        own = (_events.collection == "allocations") & (_events.key == allocation_id)
        # The keys are listed, since PostgreSQL would judge a range of the events' keys by the database's locale.
        keys = [shard_key(allocation_id, rank) for rank in range(shard_count)]
        of_shards = (_events.collection == "shards") & _events.key.in_(keys)
        written = select(func.max(_events.revision)).where(own, _events.revision <= revision).correlate(None)
        query = select(_events.body).where(
            own | of_shards, _events.revision.between(written.scalar_subquery(), revision)
        )
        rows = await self._database.read(query.order_by(_events.revision))
        return _from_rows(rows) if rows else None

    def last_ended(self, most: int) -> Iterator[Allocation]:
        """Oldest first. Blocks, so it is for start-up only."""

        def fetch(connection: Connection) -> list[bytes]:
            ended = _columns.state >= ALLOCATION_STATE_RELEASING
            query = select(_columns.body).where(ended).order_by(_columns.revision.desc()).limit(most)
            return list(connection.scalars(query))

        return map(Allocation.FromString, reversed(self._database.load(fetch)))

    async def _newest(self, condition: ColumnElement[bool]) -> Allocation | None:
        query = select(_columns.key, _columns.body).where(condition).order_by(_columns.key.desc()).limit(1)
        return next(iter(await read_allocations(self._database, query)), None)
