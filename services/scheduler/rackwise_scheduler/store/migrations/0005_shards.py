"""The shards that have changed since their allocations were stored. Earlier allocations are whole as they are."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    create_resource_table("shards")
