"""This process's certificate, which it renews at half its life, with a new key each time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import grpc
from cryptography import x509

from rackwise.errors import RackwiseError
from rackwise.private_files import replace_file
from rackwise.runtime.identity import certificates
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.credential_pb2 import RenewCertificateRequest
from rackwise.v1.credential_pb2_grpc import CredentialServiceStub

log = logging.getLogger(__name__)

_CHECK_SECONDS = 2.0


class OwnCertificate:
    def __init__(
        self, key: certificates.Key, chain_pem: bytes, hosts: Sequence[str], path: Path | None = None, note: str = ""
    ) -> None:
        """A service serves under `hosts`. Each renewal is kept at `path`, under the line `note`."""
        self._hosts = hosts
        self._path = path
        self._note = note
        self.issue_here: Callable[[str, str], Awaitable[bytes]] | None = None
        """Where this process holds the authority: gives the chain for a credential's id and a certificate request."""
        self.join_again: Callable[[], Awaitable[OwnCertificate]] | None = None
        """For a certificate that has expired, and so cannot ask for its own renewal."""
        self._use(key, chain_pem)
        self._due_ns = certificates.half_life_ns(self.certificate)

    def channel_tls(self) -> grpc.ChannelCredentials:
        return self._channel_tls

    def server_tls(self, *, mutual: bool) -> grpc.ServerCredentials:
        served = self._pair

        def configuration() -> grpc.ServerCertificateConfiguration:
            return grpc.ssl_server_certificate_configuration([self._pair], self.ca_pem if mutual else None)

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            if served is self._pair:
                return None
            served = self._pair
            return configuration()

        return grpc.dynamic_ssl_server_credentials(configuration(), renewed, mutual)  # type: ignore[arg-type]

    def save(self, key: certificates.Key, chain_pem: bytes) -> None:
        if self._path:
            replace_file(self._path, f"{self._note}\n".encode() + certificates.key_pem(key) + chain_pem)

    async def keep_renewed(self, peers: Peers, clock: Clock) -> NoReturn:
        stub, outage = CredentialServiceStub(peers.channel("attestation")), OutageLog("renew the certificate")
        while True:
            try:
                await self.renew_if_due(stub, clock)
            except (grpc.aio.AioRpcError, OSError, RackwiseError, StartupError) as error:
                is_refused = isinstance(error, grpc.aio.AioRpcError) and error.code() is grpc.StatusCode.UNAUTHENTICATED
                if is_refused and clock.now_ns() < certificates.expire_ns(self.certificate):
                    self.join_again = None  # It was revoked, and must not come back by expiring.
                outage.failed(error)
            else:
                outage.worked()
            await asyncio.sleep(_CHECK_SECONDS)

    async def renew_if_due(self, stub: Any, clock: Clock) -> None:
        names = certificates.names_in(self.certificate)
        has_new_hosts = any(name and name not in names for name in map(certificates.host_name, self._hosts))
        # TLS goes by the host's clock even while that is in doubt, and an authority at hand can satisfy both.
        times_ns = {clock.now_ns(), clock.wall_ns() if self.issue_here else clock.now_ns()}
        if (
            all(certificates.start_ns(self.certificate) <= each < self._due_ns for each in times_ns)
            and not has_new_hosts
        ):
            return
        key = certificates.new_key()
        request = RenewCertificateRequest(certificate_request_pem=certificates.request_pem(key, self._hosts))
        if self.issue_here:
            credential_id = certificates.credential_id_in(self.certificate, self.issuer)
            chain_pem = await self.issue_here(credential_id, request.certificate_request_pem)
        elif self.join_again and clock.now_ns() >= certificates.expire_ns(self.certificate):
            joined = await self.join_again()
            key, chain_pem, self._note = joined._key, joined._pair[1], joined._note
        else:
            chain_pem = (await stub.RenewCertificate(request, timeout=CALL_TIMEOUT_SECONDS)).chain_pem.encode()
        await asyncio.to_thread(self.save, key, chain_pem)
        self._use(key, chain_pem)
        # A renewed certificate starts with its forerunner, so its own dates would have it renewed too soon.
        self._due_ns = (max(times_ns) + certificates.expire_ns(self.certificate)) // 2
        log.info("renewed the certificate", extra={"until": self.certificate.not_valid_after_utc})

    def _use(self, key: certificates.Key, chain_pem: bytes) -> None:
        self.certificate, self.issuer, *above = x509.load_pem_x509_certificates(chain_pem)
        self.ca_pem = certificates.chain_pem([self.issuer, *above])
        self._key, self._pair = key, (certificates.key_pem(key), chain_pem)
        self._channel_tls = grpc.ssl_channel_credentials(self.ca_pem, *self._pair)
