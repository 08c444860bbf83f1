"""Facility's tables."""

from pathlib import Path

from rackwise.runtime.facility_facts import fact_key
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow
from rackwise.v1.facility_pb2 import FacilityFact

MIGRATIONS = Path(__file__).with_name("migrations")


class FactRow(ResourceRow, table=True):
    __tablename__ = "facility_facts"


class MeterRow(ResourceRow, table=True):
    """Each meter's last reading. It is written in bulk, and has no events."""

    __tablename__ = "meters"


def fact_collection() -> Collection[FacilityFact]:
    return Collection(FacilityFact, FactRow, fact_key)
