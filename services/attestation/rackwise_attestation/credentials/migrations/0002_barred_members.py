"""The nodes and services that were revoked, which nothing may invite back by itself."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_resource_table("barred_members")
