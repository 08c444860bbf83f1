"""Which stores a backup lacks, though the place that it was taken from had them."""

from functools import partial
from pathlib import Path

from rackwise.private_files import replace_file
from rackwise.runtime.store.state_folder import known_stores
from rackwise_attestation.ledger.keys import read_ring
from rackwise_server.backups.archive import Archive
from rackwise_server.backups.in_sqlite import stores_in
from rackwise_server.suite.lost_stores import peek_at_folder, shown_by_stores
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS, service_of


def lost_from_fleet(settings: SuiteSettings, copies: Path) -> list[str]:
    """A store that the ledger knows may be in another state folder, unless its service has run in this one."""
    shown = shown_by_stores(partial(peek_at_folder, copies), read_ring(settings.ledger_keys_folder))
    here = {store for store in shown if settings.database or (settings.state / f"{service_of(store)}.lock").exists()}
    return sorted((here | known_stores(settings.state)).intersection(MIGRATIONS).difference(stores_in(copies)))


def lost_from_backup(settings: SuiteSettings, archive: Archive, copies: Path) -> list[str]:
    stores = archive.manifest.stores
    if archive.manifest.elsewhere is not None:
        return sorted(MIGRATIONS.keys() - {*stores, *archive.manifest.elsewhere})
    # Its manifest does not say. A backup of one service is taken to be of that service's own folder.
    if "sealing.keys" in archive.keys:
        replace_file(copies / "sealing.keys", archive.keys["sealing.keys"])
    ring = read_ring(copies) or read_ring(settings.ledger_keys_folder)
    services = set(map(service_of, stores))
    shown = shown_by_stores(partial(peek_at_folder, copies), ring).difference(stores)
    return sorted(store for store in shown if len(services) > 1 or service_of(store) in services)
