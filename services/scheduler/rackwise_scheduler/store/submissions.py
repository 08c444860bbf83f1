"""Reads submissions and their jobs from the database, ended ones too."""

from collections.abc import Collection, Iterable

from sqlalchemy import ColumnElement, Connection, or_, select

from rackwise.runtime.store.database import Database
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, Allocation
from rackwise.v1.execute_pb2 import ShardOutput, Workload
from rackwise_scheduler.store.tables import ALLOCATIONS, JOBS, KEPT_OUTPUTS, SUBMISSIONS, WORKLOADS

WHOLE = "whole"
"""What the key of a whole workload begins with."""

_MOST_NAMESAKES = 20

_submissions, _jobs = SUBMISSIONS.c, JOBS.c


def below(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """The keys that begin with the prefix and a slash."""
    return column.between(f"{prefix}/", f"{prefix}0")


class SubmissionArchive:
    """Finds stored submissions, jobs, workloads and output."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_id(self, submission_id: str) -> pb.Submission | None:
        return await self._newest(_submissions.key == submission_id)

    async def newest(self, tenant: str, name: str, user: str | None = None) -> pb.Submission | None:
        named = (_submissions.tenant == tenant) & (_submissions.name == name)
        return await self._newest(named if user is None else named & (_submissions.user == user))

    async def stored_by(self, request_id: str, tenant: str, name: str) -> pb.Submission | None:
        """The one that this request stored, if it is among the newest of its name."""
        query = select(_submissions.body).where(_submissions.tenant == tenant, _submissions.name == name)
        rows = await self._database.read(query.order_by(_submissions.key.desc()).limit(_MOST_NAMESAKES))
        return next(
            (each for (body,) in rows if (each := pb.Submission.FromString(body)).request_id == request_id), None
        )

    async def owners(self, submission_ids: Collection[str]) -> dict[str, pb.Submission]:
        query = select(_submissions.key, _submissions.body).where(_submissions.key.in_(submission_ids))
        return {key: pb.Submission.FromString(body) for key, body in await self._database.read(query)}

    async def jobs(self, request: pb.ListJobsRequest, submission_id: str, after: str, most: int) -> list[pb.JobRecord]:
        """In the order of their keys. The request's states and tenant have been filled in."""
        query = select(_jobs.body).where(_jobs.key > after, _jobs.state.in_(request.states))
        if submission_id:
            query = query.where(below(_jobs.key, submission_id))
        elif max(request.states) <= pb.JOB_STATE_RUNNING:
            query = query.where(_jobs.live)
        for column, wanted in ((_jobs.tenant, request.tenant), (_jobs.user, request.user)):
            if wanted:
                query = query.where(column == wanted)
        if request.HasField("since_time"):
            query = query.where(or_(_jobs.live, _jobs.end_ns >= request.since_time.ToNanoseconds()))
        if request.HasField("until_time"):
            query = query.where(_jobs.submit_ns < request.until_time.ToNanoseconds())
        rows = await self._database.read(query.order_by(_jobs.key).limit(most))
        return [pb.JobRecord.FromString(row.body) for row in rows]

    async def workload(self, workload_id: str) -> Workload | None:
        """Whole, while a job may need it."""
        return await self.outline(f"{WHOLE}/{workload_id}")

    async def outline(self, workload_id: str) -> Workload | None:
        """The image and the beginning of the command, which are kept for its jobs' records."""
        rows = await self._database.read(select(WORKLOADS.c.body).where(WORKLOADS.c.key == workload_id))
        return Workload.FromString(rows[0].body) if rows else None

    async def kept_workload(self, workload_id: str) -> Workload | None:
        """That of an ended submission, without its secrets."""
        rows = await self._database.read(select(KEPT_OUTPUTS.c.body).where(KEPT_OUTPUTS.c.key == workload_id))
        return Workload.FromString(rows[0].body) if rows else None

    async def output_after(self, allocation_id: str, key: str) -> tuple[str, ShardOutput] | None:
        """One shard's at a time, with the key to go on from."""
        columns = KEPT_OUTPUTS.c
        query = select(columns.key, columns.body).where(below(columns.key, allocation_id), columns.key > key)
        rows = await self._database.read(query.order_by(columns.key).limit(1))
        return (rows[0].key, ShardOutput.FromString(rows[0].body)) if rows else None

    def released(self, allocation_ids: Iterable[str]) -> list[Allocation]:
        """Blocks, so it is for start-up only."""

        def fetch(connection: Connection) -> list[bytes | None]:
            bodies = select(ALLOCATIONS.c.body)
            return [connection.scalar(bodies.where(ALLOCATIONS.c.key == each)) for each in keys]

        keys = list(allocation_ids)
        # One that was deleted for its age still lets its job go on.
        return [
            Allocation.FromString(body) if body else Allocation(id=key, state=ALLOCATION_STATE_RELEASED)
            for key, body in zip(keys, self._database.load(fetch) if keys else [], strict=True)
        ]

    async def _newest(self, condition: ColumnElement[bool]) -> pb.Submission | None:
        query = select(_submissions.body).where(condition).order_by(_submissions.key.desc()).limit(1)
        rows = await self._database.read(query)
        return pb.Submission.FromString(rows[0].body) if rows else None
