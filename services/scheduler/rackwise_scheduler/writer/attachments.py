"""What belongs to a submission and must never reach the ledger: its workload, and its attempts' output."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

from sqlalchemy import Connection, delete, func, select

from rackwise.runtime.store.transaction import insert_rows
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.execute_pb2 import ShardOutput, Workload
from rackwise_scheduler.store.submissions import WHOLE, SubmissionArchive, below
from rackwise_scheduler.store.tables import JOBS, KEPT_OUTPUTS, SUBMISSIONS, WORKLOADS, Store

_ROWS_AT_ONCE = 200
_COMMAND_BYTES = 1024
_ROW_BYTES = 200  # What a row costs beside its output, so that many tiny ones are bounded too.
_outputs = KEPT_OUTPUTS.c


class AttachmentWriter:
    """Stores workloads and output without events, and deletes them, with their submissions, when they are old."""

    def __init__(self, store: Store, clock: Clock, most_bytes_per_tenant: int) -> None:
        self._journal, self._clock, self._most_bytes = store.journal, clock, most_bytes_per_tenant
        self._lock, self._being_stored = asyncio.Lock(), set[str]()
        sizes = select(_outputs.tenant, func.sum(_outputs.size_bytes)).group_by(_outputs.tenant)
        rows = store.journal.database.load(lambda connection: connection.execute(sizes).all())
        self._bytes_of = Counter({tenant: int(size_bytes) for tenant, size_bytes in rows})

    @asynccontextmanager
    async def storing(self, workload_id: str, workload: Workload) -> AsyncIterator[None]:
        """The workload is durable inside the block, and is dropped later unless a submission has come to name it."""
        self._being_stored.add(workload_id)
        try:
            outline = Workload(command=_cut(workload.command), image=workload.image)
            await self._journal.checkpoint(WORKLOADS, {workload_id: outline, f"{WHOLE}/{workload_id}": workload})
            yield
        finally:
            self._being_stored.remove(workload_id)

    async def drop_unused_workloads(self, in_use: Callable[[], set[str]]) -> None:
        """Secrets go as soon as no job can need them."""
        rows = await self._journal.database.read(select(WORKLOADS.c.key).where(below(WORKLOADS.c.key, WHOLE)))
        unused = sorted({row.key.partition("/")[2] for row in rows} - in_use() - self._being_stored)
        await self._journal.settled()  # Or an end that is taken back could need one again.
        for first in range(0, len(unused), _ROWS_AT_ONCE):
            await self._keep_for_resubmitting(some := unused[first : first + _ROWS_AT_ONCE])
            await self._journal.write_without_events(partial(_drop_workloads, some))

    async def keep_output(self, tenant: str, allocation_id: str, output: ShardOutput) -> None:
        await self._keep(tenant, {f"{allocation_id}/{output.rank:06d}": output.SerializeToString()})

    async def _keep_for_resubmitting(self, workload_ids: Sequence[str]) -> None:
        """Without their secrets, and within the same limit as output."""
        archive, by_tenant = SubmissionArchive(self._journal.database), defaultdict[str, dict[str, bytes]](dict)
        for submission in (await archive.owners({each.partition("/")[0] for each in workload_ids})).values():
            if submission.workload_id in workload_ids and (workload := await archive.workload(submission.workload_id)):
                workload.ClearField("escrowed_secrets")
                by_tenant[submission.job.tenant][submission.workload_id] = workload.SerializeToString()
        for tenant, bodies in by_tenant.items():
            await self._keep(tenant, bodies)

    async def _keep(self, tenant: str, bodies: Mapping[str, bytes]) -> None:
        """A tenant that is over its limit loses its own oldest, and no other's."""

        def work(connection: Connection) -> int:
            earlier_bytes = sum(connection.scalars(select(_outputs.size_bytes).where(_outputs.key.in_(list(bodies)))))
            rows = [(key, body, tenant, len(body) + _ROW_BYTES, now_ns) for key, body in bodies.items()]
            insert_rows(connection, KEPT_OUTPUTS, rows, replacing=True)
            total_bytes = before_bytes + sum(len(body) + _ROW_BYTES for body in bodies.values()) - earlier_bytes
            oldest = (
                select(_outputs.key, _outputs.size_bytes).where(_outputs.tenant == tenant).order_by(_outputs.time_ns)
            )
            while total_bytes > self._most_bytes and (row := connection.execute(oldest.limit(1)).first()):
                connection.execute(delete(KEPT_OUTPUTS).where(_outputs.key == row.key))
                total_bytes -= row.size_bytes
            return total_bytes

        now_ns = self._clock.now_ns()
        async with self._lock:
            before_bytes = self._bytes_of[tenant]
            self._bytes_of[tenant] = await self._journal.write_without_events(work)

    async def forget_before(self, time_ns: int) -> None:
        """In small transactions, so that no grant waits long behind one."""
        database, submissions = self._journal.database, SUBMISSIONS.c
        for tenant in list(self._bytes_of):
            while await self._forget_outputs(tenant, time_ns):
                pass
        old_jobs = select(JOBS.c.key).where(~JOBS.c.live, JOBS.c.end_ns < time_ns).limit(_ROWS_AT_ONCE)
        while keys := [row.key for row in await database.read(old_jobs)]:
            await self._journal.checkpoint(JOBS, dict.fromkeys(keys))
        ended = select(submissions.key).where(~submissions.live, submissions.end_ns < time_ns).limit(_ROWS_AT_ONCE)
        while keys := [row.key for row in await database.read(ended)]:
            await self._journal.write_without_events(lambda connection: _delete_submissions(connection, keys))

    async def _forget_outputs(self, tenant: str, time_ns: int) -> bool:
        old = select(_outputs.key, _outputs.size_bytes).where(_outputs.tenant == tenant, _outputs.time_ns < time_ns)
        async with self._lock:
            if rows := await self._journal.database.read(old.limit(_ROWS_AT_ONCE)):
                await self._journal.checkpoint(KEPT_OUTPUTS, dict.fromkeys(row.key for row in rows))
                self._bytes_of[tenant] -= sum(row.size_bytes for row in rows)
        return bool(rows)


def _cut(command: Iterable[str]) -> list[str]:
    words, room = list[str](), _COMMAND_BYTES
    for word in command:
        if room <= 0:
            return [*words, "..."]
        words.append(word[:room])
        room -= len(word) + 1
    return words


def _drop_workloads(workload_ids: Sequence[str], connection: Connection) -> None:
    for key in workload_ids:
        has_records = connection.scalar(select(SUBMISSIONS.c.key).where(SUBMISSIONS.c.key == key.partition("/")[0]))
        connection.execute(delete(WORKLOADS).where(WORKLOADS.c.key.in_([f"{WHOLE}/{key}", *[key] * (not has_records)])))


def _delete_submissions(connection: Connection, keys: Sequence[str]) -> None:
    for key in keys:
        connection.execute(delete(WORKLOADS).where(below(WORKLOADS.c.key, key)))
    connection.execute(delete(SUBMISSIONS).where(SUBMISSIONS.c.key.in_(keys)))
