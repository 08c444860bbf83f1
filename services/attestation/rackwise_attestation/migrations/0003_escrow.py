"""The salt of the key to which submitted jobs' secrets are sealed while they wait."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    create_resource_table("escrow")
