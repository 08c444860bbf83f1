"""Facility's tables."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import resource_table
from rackwise.runtime.watch.facility_facts import fact_key
from rackwise.v1.facility_pb2 import FacilityFact

MIGRATIONS = Path(__file__).with_name("migrations")
FACILITY_FACTS = resource_table("facility_facts")
METERS = resource_table("meters")
"""Each meter's last reading. It is written in bulk, and has no events."""


def fact_collection() -> Collection[FacilityFact]:
    return Collection(FacilityFact, FACILITY_FACTS, fact_key)
