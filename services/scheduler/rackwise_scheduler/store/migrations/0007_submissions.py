"""Submissions, their jobs and workloads, and the output that is kept of their attempts."""

import sqlalchemy as sa
from alembic import op

from rackwise.runtime.store.migrating import create_resource_table

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    create_resource_table("submissions", *_texts("tenant", "name", "user"), _live(), sa.Column("end_ns", sa.BigInteger))
    op.create_index("submissions_by_name", "submissions", ["tenant", "name", "key"])
    op.create_index("submissions_by_end", "submissions", ["live", "end_ns"])
    state, submit_ns = (
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("submit_ns", sa.BigInteger, nullable=False),
    )
    create_resource_table(
        "jobs", *_texts("tenant", "user"), state, _live(), submit_ns, sa.Column("end_ns", sa.BigInteger)
    )
    op.create_index("jobs_by_life", "jobs", ["live", "key"])
    op.create_index("jobs_by_tenant", "jobs", ["tenant", "key"])
    create_resource_table("workloads")
    sizes = (sa.Column(name, sa.BigInteger, nullable=False) for name in ("size_bytes", "time_ns"))
    create_resource_table("kept_outputs", *_texts("tenant"), *sizes)
    op.create_index("kept_outputs_by_age", "kept_outputs", ["tenant", "time_ns"])


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.String, nullable=False) for name in names]


def _live() -> sa.Column[bool]:
    return sa.Column("live", sa.Boolean, nullable=False)
