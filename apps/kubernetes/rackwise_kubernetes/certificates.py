"""The certificates by which the scheduler and the bridge know each other."""

import ssl
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from rackwise import InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise.runtime.identity import certificates

SCHEDULER = "system:kube-scheduler"
"""The common name of the only certificate that may call the bridge."""


def server_context(folder: Path) -> ssl.SSLContext:
    """`folder` is laid out as a mounted TLS Secret is. No authority but its ca.crt is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode, context.minimum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
        context.load_verify_locations(folder / "ca.crt")
    except OSError as error:
        raise InvalidArgumentError(f"{folder} must hold tls.crt, tls.key and ca.crt in PEM: {error.strerror}") from None
    return context


def tls_secrets(namespace: str, hosts: Sequence[str], days: int) -> list[dict[str, Any]]:
    """A Secret for each side, under a new authority whose key is thrown away, so that nobody can add a third."""
    authority_key, now = certificates.new_key(), datetime.now(UTC)
    end = now + timedelta(days=days)
    authority = certificates.sign("Rackwise bridge authority", authority_key.public_key(), authority_key, now, end)

    def secret(name: str, holder: str, use: x509.ObjectIdentifier, *names: x509.GeneralName) -> dict[str, Any]:
        key = certificates.new_key()
        own = certificates.sign(
            holder, key.public_key(), authority_key, now, end, issuer=authority, names=names, uses=[use]
        )
        files = {
            "ca.crt": certificates.chain_pem([authority]),
            "tls.crt": certificates.chain_pem([own]),
            "tls.key": certificates.key_pem(key),
        }
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": namespace},
            "type": "kubernetes.io/tls",
            "data": {file: b64encode(content).decode() for file, content in files.items()},
        }

    names = map(_host, ["rackwise-bridge", f"rackwise-bridge.{namespace}.svc", *hosts])
    return [
        secret("rackwise-bridge-tls", "rackwise-bridge", ExtendedKeyUsageOID.SERVER_AUTH, *names),
        secret("rackwise-kube-scheduler-tls", SCHEDULER, ExtendedKeyUsageOID.CLIENT_AUTH),
    ]


def _host(host: str) -> x509.GeneralName:
    if (name := certificates.host_name(host)) is None:
        raise InvalidArgumentError(f"{quoted(host)} is neither a host's name nor an address")
    return name
