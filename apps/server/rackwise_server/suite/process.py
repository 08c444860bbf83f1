"""The services of one process: their locks, their certificates, their servers, and their stop in reverse order."""

import asyncio
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Self, TypeVar

from rackwise import AsyncClient
from rackwise._sdk.credentials import ADMIN_TOKEN_FILE, CA_FILE, NODE_TOKEN_FILE, read_token_file, state_folders
from rackwise.addresses import STORE_HEALTH, node_socket
from rackwise.facts.tokens import new_token
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.runtime.identity.authenticators import Authenticator, CallerServicer, EveryoneIs, KnownCredentials
from rackwise.runtime.identity.credential_copy import CredentialCopy
from rackwise.runtime.identity.joining import Member, own_certificate, served_hosts
from rackwise.runtime.identity.own_certificate import OwnCertificate
from rackwise.runtime.identity.socket_callers import SocketCallers
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.gauges import certificate_gauges, leadership, store_gauges
from rackwise.runtime.server.host import Host, Service
from rackwise.runtime.server.journal_api import JournalServicer
from rackwise.runtime.server.listening import check_listen_address, dialled, listen_pair
from rackwise.runtime.server.node_actions import NodeActions
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.store.database import DeposedError
from rackwise.runtime.store.state_folder import check_engine, lock_instance, lock_state, mark_stores
from rackwise.runtime.telemetry.metrics.gauges import reporting
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.steady_clock import SteadyClock
from rackwise.v1 import credential_pb2, journal_pb2
from rackwise_attestation.credentials.service import INSECURE, Credentials
from rackwise_node.machine import Machine
from rackwise_server.suite import lost_stores
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import stores_of

if TYPE_CHECKING:
    from rackwise.runtime.store.election import Election
    from rackwise_server.suite.candidate import Candidate

T = TypeVar("T")

CONTROL_PLANE = "inventory", "facility", "attestation", "scheduler"

# Whoever starts `rackwise up`, in the calls by which it applies the fleet file and waits for its services.
_STARTER = Caller("host:up", frozenset(Permission))


def _always() -> bool:
    return True


def _never() -> bool:
    return False


class Process:
    """The services that one process runs, from their start to their stop.

    With a database it lasts one term: a process that is deposed makes another, and keeps nothing in memory.
    """

    def __init__(self, settings: SuiteSettings, clock: Clock | None = None, *, has_led: bool = False) -> None:
        self._has_led = has_led
        self._candidate: Candidate | None = None
        self._instance = ""
        self.settings = settings
        self.address = ""
        self.socket = (settings.socket or node_socket(settings.state)).resolve()
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Done when a background task dies. The process must then stop, since its memory cannot be trusted."""
        self._clock = clock or SteadyClock()
        self._own_addresses: dict[str, str] = {}
        self._credentials: Credentials | None = None
        self._starter_token = new_token()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._stack.aclose()

    def reserve(self, services: Sequence[str], listen: str | None) -> None:
        """Fails, before any state is opened, if the address or the state folder is taken."""
        if self.settings.state.exists():
            self._lock(services)
            self._check(listen)
        else:
            self._check(listen)
            self._lock(services)

    async def start_control_plane(self, services: Sequence[str], listen: str) -> Host:
        """With a database, it first stands by until it leads."""
        # Only its own, to start sooner and stay smaller. A standby loads them before it is needed.
        modules = [import_module(f"rackwise_{service}.service") for service in services]
        if "attestation" in services:
            modules.append(import_module("rackwise_attestation.ledger.service"))
        surroundings = Surroundings(self.settings.state, self._clock, Peers(self._address_of))
        is_leading, self._instance = _never, self._instance or services[0]
        # Through a lambda, since the election replaces `is_leading`.
        self._stack.enter_context(reporting([partial(leadership, services, lambda: is_leading())]))
        if self.settings.database:
            election, listen = await self._win_election(services, listen), self.address
            surroundings, is_leading = replace(surroundings, open_elsewhere=election.open_database), election.is_leading
        else:
            is_leading = _always
        stores = [store for store in stores_of(services) if store != "credentials" or not self.settings.insecure]
        if "attestation" in services:
            await lost_stores.refuse_lost(self.settings, stores, None)
        if self.settings.insecure:
            host = self._new_host(EveryoneIs(), surroundings.peers, is_leading)
            self.address = own_address = host.listen(listen)
            known = None
            beside = [INSECURE] if "attestation" in services else []
        else:
            own = await self._certify_services(services, listen, surroundings)
            surroundings = replace(surroundings, peers=Peers(self._address_of, own.channel_tls))
            if self._credentials:
                self._credentials.connect(surroundings.peers)
            known = self._credentials.known if self._credentials else KnownCredentials(own.issuer, self._clock)
            known.trust(self._starter_token, _STARTER)
            host = self._new_host(known, surroundings.peers, is_leading)
            for_tokens, for_certificates = listen_pair(listen, self.settings.peer_listen)
            self.address = host.listen(for_tokens, own.server_tls(mutual=False))
            own_address = host.listen(for_certificates, own.server_tls(mutual=True))
            beside = [
                self._renewal(own, surroundings.peers, "service"),
                self._credential_source(known, surroundings.peers),
            ]
        self._own_addresses = dict.fromkeys(services, dialled(own_address))
        surroundings.peers.find_leaders(CONTROL_PLANE)
        if "attestation" not in services:
            await lost_stores.refuse_lost(self.settings, stores, surroundings.peers)
        host.shed_backlog(surroundings.peers.channel(services[0]))
        for module in modules:
            host.add(built := module.build(self.settings, surroundings))
            if known and built.on_nodes_revoked:
                known.on_nodes_revoked = built.on_nodes_revoked
        with suppress(OSError):  # The ledger knows them too, and a full disk must not stop a standby from leading.
            mark_stores(self.settings.state, surroundings.databases)
        credentials = known.credentials if known else {}
        journals = JournalServicer(surroundings.journals, self._clock, self.settings.event_retention_days)
        everywhere = [
            (credential_pb2.DESCRIPTOR.services_by_name["CallerService"], CallerServicer(credentials)),
            (journal_pb2.DESCRIPTOR.services_by_name["JournalService"], journals),
        ]
        gauges = [partial(store_gauges, surroundings.journals)]
        for each in (*beside, Service(everywhere, gauges=gauges, checks={STORE_HEALTH: surroundings.takes_changes})):
            host.add(each)
        await host.start()
        return host

    async def start_node(self, machines: Sequence[Machine]) -> Host:
        import rackwise_node.service

        state, names = self.settings.state, [machine.name for machine in machines]
        if self.settings.insecure:
            peers, beside = Peers(self._address_of), []
            # Whoever can open the socket is an admin, so it is its owner's alone from the start.
            host, umask = self._new_host(EveryoneIs(), peers), 0o177
        else:
            own = await self._certify_nodes(names)
            peers = Peers(self._address_of, own.channel_tls)
            callers = SocketCallers(state / NODE_TOKEN_FILE, names[0], peers, self._clock)
            beside = [self._renewal(own, peers, "node"), Service([], background=[callers.keep_rechecking])]
            host, umask = self._new_host(callers, peers), 0o111
        peers.find_leaders(CONTROL_PLANE)
        umask = os.umask(umask)
        try:
            host.listen(f"unix:{self.socket}")
        finally:
            os.umask(umask)
        actions = NodeActions(state / "node-actions.pb", names[0], peers, self._clock)
        node = rackwise_node.service.build(self.settings, Surroundings(state, self._clock, peers), machines)
        servicers = [(descriptor, actions.recording(descriptor, servicer)) for descriptor, servicer in node.servicers]
        for each in (
            *beside,
            replace(node, servicers=servicers, background=[*node.background, actions.keep_reporting]),
        ):
            host.add(each)
        await host.start()
        return host

    async def keep_open(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Until the process stops. It is closed before the services that started earlier."""
        return await self._stack.enter_async_context(resource)

    def deposed_by(self, error: BaseException) -> DeposedError | None:
        return self._candidate.deposed_by(error) if self._candidate else None

    def client(self) -> AsyncClient:
        """Calls this process's own control plane, with every permission."""
        if self.settings.insecure:
            return AsyncClient(self.address, insecure=True)
        return AsyncClient(
            dialled(self.address), context="", token=self._starter_token, ca_file=self.settings.state / CA_FILE
        )

    def socket_client(self) -> AsyncClient:
        insecure = self.settings.insecure
        token = None if insecure else read_token_file(self.settings.state / NODE_TOKEN_FILE)
        return AsyncClient(context="", socket=str(self.socket), insecure=insecure, token=token, retry_seconds=0)

    def say_how_to_call(self) -> None:
        state = self.settings.state
        if not self.settings.insecure and (state / ADMIN_TOKEN_FILE).exists():
            found = state in state_folders(None)
            after = "" if found else f" after `export RACKWISE_STATE={shlex.quote(str(state.resolve()))}`"
            print(f"The admin's token is in {state / ADMIN_TOKEN_FILE}. Commands on this host find it{after}.")

    def _lock(self, services: Sequence[str]) -> None:
        state, on_postgres = self.settings.state, bool(self.settings.database)
        if on_postgres and services[0] in CONTROL_PLANE and len(services) == 1:
            self._instance = lock_instance(self._stack, state, services[0])
        else:
            self._instance = services[0]
            for service in services:
                self._stack.enter_context(lock_state(state, service))
        if stores := stores_of(services):
            check_engine(state, stores, on_postgres=on_postgres)

    async def _win_election(self, services: Sequence[str], listen: str) -> "Election":
        from rackwise_server.suite.candidate import Candidate  # Late, since psycopg is slow to load, and large.

        candidate = self._candidate = Candidate(self.settings, services, self._clock)
        self._stack.callback(candidate.close)
        if not self._has_led:
            await candidate.check_database()
        async with AsyncExitStack() as stack:
            own, meanwhile = None, []
            if not (self.settings.insecure or "attestation" in services):
                # Before the election, which a process that cannot serve must not win.
                own = await self._join(services[0], served_hosts(listen, self.settings.tls_names))
                stack.push_async_callback((peers := Peers(self._address_of, own.channel_tls)).close)
                copy = self._credential_source(KnownCredentials(own.issuer, self._clock), peers)
                meanwhile = [*self._renewal(own, peers, "service").background, *copy.background]
            self.address = await candidate.win(listen, own, meanwhile)
        candidate.hold(self._fail)
        return candidate.election

    async def _join(self, service: str, hosts: Sequence[str]) -> OwnCertificate:
        member = Member(service=service, hosts=hosts, instance=self._instance)
        return await self._joined(member)

    async def _joined(self, member: Member) -> OwnCertificate:
        join = partial(own_certificate, member, self.settings, self._clock)
        own = await join()
        own.join_again = join
        return own

    def _check(self, listen: str | None) -> None:
        if listen is not None and self.settings.insecure:
            check_listen_address(listen, loopback_only=True)
        elif listen is not None:
            listen_pair(listen, self.settings.peer_listen)

    async def _certify_services(self, services: Sequence[str], listen: str, around: Surroundings) -> OwnCertificate:
        hosts = served_hosts(listen, self.settings.tls_names)
        if "attestation" not in services:
            return await self._join(services[0], hosts)
        self._credentials = Credentials(self.settings, around, services)
        self._stack.push_async_callback(self._credentials.close)
        await self._credentials.ensure_admin()
        return await self._credentials.own_certificate(services=services, hosts=hosts)

    async def _certify_nodes(self, names: Sequence[str]) -> OwnCertificate:
        if self._credentials:
            return await self._credentials.own_certificate(nodes=names)
        return await self._joined(Member(nodes=names))

    def _credential_source(self, known: KnownCredentials, peers: Peers) -> Service:
        if self._credentials:
            return self._credentials.service
        path = self.settings.state / f"{self._instance}.credentials.pb"
        copy = CredentialCopy(known, path, peers, self._clock, self.settings.credentials_stale_seconds)
        return Service([], background=copy.background, ready=[copy.synced])

    def _renewal(self, own: OwnCertificate, peers: Peers, holder: str) -> Service:
        if self._credentials:
            own.issue_here = self._credentials.issuer.renew_own
        gauges = partial(certificate_gauges, own, holder, self._clock)
        return Service([], background=[lambda: own.keep_renewed(peers, self._clock)], gauges=[gauges])

    def _fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def _new_host(self, authenticator: Authenticator, peers: Peers, is_leading: Callable[[], bool] = _always) -> Host:
        host = Host(self.settings, authenticator, self._clock, self._fail, is_leading)
        self._stack.push_async_callback(peers.close)
        self._stack.push_async_callback(host.stop)
        return host

    def _address_of(self, service: str) -> str:
        elsewhere = self.settings.address_of if self.settings.insecure else self.settings.peer_address_of
        return self._own_addresses.get(service) or elsewhere(service)
