"""Reads allocations from the database: those that have ended, and pages of all of them. No grant comes here."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, select

from rackwise.runtime.paging import Pager
from rackwise.runtime.store.database import Database
from rackwise.runtime.store.tables import table_of
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING, Allocation
from rackwise.v1.scheduler_pb2 import ListAllocationsRequest
from rackwise_scheduler.store.tables import AllocationRow

_columns = table_of(AllocationRow).c
_ROWS_SCANNED_FOR_A_NODE = 2000


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_id(self, allocation_id: str) -> Allocation | None:
        return await self._newest(_columns.key == allocation_id)

    async def newest_of_job(self, tenant: str, job_id: str) -> Allocation | None:
        return await self._newest((_columns.tenant == tenant) & (_columns.job_id == job_id))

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
        rows = await self._database.read(query)
        allocations, token = pager.take(
            (key, allocation)
            for key, allocation in ((key, Allocation.FromString(body)) for key, body in rows)
            if not request.node or any(shard.node == request.node for shard in allocation.shards)
        )
        return allocations, token or (pager.token(rows[-1].key) if len(rows) == most else "")

    def last_ended(self, most: int) -> Iterator[Allocation]:
        """Oldest first. Blocks, so it is for start-up only."""

        def fetch(connection: Connection) -> list[bytes]:
            ended = _columns.state >= ALLOCATION_STATE_RELEASING
            query = select(_columns.body).where(ended).order_by(_columns.revision.desc()).limit(most)
            return list(connection.scalars(query))

        return map(Allocation.FromString, reversed(self._database.load(fetch)))

    async def _newest(self, condition: ColumnElement[bool]) -> Allocation | None:
        rows = await self._database.read(select(_columns.body).where(condition).order_by(_columns.key.desc()).limit(1))
        return Allocation.FromString(rows[0].body) if rows else None
