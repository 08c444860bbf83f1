"""Removed tenants, and a record for each tenant that is in use, since a name that has none can now be refused."""

import sqlalchemy as sa
from alembic import op

from rackwise.runtime.store.migrating import create_resource_table
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.reservation_pb2 import Reservation
from rackwise.v1.tenant_pb2 import Tenant
from rackwise.v1.usage_pb2 import RecentUse, UsageDay

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("removed_tenants", "upgrade_steps", "pool_members"):
        create_resource_table(name)
    connection, tenants = op.get_bind(), _table("tenants")
    for name in sorted(_in_use(connection) - set(connection.scalars(sa.select(tenants.c.key))) - {"", "default"}):
        body = Tenant(name=name, weight=1, implicit=True).SerializeToString()
        connection.execute(tenants.insert().values(key=name, body=body))
    if connection.scalar(sa.text("SELECT epoch FROM leader")):
        connection.execute(_table("upgrade_steps").insert().values(key="token_tenants", body=b""))


def _table(name: str) -> sa.TableClause:
    return sa.table(name, sa.column("key"), sa.column("body", sa.LargeBinary))


def _in_use(connection: sa.Connection) -> set[str]:
    def bodies(table: str) -> sa.ScalarResult[bytes]:
        return connection.scalars(sa.select(_table(table).c.body))

    return {
        *connection.scalars(sa.text("SELECT DISTINCT tenant FROM allocations")),
        *(Pool.FromString(body).tenant for body in bodies("pools")),
        *(Reservation.FromString(body).tenant for body in bodies("reservations")),
        *(RecentUse.FromString(body).tenant for body in bodies("recent_use")),
        *(UsageDay.FromString(body).account.tenant for body in bodies("usage_days")),
    }
