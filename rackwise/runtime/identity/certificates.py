"""Keys, certificate requests, the one way to sign a certificate, and what Rackwise reads in one."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from rackwise.runtime.timing.clock import NS_PER_SECOND

CREDENTIAL_URI = "spiffe://rackwise/credential/"
BACKDATED_SECONDS = 3600
"""A certificate starts this long before it is made, for hosts whose clocks are behind."""

_MAX_COMMON_NAME_CHARS = 64

Key = ec.EllipticCurvePrivateKey
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63}){0,16}")


def new_key() -> Key:
    """P-256, since gRPC's TLS does not take Ed25519."""
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def chain_pem(chain: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in chain)


def host_name(host: str) -> x509.GeneralName | None:
    """None for what a certificate cannot name."""
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.lower()) if _HOST_NAME.fullmatch(host) else None


def request_pem(key: Key, hosts: Sequence[str]) -> str:
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    if names := [name for name in map(host_name, hosts) if name]:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def sign(
    name: str,
    key: ec.EllipticCurvePublicKey,
    signer: Key | rsa.RSAPrivateKey,
    now: datetime,
    end: datetime,
    *,
    issuer: x509.Certificate | None = None,
    names: Sequence[x509.GeneralName] = (),
    uses: Sequence[x509.ObjectIdentifier] = (),
) -> x509.Certificate:
    """With no issuer, the certificate is self-signed. With no uses, it is an authority's."""
    subject, is_authority = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:_MAX_COMMON_NAME_CHARS])]),
        not uses,
    )
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "encipher_only")
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        **dict.fromkeys((*unused, "decipher_only"), False),
    )
    start = now - timedelta(seconds=BACKDATED_SECONDS)
    builder = (
        x509.CertificateBuilder(
            issuer.subject if issuer else subject, subject, key, x509.random_serial_number(), start, end
        )
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    if uses:
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    if issuer:
        builder = builder.add_extension(_key_identifier(issuer, signer), critical=False)
    return builder.sign(signer, hashes.SHA256())


def _key_identifier(issuer: x509.Certificate, signer: Key | rsa.RSAPrivateKey) -> x509.AuthorityKeyIdentifier:
    """An operator's authority may have derived its identifier in another way, which verifiers compare."""
    try:
        own = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)


def names_in(signed: x509.Certificate | x509.CertificateSigningRequest) -> list[x509.GeneralName]:
    try:
        return list(signed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        return []


def credential_id_in(certificate: x509.Certificate, issuer: x509.Certificate) -> str:
    """Empty unless Rackwise's own issuer made it. TLS alone would take anything under an operator's root."""
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return ""
    uris = (name.value for name in names_in(certificate) if isinstance(name, x509.UniformResourceIdentifier))
    return next((uri.removeprefix(CREDENTIAL_URI) for uri in uris if uri.startswith(CREDENTIAL_URI)), "")


def start_ns(certificate: x509.Certificate) -> int:
    return int(certificate.not_valid_before_utc.timestamp()) * NS_PER_SECOND


def expire_ns(certificate: x509.Certificate) -> int:
    return int(certificate.not_valid_after_utc.timestamp()) * NS_PER_SECOND


def half_life_ns(certificate: x509.Certificate) -> int:
    made_ns = start_ns(certificate) + BACKDATED_SECONDS * NS_PER_SECOND
    return (made_ns + expire_ns(certificate)) // 2
