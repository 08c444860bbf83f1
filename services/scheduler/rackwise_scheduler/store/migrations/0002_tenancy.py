"""Tenants, owners' loads, reservations and metering."""

import sqlalchemy as sa
from alembic import op

from rackwise.runtime.store.migrating import create_resource_table
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, Allocation

revision = "0002"
down_revision = "0001"

_ROWS_AT_ONCE = 1000


def upgrade() -> None:
    for column in ("start_ns", "stop_ns"):
        op.add_column("allocations", sa.Column(column, sa.BigInteger))
    has_stopped = sa.text("stop_ns IS NOT NULL")
    op.create_index(
        "allocations_by_stop", "allocations", ["stop_ns"], sqlite_where=has_stopped, postgresql_where=has_stopped
    )
    for table in ("tenants", "owner_loads", "reservations", "recent_use", "energy_days", "usage_days"):
        create_resource_table(table)
    _fill_times(op.get_bind())


def _fill_times(connection: sa.Connection) -> None:
    """An allocation that ended without a stop_time stopped with its first event that says so."""
    rows = sa.table("allocations", *map(sa.column, ("key", "body", "start_ns", "stop_ns")))
    events = sa.table("events", *map(sa.column, ("collection", "key", "action", "time_ns")))
    ending = (events.c.collection == "allocations") & events.c.action.in_(
        ("allocation.releasing", "allocation.released")
    )
    after = ""
    while page := connection.execute(
        sa.select(rows.c.key, rows.c.body).where(rows.c.key > after).order_by(rows.c.key).limit(_ROWS_AT_ONCE)
    ).all():
        for key, body in page:
            allocation, stop_ns = Allocation.FromString(body), None
            if allocation.state >= ALLOCATION_STATE_RELEASING:
                stop_ns = connection.scalar(sa.select(sa.func.min(events.c.time_ns)).where(ending, events.c.key == key))
                allocation.stop_time.FromNanoseconds(stop_ns)
            start_ns, body = allocation.grant_time.ToNanoseconds(), allocation.SerializeToString()
            connection.execute(
                rows.update().where(rows.c.key == key).values(body=body, start_ns=start_ns, stop_ns=stop_ns)
            )
        after = page[-1].key
