"""Prices, the currency with the closed months, and the tally of this month's spending."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for table in ("prices", "billing", "spending_tallies"):
        create_resource_table(table)
