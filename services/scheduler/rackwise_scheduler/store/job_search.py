"""Searches, sorts and counts allocations and submissions together. The database does it, off the event loop."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Subquery, case, func, literal_column, select, tuple_, union_all

from rackwise.limits import MAX_JOBS_SEARCHED
from rackwise.runtime.store.database import Database
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.submission_pb2 import JOB_STATE_RUNNING
from rackwise_scheduler.store.tables import ALLOCATIONS, JOBS, SUBMISSIONS, job_key

STATUSES = pb.JobStatus.values()[1:]

_NEVER_NS = 2**63 - 1


class _Source(NamedTuple):
    """One of the two tables, under the names that a search uses for both."""

    columns: Any
    name: ColumnElement[str]
    end_ns: ColumnElement[Any]
    status: ColumnElement[int]
    is_listed: ColumnElement[bool]


def _sources() -> tuple[_Source, _Source]:
    of, jobs = SUBMISSIONS.c, JOBS.c
    submission_id = func.substr(jobs.key, 1, func.length(jobs.key) - len(job_key("", 0)))
    is_running = of.end_ns.is_(None) & of.key.in_(select(submission_id).where(jobs.state == JOB_STATE_RUNNING))
    status = case((is_running, literal_column(str(pb.JOB_STATUS_RUNNING))), else_=of.status)
    # The 0 is written out, since a database chooses a partial index before it knows the parameters.
    plain, zero = ALLOCATIONS.c, literal_column("0", Integer)
    return (
        _Source(plain, plain.job_id, plain.stop_ns, plain.status, plain.status > zero),
        _Source(of, of.name, of.end_ns, status, of.status > zero),
    )


_SOURCES = _sources()


class Found(NamedTuple):
    """An entry's id, and the value that it is sorted by."""

    key: str
    value: int | str


@dataclass(frozen=True, slots=True)
class Search:
    """A checked request. `keys` narrows it to some ids, and ended entries before `horizon_ns` are left out."""

    request: pb.SearchJobsRequest
    keys: Collection[str] | None
    horizon_ns: int

    def matches(self) -> Subquery:
        """Of every status."""
        parts = [
            select(each.columns.key, each.status.label("status"), self._value(each).label("value")).where(
                *self._filters(each), age
            )
            for each in _SOURCES
            for age in self._ages(each)
        ]
        return union_all(*parts).subquery()

    def _ages(self, source: _Source) -> list[ColumnElement[bool]]:
        """Each part has an index of its own."""
        if not self.horizon_ns:
            return [source.is_listed]
        is_recent = source.columns.submit_ns >= self.horizon_ns
        return [source.is_listed & is_recent, source.is_listed & source.columns.live & ~is_recent]

    def _filters(self, source: _Source) -> Iterator[ColumnElement[bool]]:
        request, columns = self.request, source.columns
        yield from _whose_and_when(request, source)
        if request.pool:
            yield columns.pool == request.pool
        if self.keys is not None:
            yield columns.key.in_(self.keys)
        if request.HasField("since_time"):
            yield func.coalesce(source.end_ns, _NEVER_NS) >= request.since_time.ToNanoseconds()
        for word in request.text.split():
            yield (source.name + " " + columns.key + " " + columns.user).icontains(word, autoescape=True)

    def _value(self, source: _Source) -> ColumnElement[Any]:
        columns = source.columns
        values: dict[int, ColumnElement[Any]] = {
            pb.JOB_ORDER_NAME: func.lower(source.name),
            pb.JOB_ORDER_GPUS: columns.gpus,
            pb.JOB_ORDER_OWNER: columns.tenant + " " + columns.user,
            pb.JOB_ORDER_END_TIME: func.coalesce(source.end_ns, _NEVER_NS),
        }
        return values.get(self.request.order, columns.submit_ns)


def _whose_and_when(request: pb.SearchJobsRequest, source: _Source) -> Iterator[ColumnElement[bool]]:
    for column, wanted in ((source.columns.tenant, request.tenant), (source.columns.user, request.user)):
        if wanted:
            yield column == wanted
    if request.HasField("until_time"):
        yield source.columns.submit_ns < request.until_time.ToNanoseconds()


class JobIndex:
    """Answers a search. Each answer is a few rows, however many jobs match."""

    def __init__(self, database: Database, most_searched: int = MAX_JOBS_SEARCHED) -> None:
        self._database, self.most_searched = database, most_searched

    async def horizon_ns(self, request: pb.SearchJobsRequest) -> int:
        """0 if all that the tenant and user have can be searched."""
        first_left_out = (
            select(each.columns.submit_ns)
            .where(each.is_listed, *_whose_and_when(request, each))
            .order_by(each.columns.submit_ns.desc())
            .offset(self.most_searched)
            .limit(1)
            .scalar_subquery()
            for each in _SOURCES
        )
        (row,) = await self._database.read(select(*first_left_out))
        return max((time_ns + 1 for time_ns in row if time_ns is not None), default=0)

    async def totals(self, search: Search) -> list[pb.JobTotal]:
        status = search.matches().c.status
        (row,) = await self._database.read(select(*(func.count().filter(status == each) for each in STATUSES)))
        return [pb.JobTotal(status=each, count=count) for each, count in zip(STATUSES, row, strict=True)]

    async def page(self, search: Search, after: Found | None, most: int) -> list[Found]:
        request, found = search.request, search.matches().c
        query = select(found.key, found.value)
        if request.statuses:
            query = query.where(found.status.in_(request.statuses))
        if after:
            place, last = tuple_(found.value, found.key), (after.value, after.key)
            query = query.where(place < last if request.descending else place > last)
        order = [each.desc() if request.descending else each for each in (found.value, found.key)]
        return [Found(*row) for row in await self._database.read(query.order_by(*order).limit(most))]

    async def ids(self, search: Search, status: "pb.JobStatus.ValueType") -> set[str]:
        """As one text, since a row for each would take the GIL from the event loop as many times."""
        found = search.matches().c
        ((text,),) = await self._database.read(
            select(func.aggregate_strings(found.key, " ")).where(found.status == status)
        )
        return set((text or "").split())

    async def allocations(self, keys: Collection[str]) -> dict[str, Allocation]:
        """As stored, so how far their shards have come may be out of date."""
        query = select(ALLOCATIONS.c.key, ALLOCATIONS.c.body).where(ALLOCATIONS.c.key.in_(keys))
        return {key: Allocation.FromString(body) for key, body in await self._database.read(query)}
