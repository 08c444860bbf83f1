"""The limits of the cards that share power, and the reports of curtailments."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("power_limits", "curtailment_reports"):
        create_resource_table(table)
