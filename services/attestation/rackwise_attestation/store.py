"""Attestation's table: the newest verdict on each device."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow
from rackwise.v1.attestation_pb2 import DeviceVerdict

MIGRATIONS = Path(__file__).with_name("migrations")


class VerdictRow(ResourceRow, table=True):
    __tablename__ = "verdicts"


def verdict_collection() -> Collection[DeviceVerdict]:
    return Collection(DeviceVerdict, VerdictRow, lambda verdict: verdict.device_uuid)
