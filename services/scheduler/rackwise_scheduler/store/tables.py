"""The scheduler's tables."""

from pathlib import Path

from sqlalchemy import BigInteger, Index, select, text
from sqlmodel import Field

from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow, resource_table, table_of
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, Allocation, ShardProgress
from rackwise.v1.capacity_pb2 import OwnerLoad
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.mig_pb2 import MigLayout
from rackwise.v1.pool_pb2 import Pool, PoolMembers
from rackwise.v1.power_pb2 import PowerAlarm
from rackwise.v1.price_pb2 import BillingTerms, Price
from rackwise.v1.reservation_pb2 import Reservation
from rackwise.v1.submission_pb2 import JobRecord, Submission
from rackwise.v1.tenant_pb2 import Tenant
from rackwise.v1.usage_pb2 import Downtime
from rackwise_scheduler.spec import price_list
from rackwise_scheduler.spec.job_status import allocation_facts, submission_facts
from rackwise_scheduler.spec.reservation_terms import key_of

MIGRATIONS = Path(__file__).with_name("migrations")
_HAS_STOPPED = text("stop_ns IS NOT NULL")
_IS_LISTED = text("status > 0")
_SEARCHED = ("submit_ns", "key", "status", "tenant", "user", "pool", "gpus")
"""A search reads only its index, and so no bodies."""


class AllocationRow(ResourceRow, table=True):
    __tablename__ = "allocations"
    __table_args__ = (
        Index("allocations_by_job", "tenant", "job_id", "key"),
        Index("allocations_by_life", "live", "key"),
        Index("allocations_by_revision", "revision"),
        Index("allocations_by_stop", "stop_ns", sqlite_where=_HAS_STOPPED, postgresql_where=_HAS_STOPPED),
        Index(
            "allocations_searched",
            *_SEARCHED,
            "job_id",
            "stop_ns",
            sqlite_where=_IS_LISTED,
            postgresql_where=_IS_LISTED,
        ),
    )

    tenant: str
    job_id: str
    user: str
    state: int
    live: bool
    revision: int = Field(sa_type=BigInteger)
    start_ns: int | None = Field(sa_type=BigInteger)
    stop_ns: int | None = Field(sa_type=BigInteger)
    status: int
    submit_ns: int = Field(sa_type=BigInteger)
    pool: str
    gpus: int = Field(sa_type=BigInteger)


class DowntimeRow(ResourceRow, table=True):
    """Its key begins with its owner."""

    __tablename__ = "downtimes"

    live: bool


class SubmissionRow(ResourceRow, table=True):
    """A submission, with the columns by which it is found and aged."""

    __tablename__ = "submissions"
    __table_args__ = (
        Index("submissions_by_name", "tenant", "name", "key"),
        Index("submissions_by_end", "live", "end_ns"),
        Index("submissions_searched", *_SEARCHED, "name", "end_ns"),
    )

    tenant: str
    name: str
    user: str
    live: bool
    end_ns: int | None = Field(sa_type=BigInteger)
    status: int
    submit_ns: int = Field(sa_type=BigInteger)
    pool: str
    gpus: int = Field(sa_type=BigInteger)


class JobRow(ResourceRow, table=True):
    """The record of a submitted job. Its key begins with its submission's id."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_life", "live", "key"),
        Index("jobs_by_tenant", "tenant", "key"),
        Index("jobs_by_state", "state", "key"),
    )

    tenant: str
    user: str
    state: int
    live: bool
    submit_ns: int = Field(sa_type=BigInteger)
    end_ns: int | None = Field(sa_type=BigInteger)


class KeptOutputRow(ResourceRow, table=True):
    """The last part of one shard's output, under its allocation's id, or an ended submission's workload, under its own.

    It has no events.
    """

    __tablename__ = "kept_outputs"
    __table_args__ = (Index("kept_outputs_by_age", "tenant", "time_ns"),)

    tenant: str
    size_bytes: int = Field(sa_type=BigInteger)
    time_ns: int = Field(sa_type=BigInteger)


SUBMISSIONS, JOBS, KEPT_OUTPUTS = table_of(SubmissionRow), table_of(JobRow), table_of(KeptOutputRow)
WORKLOADS = resource_table("workloads")
"""It has no events. A workload's id begins with its submission's, and is the key of its outline."""
ALLOCATIONS, DOWNTIMES = table_of(AllocationRow), table_of(DowntimeRow)
SHARDS = resource_table("shards")
"""A shard that has changed since its allocation's row was written. The next write of that row absorbs it."""
OFFLINE_MARKS = resource_table("offline_marks")
POWER_ALARMS = resource_table("power_alarms")
POOLS = resource_table("pools")
POOL_MEMBERS = resource_table("pool_members")
MIG_LAYOUTS = resource_table("mig_layouts")
TENANTS = resource_table("tenants")
REMOVED_TENANTS = resource_table("removed_tenants")
OWNER_LOADS = resource_table("owner_loads")
RESERVATIONS = resource_table("reservations")
PRICES = resource_table("prices")
BILLING, BILLING_KEY = resource_table("billing"), "billing"
"""It has one row."""
RECENT_USE = resource_table("recent_use")
"""It has no events, and nor do the three below."""
SPENDING_TALLIES = resource_table("spending_tallies")
"""It has at most one row, which can always be made again."""
ENERGY_DAYS = resource_table("energy_days")
"""A day of one line's readings. Its key begins with the allocation's id."""
USAGE_DAYS = resource_table("usage_days")
"""A day of one account, from allocations that have been deleted. Its key begins with the day."""
POWER_LIMITS = resource_table("power_limits")
"""By card that shares power, the most that its limit can be. It has no events, and nor does the next."""
CURTAILMENT_REPORTS = resource_table("curtailment_reports")
UPGRADE_STEPS = resource_table("upgrade_steps")
"""Names what a migration or a new store leaves for the service, since it needs another store. It has no events."""

TOKEN_TENANTS_STEP = "token_tenants"
HOLD_TOKENS_STEP = "hold_tokens"
"""The store was made in place of a lost one, so the tenants' tokens have outlived their limits."""


def shard_key(allocation_id: str, rank: int) -> str:
    return f"{allocation_id}/{rank}"


def job_key(submission_id: str, index: int) -> str:
    return f"{submission_id}/{index:010d}"


def mark_key(mark: OfflineMark) -> str:
    return f"node/{mark.node}" if mark.node else f"device/{mark.device_uuid}"


class Store:
    """The scheduler's journal, and the collections that are written through it. Only `writer/` is handed it."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.allocations = Collection(
            Allocation,
            ALLOCATIONS,
            lambda allocation: allocation.id,
            columns_of=_allocation_columns,
            is_live=lambda allocation: allocation.state != ALLOCATION_STATE_RELEASED,
            live_rows=ALLOCATIONS.c.live,
        )
        self.shards = Collection(ShardProgress, SHARDS, lambda each: shard_key(each.allocation_id, each.rank))
        self.marks = Collection(OfflineMark, OFFLINE_MARKS, mark_key)
        self.alarms = Collection(PowerAlarm, POWER_ALARMS, lambda alarm: alarm.domain)
        self.pools = Collection(Pool, POOLS, lambda pool: pool.name)
        self.members = Collection(PoolMembers, POOL_MEMBERS, lambda each: f"{each.pool}/{each.node}")
        self.layouts = Collection(MigLayout, MIG_LAYOUTS, lambda layout: layout.device_uuid)
        self.tenants = Collection(Tenant, TENANTS, lambda tenant: tenant.name)
        self.removed_tenants = Collection(Tenant, REMOVED_TENANTS, lambda tenant: tenant.name)
        self.owner_loads = Collection(OwnerLoad, OWNER_LOADS, lambda load: load.pool)
        self.reservations = Collection(Reservation, RESERVATIONS, key_of)
        self.prices = Collection(Price, PRICES, price_list.key_of)
        self.billing = Collection(BillingTerms, BILLING, lambda _: BILLING_KEY)
        self.downtimes = Collection(
            Downtime,
            DOWNTIMES,
            lambda downtime: f"{downtime.owner}/{downtime.revision:012d}",
            columns_of=lambda downtime: (not downtime.HasField("end_time"),),
            is_live=lambda downtime: not downtime.HasField("end_time"),
            live_rows=DOWNTIMES.c.live,
        )
        self.submissions = Collection(
            Submission,
            SUBMISSIONS,
            lambda submission: submission.id,
            columns_of=lambda each: (
                each.job.tenant,
                each.job.id,
                each.job.user,
                _is_live(each),
                _end_ns(each),
                *submission_facts(each),
            ),
            is_live=_is_live,
            live_rows=SUBMISSIONS.c.live,
        )
        self.jobs = Collection(
            JobRecord,
            JOBS,
            lambda job: job_key(job.submission_id, job.index),
            columns_of=lambda job: (
                job.tenant,
                job.user,
                job.state,
                _is_live(job),
                job.submit_time.ToNanoseconds(),
                _end_ns(job),
            ),
            is_live=_is_live,
            live_rows=JOBS.c.live,
        )
        self.journal = surroundings.open_journal("scheduler", MIGRATIONS, list(vars(self).values()))
        self.upgrade_steps: set[str] = self.journal.database.load(
            lambda connection: set(connection.scalars(select(UPGRADE_STEPS.c.key)))
        )


def _is_live(record: Submission | JobRecord) -> bool:
    return not record.HasField("end_time")


def _end_ns(record: Submission | JobRecord) -> int | None:
    return None if _is_live(record) else record.end_time.ToNanoseconds()


def _allocation_columns(allocation: Allocation) -> tuple[object, ...]:
    job, state = allocation.job, allocation.state
    start_ns = allocation.grant_time.ToNanoseconds() if allocation.shards else None
    stop_ns = allocation.stop_time.ToNanoseconds() if allocation.HasField("stop_time") else None
    if allocation.HasField("metered_from_time"):
        start_ns = allocation.metered_from_time.ToNanoseconds()
    if allocation.HasField("metered_until_time"):
        stop_ns = allocation.metered_until_time.ToNanoseconds()
    live = state != ALLOCATION_STATE_RELEASED
    return (
        job.tenant,
        job.id,
        job.user,
        state,
        live,
        allocation.revision,
        start_ns,
        stop_ns,
        *allocation_facts(allocation),
    )
