"""The ledger's gauges: whether it is open, and how far it has followed each store."""

from collections.abc import AsyncIterator, Iterable

from rackwise.runtime.telemetry.metrics.gauges import Gauge, Sample
from rackwise_attestation.ledger.book import Book

OPEN = Gauge("rackwise.ledger.open", "0 if the ledger or its keys are damaged, so that it takes no entries.")
REVISION = Gauge("rackwise.ledger.revision", "The newest of a store's events that the ledger has.")


async def ledger_gauges(book: Book, stores: Iterable[str]) -> AsyncIterator[Sample]:
    yield OPEN, 1, {}
    for store in stores:
        yield REVISION, book.cursor(store).revision, {"store": store}


async def shut_ledger_gauges() -> AsyncIterator[Sample]:
    yield OPEN, 0, {}
