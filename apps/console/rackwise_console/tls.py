"""The certificate that browsers see: the operator's, or one that the console signs itself."""

import logging
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID

from rackwise.addresses import default_state_folder
from rackwise.private_files import replace_file
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.joining import served_hosts
from rackwise.runtime.startup import StartupError
from rackwise_console.settings import ConsoleSettings

log = logging.getLogger(__name__)

OWN_FILE = "console.pem"
_LIFE = timedelta(days=820)  # Apple's systems refuse more than 825.
_RENEW_WITHIN = timedelta(days=90)


class Certificate:
    def __init__(self, certificate_file: Path, key_file: Path, own_fingerprint: str = "") -> None:
        self.own_fingerprint = own_fingerprint
        """Of one that it signed itself, to compare with what the browser shows."""
        self._files = (certificate_file, key_file)
        try:
            self._changed_ns = self._last_change_ns()
            self._context = self._load()
        except OSError as error:
            cause = (
                "they are not a certificate and its key, in PEM" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise StartupError(f"the console cannot use {certificate_file} with {key_file}: {cause}") from None

    def context(self) -> ssl.SSLContext:
        """Renewed files are taken up by the next connection."""
        try:
            if (changed_ns := self._last_change_ns()) != self._changed_ns:
                self._changed_ns = changed_ns
                self._context = self._load()
        except OSError as error:
            log.warning("the console keeps its earlier certificate", extra={"cause": str(error)})
        return self._context

    def _last_change_ns(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self._files, password=b"")  # Without one, OpenSSL would ask on the terminal.
        return context


def open_certificate(settings: ConsoleSettings) -> Certificate:
    if settings.certificate_file:
        return Certificate(settings.certificate_file, settings.key_file or settings.certificate_file)
    if settings.key_file:
        raise StartupError("the console was given a key, and needs its certificate too")
    path = (settings.state or default_state_folder()) / OWN_FILE
    own = _kept(path, settings) or _signed_anew(path, settings)
    return Certificate(path, path, own.fingerprint(hashes.SHA256()).hex())


def _kept(path: Path, settings: ConsoleSettings) -> x509.Certificate | None:
    """A host's addresses come and go, and a new certificate warns every browser again, so only given names count."""
    try:
        own = x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        return None
    has_names = all(certificates.host_name(name) in certificates.names_in(own) for name in settings.tls_names)
    return own if has_names and own.not_valid_after_utc > datetime.now(UTC) + _RENEW_WITHIN else None


def _signed_anew(path: Path, settings: ConsoleSettings) -> x509.Certificate:
    key, now = certificates.new_key(), datetime.now(UTC)
    names = list(filter(None, map(certificates.host_name, served_hosts(settings.listen, settings.tls_names))))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH]
    own = certificates.sign("Rackwise console", key.public_key(), key, now, now + _LIFE, names=names, uses=uses)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, certificates.key_pem(key) + certificates.chain_pem([own]))
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
    return own
