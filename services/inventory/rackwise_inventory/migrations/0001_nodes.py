"""The nodes."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_resource_table("nodes")
