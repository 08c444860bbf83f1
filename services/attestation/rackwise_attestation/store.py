"""Attestation's tables: the verdict on each device, the chips that are known, and jobs' sealed secrets."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import resource_table
from rackwise.v1.attestation_pb2 import Chip, DeviceVerdict

MIGRATIONS = Path(__file__).with_name("migrations")
VERDICTS = resource_table("verdicts")
CHIPS = resource_table("chips")
JOB_SECRETS = resource_table("job_secrets")
ESCROW = resource_table("escrow")


def verdict_collection() -> Collection[DeviceVerdict]:
    return Collection(DeviceVerdict, VERDICTS, lambda verdict: verdict.device_uuid, packed=True)


def chip_collection() -> Collection[Chip]:
    return Collection(Chip, CHIPS, lambda chip: chip.id)
