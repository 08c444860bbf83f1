"""Puts the ledger together."""

import logging

from rackwise.addresses import LEDGER_HEALTH
from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.startup import StartupError
from rackwise.sealing import SealError
from rackwise.v1 import ledger_pb2
from rackwise_attestation.ledger.api import LedgerServicer, ShutLedger
from rackwise_attestation.ledger.book import Book
from rackwise_attestation.ledger.intake import Intake
from rackwise_attestation.ledger.keys import Keys
from rackwise_attestation.ledger.metrics import ledger_gauges, shut_ledger_gauges
from rackwise_attestation.ledger.settings import LedgerSettings
from rackwise_attestation.ledger.store import MIGRATIONS, Store

log = logging.getLogger(__name__)

_DESCRIPTOR = ledger_pb2.DESCRIPTOR.services_by_name["LedgerService"]


def build(settings: LedgerSettings, surroundings: Surroundings) -> Service:
    """It follows the other three services, and every journal that this process has opened before it."""
    try:
        store = Store(surroundings.open_database("ledger", MIGRATIONS))
    except StartupError as error:
        return _shut(error)
    try:
        keys = Keys(settings.ledger_keys_folder, may_create=not (store.had_entries or store.marks_at_start))
        book = Book(store, keys, surroundings.clock)
    except SealError as error:
        store.close()
        return _shut(error)

    async def close() -> None:
        async with book.writing:
            store.close()

    sources = dict.fromkeys(surroundings.journals, "attestation")
    sources |= {service: service for service in ("inventory", "facility", "scheduler")}
    intake = Intake(book, surroundings.peers, sources)
    return Service(
        [(_DESCRIPTOR, LedgerServicer(book, intake))],
        background=[intake.follow_all],
        on_stop=[close],
        gauges=[lambda: ledger_gauges(book, sources)],
        checks={LEDGER_HEALTH: lambda: True},
    )


def _shut(cause: Exception) -> Service:
    """To stop the process instead would stop the credentials and the verdicts, and so the fleet."""
    problem = f"the ledger cannot be opened, and takes no entries until it and its keys are restored: {cause}"
    log.error(problem)
    return Service(
        [(_DESCRIPTOR, ShutLedger(problem))],
        gauges=[shut_ledger_gauges],
        checks={LEDGER_HEALTH: lambda: False},
        is_whole=False,
    )
