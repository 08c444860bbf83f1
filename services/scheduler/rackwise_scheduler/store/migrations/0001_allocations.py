"""Allocations, offline marks, power alarms, pools and fixed MIG layouts."""

import sqlalchemy as sa
from alembic import op

from rackwise.runtime.store.migrating import create_resource_table

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_resource_table(
        "allocations",
        sa.Column("tenant", sa.String, nullable=False),
        sa.Column("job_id", sa.String, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_index("allocations_by_job", "allocations", ["tenant", "job_id", "key"])
    op.create_index("allocations_by_life", "allocations", ["live", "key"])
    op.create_index("allocations_by_revision", "allocations", ["revision"])
    for table in ("offline_marks", "power_alarms", "pools", "mig_layouts"):
        create_resource_table(table)
