"""The scheduler's tables."""

from pathlib import Path

from sqlalchemy import BigInteger, Index
from sqlmodel import Field

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow, table_of
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, Allocation
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.mig_pb2 import MigLayout
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.power_pb2 import PowerAlarm

MIGRATIONS = Path(__file__).with_name("migrations")


class AllocationRow(ResourceRow, table=True):
    __tablename__ = "allocations"
    __table_args__ = (
        Index("allocations_by_job", "tenant", "job_id", "key"),
        Index("allocations_by_life", "live", "key"),
        Index("allocations_by_revision", "revision"),
    )

    tenant: str
    job_id: str
    user: str
    state: int
    live: bool
    revision: int = Field(sa_type=BigInteger)


class OfflineMarkRow(ResourceRow, table=True):
    __tablename__ = "offline_marks"


class PowerAlarmRow(ResourceRow, table=True):
    __tablename__ = "power_alarms"


class PoolRow(ResourceRow, table=True):
    __tablename__ = "pools"


class MigLayoutRow(ResourceRow, table=True):
    __tablename__ = "mig_layouts"


def allocation_collection() -> Collection[Allocation]:
    def is_live(allocation: Allocation) -> bool:
        return allocation.state != ALLOCATION_STATE_RELEASED

    def columns_of(allocation: Allocation) -> tuple[object, ...]:
        job = allocation.job
        return job.tenant, job.id, job.user, allocation.state, is_live(allocation), allocation.revision

    return Collection(
        Allocation,
        AllocationRow,
        lambda allocation: allocation.id,
        columns_of=columns_of,
        is_live=is_live,
        live_rows=table_of(AllocationRow).c.live,
    )


def mark_key(mark: OfflineMark) -> str:
    return f"node/{mark.node}" if mark.node else f"device/{mark.device_uuid}"


def mark_collection() -> Collection[OfflineMark]:
    return Collection(OfflineMark, OfflineMarkRow, mark_key)


def alarm_collection() -> Collection[PowerAlarm]:
    return Collection(PowerAlarm, PowerAlarmRow, lambda alarm: alarm.domain)


def pool_collection() -> Collection[Pool]:
    return Collection(Pool, PoolRow, lambda pool: pool.name)


def layout_collection() -> Collection[MigLayout]:
    return Collection(MigLayout, MigLayoutRow, lambda layout: layout.device_uuid)
