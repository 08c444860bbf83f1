"""The certificate authority: one of Rackwise's own, made at the first start, or the operator's."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from rackwise._sdk.credentials import CA_FILE, read_ascii, read_authority
from rackwise.addresses import CONTROL_PLANE_NAME
from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.names import check_count
from rackwise.private_files import replace_file
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.joining import MAX_HOSTS
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1.credential_pb2 import ROLE_SERVICE, Credential
from rackwise_attestation.credentials import constraints
from rackwise_attestation.credentials.settings import CredentialSettings

KEY_FILE = "ca.key"
_AUTHORITY_DAYS = 3653
_FIELD = "certificate_request_pem"


@dataclass(frozen=True, slots=True)
class Request:
    key: ec.EllipticCurvePublicKey
    hosts: Sequence[x509.GeneralName]

    def key_hash(self) -> bytes:
        encoded = self.key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(encoded).digest()


def read_request(pem: str) -> Request:
    """Only the key and the host names are taken from it."""
    try:
        request = x509.load_pem_x509_csr(pem.encode())
        key, names, signed = request.public_key(), certificates.names_in(request), request.is_signature_valid
    except (
        ValueError,
        UnsupportedAlgorithm,
        x509.InvalidVersion,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        raise invalid_field(_FIELD, "is not a certificate request in PEM") from None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1) and signed):
        raise invalid_field(_FIELD, "must be for a P-256 key, and signed by it")
    check_count(f"{_FIELD}, in its list of names,", names, MAX_HOSTS + 1)
    return Request(key, [name for name in names if certificates.host_name(str(name.value)) == name])


@dataclass(frozen=True, slots=True)
class Authority:
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    chain: Sequence[x509.Certificate]
    """Its own certificate, and then those above it."""

    def pem(self) -> bytes:
        return certificates.chain_pem(self.chain)

    def end_ns(self) -> int:
        return min(map(certificates.expire_ns, self.chain))

    def issue(self, credential: Credential, request: Request, now_ns: int) -> bytes:
        """The chain of a certificate that lasts as long as the credential. Only a service's is good for a server."""
        if self.end_ns() <= now_ns:
            raise FailedPreconditionError("the certificate authority has expired")
        names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(certificates.CREDENTIAL_URI + credential.id)]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if credential.role == ROLE_SERVICE:
            names += [x509.DNSName(CONTROL_PLANE_NAME), *request.hosts]
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        if forbidden := constraints.forbidden(self.chain, names):
            raise FailedPreconditionError(
                f"the certificate authority's name constraints must permit {', '.join(forbidden)}"
            )
        now, end = _moment(now_ns), credential.expire_time.ToDatetime(UTC)
        certificate = certificates.sign(
            credential.holder, request.key, self.key, now, end, issuer=self.chain[0], names=names, uses=uses
        )
        return certificates.chain_pem([certificate, *self.chain])


def has_authority(settings: CredentialSettings) -> bool:
    return bool(settings.ca_certificate_file or settings.ca_key_file) or (settings.state / KEY_FILE).exists()


def open_authority(settings: CredentialSettings, now_ns: int) -> Authority:
    """Also leaves what callers must trust in the state folder."""
    public, private = settings.state / CA_FILE, settings.state / KEY_FILE
    if bool(settings.ca_certificate_file) != bool(settings.ca_key_file):
        raise StartupError("an authority of your own needs both ca_certificate_file and ca_key_file")
    if settings.ca_certificate_file and settings.ca_key_file:
        authority = _read(settings.ca_certificate_file, settings.ca_key_file, now_ns)
    else:
        if not private.exists():
            if public.exists():
                raise StartupError(
                    f"{private} is missing. Restore it, or delete {public} for a new authority, which every node "
                    "must then join again."
                )
            replace_file(private, _new_authority(now_ns))
        authority = _read(private, private, now_ns)
    if not public.exists() or public.read_bytes() != authority.pem():
        replace_file(public, authority.pem(), 0o644)
    return authority


def _new_authority(now_ns: int) -> bytes:
    """The key and its certificate share a file, so that a crash leaves both or neither."""
    key, now, name = certificates.new_key(), _moment(now_ns), f"Rackwise {secrets.token_hex(4)}"
    certificate = certificates.sign(name, key.public_key(), key, now, now + timedelta(days=_AUTHORITY_DAYS))
    return certificates.key_pem(key) + certificates.chain_pem([certificate])


def _read(certificate_path: Path, key_path: Path, now_ns: int) -> Authority:
    try:
        chain = x509.load_pem_x509_certificates(read_authority(certificate_path).encode())
    except ValueError:
        raise StartupError(f"a certificate in {certificate_path} is damaged") from None
    try:
        key = serialization.load_pem_private_key(read_ascii(key_path).encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise StartupError(f"{key_path} must hold a private key in PEM, without a password") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise StartupError(f"the key in {key_path} must be ECDSA or RSA, which gRPC's TLS takes")
    if key.public_key() != chain[0].public_key():
        raise StartupError(f"the key in {key_path} is not that of the first certificate in {certificate_path}")
    if not _may_sign(chain[0]):
        raise StartupError(f"the first certificate in {certificate_path} is not allowed to sign certificates")
    try:
        for lower, upper in pairwise([*chain, chain[-1]]):
            lower.verify_directly_issued_by(upper)
    except (ValueError, TypeError, InvalidSignature):
        raise StartupError(
            f"{certificate_path} must hold the authority's certificate and then each issuer, up to the root"
        ) from None
    if not all(each.not_valid_before_utc <= _moment(now_ns) < each.not_valid_after_utc for each in chain):
        raise StartupError(f"a certificate in {certificate_path} has expired, or is not valid yet")
    if why := constraints.why_unusable(chain):
        raise StartupError(f"a certificate in {certificate_path} {why}")
    return Authority(key, chain)


def _may_sign(certificate: x509.Certificate) -> bool:
    found = [extension.value for extension in certificate.extensions]
    is_authority = any(isinstance(each, x509.BasicConstraints) and each.ca for each in found)
    return is_authority and all(each.key_cert_sign for each in found if isinstance(each, x509.KeyUsage))


def _moment(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns // NS_PER_SECOND, UTC)
