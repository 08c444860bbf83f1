"""Facility's facts, and the checkpoint of its meters."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0001"
down_revision = None


def upgrade() -> None:
    for table in ("facility_facts", "meters"):
        create_resource_table(table)
