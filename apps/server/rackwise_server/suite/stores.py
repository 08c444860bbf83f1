"""The six stores, and the service that keeps each."""

from collections.abc import Collection
from pathlib import Path

import rackwise_attestation.credentials.store
import rackwise_attestation.ledger.store
import rackwise_attestation.store
import rackwise_facility.store
import rackwise_inventory.store
import rackwise_scheduler.store.tables

# Each comes before those whose revisions it refers to, so that a backup taken in this order refers to nothing missing.
MIGRATIONS: dict[str, Path] = {
    "ledger": rackwise_attestation.ledger.store.MIGRATIONS,
    "scheduler": rackwise_scheduler.store.tables.MIGRATIONS,
    "attestation": rackwise_attestation.store.MIGRATIONS,
    "facility": rackwise_facility.store.MIGRATIONS,
    "inventory": rackwise_inventory.store.MIGRATIONS,
    "credentials": rackwise_attestation.credentials.store.MIGRATIONS,
}
_KEPT_BY = {"ledger": "attestation", "credentials": "attestation"}


def service_of(store: str) -> str:
    return _KEPT_BY.get(store, store)


def stores_of(services: Collection[str]) -> list[str]:
    return [store for store in MIGRATIONS if service_of(store) in services]
