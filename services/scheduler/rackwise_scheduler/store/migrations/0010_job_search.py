"""The columns by which allocations and submissions are searched, sorted and counted."""

from collections.abc import Callable

import sqlalchemy as sa
from alembic import op

from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.submission_pb2 import Submission
from rackwise_scheduler.spec.job_status import SearchFacts, allocation_facts, submission_facts

revision = "0010"
down_revision = "0009"

_PAGE = 1000
_SEARCHED = ["submit_ns", "key", "status", "tenant", "user", "pool", "gpus"]


def upgrade() -> None:
    _add_columns("allocations", lambda body: allocation_facts(Allocation.FromString(body)))
    _add_columns("submissions", lambda body: submission_facts(Submission.FromString(body)))
    listed, columns = sa.text("status > 0"), [*_SEARCHED, "job_id", "stop_ns"]
    op.create_index("allocations_searched", "allocations", columns, sqlite_where=listed, postgresql_where=listed)
    op.create_index("submissions_searched", "submissions", [*_SEARCHED, "name", "end_ns"])
    op.create_index("jobs_by_state", "jobs", ["state", "key"])


def _add_columns(name: str, facts_of: Callable[[bytes], SearchFacts]) -> None:
    columns: list[sa.Column[int] | sa.Column[str]] = [
        sa.Column("status", sa.Integer, nullable=False, server_default="0"),
        sa.Column("submit_ns", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("pool", sa.String, nullable=False, server_default=""),
        sa.Column("gpus", sa.BigInteger, nullable=False, server_default="0"),
    ]
    for column in columns:
        op.add_column(name, column)
    connection, last = op.get_bind(), ""
    added = (sa.column(each.name, each.type) for each in columns)
    table = sa.table(name, sa.column("key"), sa.column("body", sa.LargeBinary), *added)
    page, update = sa.select(table.c.key, table.c.body).order_by(table.c.key).limit(_PAGE), table.update()
    while rows := connection.execute(page.where(table.c.key > last)).all():
        values = [{"row": key, **facts_of(body)._asdict()} for key, body in rows]
        connection.execute(update.where(table.c.key == sa.bindparam("row")), values)
        last = rows[-1].key
