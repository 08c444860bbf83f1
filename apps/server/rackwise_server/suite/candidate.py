"""What a process does with --database until it leads: it checks that it could, and says that it is a standby."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.identity.joining import served_hosts
from rackwise.runtime.identity.own_certificate import OwnCertificate
from rackwise.runtime.server.host import Background
from rackwise.runtime.server.listening import listen_pair
from rackwise.runtime.server.standby import Standby
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.database import DeposedError
from rackwise.runtime.store.election import Election
from rackwise.runtime.store.migrating import VERSION_TABLES, NewerDataError, check_versions
from rackwise.runtime.store.postgres_server import PostgresServer, peek, schema_of
from rackwise.runtime.store.state_folder import mark_as_on_postgres
from rackwise.runtime.timing.clock import Clock
from rackwise_attestation.credentials.authority import has_authority
from rackwise_attestation.credentials.service import standby_certificate
from rackwise_attestation.ledger.book import open_head
from rackwise_attestation.ledger.keys import fingerprint, read_ring
from rackwise_server.suite.lost_stores import peek_at_database, sealed_head
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS, stores_of

log = logging.getLogger("rackwise")

_LOOK_AGAIN_SECONDS = 0.25
_KEYS_FIT_SECONDS, _KEYS_LACK_SECONDS = 60.0, 2.0


class Candidate:
    """A process's part in the election for its services: it stands by, wins, and holds the lead."""

    def __init__(self, settings: SuiteSettings, services: Sequence[str], clock: Clock) -> None:
        self._server = PostgresServer(settings)
        self.election = Election(self._server, services, settings.leader_timeout_seconds)
        self._settings = settings
        self._services = services
        self._clock = clock
        self._holding: asyncio.Task[None] | None = None
        self._could_open_ledger = True
        if "attestation" in services:
            self.election.note = lambda: fingerprint(read_ring(settings.ledger_keys_folder))

    async def check_database(self) -> None:
        """At the process's start, and not at the moment when this standby is needed."""
        await self.election.reach_server()
        for store in stores_of(self._services):
            await asyncio.to_thread(self._refuse_newer_data, store)
        mark_as_on_postgres(self._settings.state)

    async def win(self, listen: str, own: OwnCertificate | None, meanwhile: Sequence[Background]) -> str:
        """Returns the address to serve on. `own` is for a service that has joined; attestation signs for itself."""
        settings, attests = self._settings, "attestation" in self._services
        is_first = attests and not settings.insecure and await self._wait_for_authority()
        if is_first or await self.election.try_to_win():
            return listen
        if attests:
            self._warn_of_missing_keys()
            meanwhile = [*meanwhile, self._keep_trying_ledger_keys]
        if attests and not settings.insecure:
            own = standby_certificate(settings, self._clock, served_hosts(listen, settings.tls_names))
        return await self._stand_by(listen, own, meanwhile)

    def hold(self, on_deposed: Callable[[BaseException], None]) -> None:
        async def hold() -> None:
            on_deposed(await self.election.hold())

        self._holding = asyncio.create_task(hold())

    def deposed_by(self, error: BaseException) -> DeposedError | None:
        """Whether the error ends only this term, and not the process. If so, nothing more is written in it."""
        if self._holding is None:
            return None
        deposed = error if isinstance(error, DeposedError) else self.election.why_deposed()
        if deposed is None and isinstance(error, UnavailableError):
            # At the start, a commit can fail in an outage that has yet to cost the lock.
            deposed = DeposedError(f"it could not start ({error})")
        if deposed:
            self.election.give_up(deposed)
        return deposed

    def close(self) -> None:
        if self._holding:
            self._holding.cancel()
        self.election.close()

    async def _stand_by(self, listen: str, own: OwnCertificate | None, meanwhile: Sequence[Background]) -> str:
        name = "rackwise" if len(self._services) > 1 else f"rackwise {self._services[0]}"
        async with AsyncExitStack() as stack:
            stack.push_async_callback((standby := Standby(name, lambda: self._could_open_ledger)).stop)
            if own:
                for_tokens, for_certificates = listen_pair(listen, self._settings.peer_listen)
                address = standby.listen(for_tokens, own.server_tls(mutual=False))
                standby.listen(for_certificates, own.server_tls(mutual=True))
            else:
                address = standby.listen(listen)
            await standby.start()
            print(f"{name} is standing by on {address}", flush=True)
            tasks = [asyncio.create_task(each()) for each in (self.election.win, *meanwhile)]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
        return address

    async def _wait_for_authority(self) -> bool:
        """Only the first leader of a new database may make an authority. Says whether this process has become that."""
        told = False
        while not has_authority(self._settings):
            found = await asyncio.to_thread(peek, self._server, "credentials", "credentials", "true")
            if found == [] and await self.election.try_to_win():
                return True
            if found and not told:
                log.warning(
                    "waiting for this fleet's keys to be in %s, since attestation cannot lead or stand by without "
                    "them: share the leader's state folder, or run `rackwise state restore --keys-only` here",
                    self._settings.state,
                )
                told = True
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        return False

    def _warn_of_missing_keys(self) -> None:
        if not (path := self._settings.shared_key_path).exists():
            log.warning("%s is missing. If this standby takes over without it, it makes a key that no node has.", path)

    async def _keep_trying_ledger_keys(self) -> NoReturn:
        """A standby that was down during a rotation lacks the key in use."""
        folder, peek_at = self._settings.ledger_keys_folder, partial(peek_at_database, self._settings)
        while True:
            with suppress(UnavailableError):
                head = await asyncio.to_thread(sealed_head, peek_at)
                could_open = not head or open_head(head, read_ring(folder)) is not None
                if self._could_open_ledger and not could_open:
                    log.warning(
                        "the keys in %s do not open the ledger, so this standby would not be ready if it took over: "
                        "copy the leader's, with `rackwise state restore --keys-only --force`",
                        folder,
                    )
                self._could_open_ledger = could_open
            await asyncio.sleep(_KEYS_FIT_SECONDS if self._could_open_ledger else _KEYS_LACK_SECONDS)

    def _refuse_newer_data(self, store: str) -> None:
        found = {table: peek(self._server, store, table, "version_num") for table in VERSION_TABLES}
        try:
            check_versions({table: rows[0][0] for table, rows in found.items() if rows}, MIGRATIONS[store])
        except NewerDataError as error:
            raise StartupError(f"the schema {schema_of(store)} of {self._server.label} {error}") from None
