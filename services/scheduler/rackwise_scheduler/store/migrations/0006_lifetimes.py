"""A job's lifetime is a field. It was an annotation."""

import sqlalchemy as sa
from alembic import op

from rackwise.v1.allocation_pb2 import Allocation
from rackwise_scheduler.spec.lifetimes import ANNOTATION, fill_lifetime

revision = "0006"
down_revision = "0005"

_PAGE = 1000


def upgrade() -> None:
    connection, last = op.get_bind(), ""
    table = sa.table("allocations", sa.column("key"), sa.column("body", sa.LargeBinary))
    while rows := connection.execute(
        sa.select(table).where(table.c.key > last).order_by(table.c.key).limit(_PAGE)
    ).all():
        for last, body in rows:
            if ANNOTATION.encode() in body:
                fill_lifetime((allocation := Allocation.FromString(body)).job)
                connection.execute(
                    table.update().where(table.c.key == last).values(body=allocation.SerializeToString())
                )
