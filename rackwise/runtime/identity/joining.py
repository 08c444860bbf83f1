"""How a node or a service comes by its certificate: from its state folder, or else for a join token."""

import asyncio
import hashlib
import ipaddress
import logging
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import psutil
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from rackwise._sdk.credentials import (
    ADMIN_TOKEN_FILE,
    CA_FILE,
    is_readable,
    read_ascii,
    read_authority,
    read_token_file,
)
from rackwise.addresses import is_loopback, split_addresses
from rackwise.errors import DeadlineExceededError, RackwiseError, UnavailableError
from rackwise.facts import tokens
from rackwise.private_files import replace_file
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.own_certificate import OwnCertificate
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, RETRY_SECONDS, TLS_OPTIONS
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import Clock
from rackwise.status import from_rpc_error
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.credential_pb2_grpc import CredentialServiceStub

log = logging.getLogger(__name__)

MAX_HOSTS = 100


@dataclass(frozen=True, slots=True)
class Member:
    """What a process runs: nodes, or one service."""

    nodes: Sequence[str] = ()
    service: str = ""
    hosts: Sequence[str] = ()
    instance: str = ""
    """Names its files, where a leader and its standby share a state folder."""

    def how_to_join(self) -> str:
        what = f"--service {self.service}" if self.service else self.nodes[0]
        return f"make a join token with `rackwise identity join-token {what}`, and pass it as --join-token"


def served_hosts(listen: str, tls_names: Sequence[str]) -> list[str]:
    """The names under which callers may reach a server on this host."""
    for name in tls_names:
        if certificates.host_name(name) is None:
            raise StartupError(f"tls_names has {name!r}, which is neither a host name nor an address")
    host = listen.rpartition(":")[0].strip("[]")
    hosts = [*tls_names, "localhost", "127.0.0.1", "::1"]
    if not is_loopback(listen):
        hosts.append(socket.gethostname())
    if host not in ("0.0.0.0", "::"):
        return list(dict.fromkeys([*hosts, host]))
    for address in (each for interface in psutil.net_if_addrs().values() for each in interface):
        if address.family in (socket.AF_INET, socket.AF_INET6):
            parsed = ipaddress.ip_address(address.address)
            hosts += [] if parsed.is_link_local else [str(parsed)]
    return list(dict.fromkeys(hosts))[:MAX_HOSTS]


async def own_certificate(member: Member, settings: RuntimeSettings, clock: Clock) -> OwnCertificate:
    """Waits for attestation only if there is no usable certificate."""
    path = settings.state / f"{member.instance or member.service or 'node'}.identity.pem"
    join_token, stored = _join_token(settings), _read(path)
    names = _digest(" ".join(sorted(member.nodes)))
    usable = None
    if stored and stored.chain_pem and stored.names == names:
        usable = OwnCertificate(stored.key, stored.chain_pem, member.hosts, path, f"{names} {stored.token}")
        if certificates.expire_ns(usable.certificate) <= clock.now_ns() or _has_new_authority(usable, settings):
            usable = None
    # A token that is left in the settings after its use is no reason to join again.
    if stored and stored.chain_pem and join_token and stored.token == _digest(join_token[0]):
        join_token = None
    if usable and not join_token:
        return usable
    try:
        if stored and not stored.chain_pem:
            key = stored.key
        else:
            key = certificates.new_key()
            if not usable:  # Kept first, so that after a crash the same key asks again.
                replace_file(path, b"\n" + certificates.key_pem(key))
        token, ca_pem = join_token or await _token_from_local_admin(member, settings)
        request = pb.JoinRequest(
            certificate_request_pem=certificates.request_pem(key, member.hosts),
            nodes=member.nodes,
            service=member.service,
        )
        response = await _call("Join", request, token, ca_pem, settings, patient=not usable)
        note = f"{names} {_digest(token)}"
        joined = OwnCertificate(key, response.chain_pem.encode(), member.hosts, path, note)
        joined.save(key, response.chain_pem.encode())
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
    except RackwiseError as error:
        if usable:
            log.warning("cannot join with the new token, so the certificate stays", extra={"cause": error.message})
            return usable
        raise StartupError(f"cannot join: {error.message}. To try again, {member.how_to_join()}.") from None
    log.info("joined", extra={"until": joined.certificate.not_valid_after_utc})
    return joined


@dataclass(frozen=True, slots=True)
class _Stored:
    key: certificates.Key
    chain_pem: bytes
    names: str
    token: str


def _read(path: Path) -> _Stored | None:
    """The file is a line with the digests of the nodes and the join token, then the key, then the chain."""
    try:
        content = path.read_bytes()
        key = load_pem_private_key(content, None)
        chain = x509.load_pem_x509_certificates(content) if b"CERTIFICATE" in content else []
        if not isinstance(key, certificates.Key) or (
            chain and (len(chain) < 2 or chain[0].public_key() != key.public_key())
        ):
            raise ValueError
        names, _, token = content.partition(b"\n")[0].decode().partition(" ")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise StartupError(f"{path} is damaged. Delete it, and join again.") from None
    return _Stored(key, certificates.chain_pem(chain), names, token)


def _has_new_authority(own: OwnCertificate, settings: RuntimeSettings) -> bool:
    """Whether attestation, which shares this state folder, now has another."""
    if not (_is_attestation_here(settings) and is_readable(settings.state / ADMIN_TOKEN_FILE)):
        return False
    try:
        return not certificates.credential_id_in(
            own.certificate, x509.load_pem_x509_certificate((settings.state / CA_FILE).read_bytes())
        )
    except (OSError, ValueError):
        return False


def _digest(text: str) -> str:
    return hashlib.sha256(f"joined {text}".encode()).hexdigest()[:16]


def _join_token(settings: RuntimeSettings) -> tuple[str, str] | None:
    if settings.join_token:
        return tokens.split_authority(settings.join_token.get_secret_value(), "the join token")
    # Once used, the file may be deleted.
    if settings.join_token_file and settings.join_token_file.exists():
        return tokens.split_authority(read_ascii(settings.join_token_file), f"what {settings.join_token_file} holds")
    return None


async def _token_from_local_admin(member: Member, settings: RuntimeSettings) -> tuple[str, str]:
    """A process that shares attestation's state folder has its authority's key within reach anyway."""
    admin_path = settings.state / ADMIN_TOKEN_FILE
    if not is_readable(admin_path):
        if not _is_attestation_here(settings) or settings.join_token_file:
            raise StartupError(f"this process has no valid certificate and no join token: {member.how_to_join()}")
        log.warning(
            "waiting for attestation to start in %s; if it runs elsewhere, %s", settings.state, member.how_to_join()
        )
        while not is_readable(admin_path):
            await asyncio.sleep(RETRY_SECONDS)
    request = pb.CreateJoinTokenRequest(nodes=member.nodes, service=member.service, request_id=secrets.token_hex(12))
    ca_pem = read_authority(settings.state / CA_FILE)
    response = await _call("CreateJoinToken", request, read_token_file(admin_path), ca_pem, settings, patient=True)
    return tokens.split_authority(response.join_token, "the join token")


async def _call(
    method: str, request: object, token: str, ca_pem: str, settings: RuntimeSettings, *, patient: bool
) -> Any:
    addresses, outage = split_addresses(settings.address_of("attestation")), OutageLog("reach attestation to join")
    trust = grpc.ssl_channel_credentials(ca_pem.encode())
    while True:
        for address in addresses:
            async with grpc.aio.secure_channel(address, trust, TLS_OPTIONS) as channel:
                send = getattr(CredentialServiceStub(channel), method)
                try:
                    return await send(request, timeout=CALL_TIMEOUT_SECONDS, metadata=(tokens.bearer(token),))
                except grpc.aio.AioRpcError as raised:
                    error = from_rpc_error(raised, address)
            if not isinstance(error, UnavailableError | DeadlineExceededError):
                raise error
        if not patient:
            raise error
        outage.failed(error)
        await asyncio.sleep(RETRY_SECONDS)


def _is_attestation_here(settings: RuntimeSettings) -> bool:
    return all(map(is_loopback, split_addresses(settings.address_of("attestation"))))
