"""The times in which a job's or a reservation's hardware was of no use."""

import sqlalchemy as sa

from rackwise.runtime.store.migrating import create_resource_table

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    create_resource_table("downtimes", sa.Column("live", sa.Boolean, nullable=False))
