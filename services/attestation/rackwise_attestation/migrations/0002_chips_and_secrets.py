"""The chips that are known, and jobs' sealed secrets."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("chips", "job_secrets"):
        create_resource_table(table)
