"""The files that a backup holds beside the stores. Each is found, and put back, where the settings say."""

from collections.abc import Collection, Mapping
from pathlib import Path

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise._sdk.credentials import ADMIN_TOKEN_FILE, CA_FILE
from rackwise.private_files import replace_file
from rackwise_attestation.credentials.authority import KEY_FILE
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.simulated_terms import RECORD_FILES

_OWN_CERTIFICATE, _OWN_KEY = "own-ca.pem", "own-ca.key"


def _places(settings: SuiteSettings) -> dict[str, Path | None]:
    return {
        **{name: settings.state / name for name in (KEY_FILE, CA_FILE, ADMIN_TOKEN_FILE, *RECORD_FILES.values())},
        **{name: settings.ledger_keys_folder / name for name in ("sealing.keys", "signing.key")},
        "shared.key": settings.shared_key_path,
        _OWN_CERTIFICATE: settings.ca_certificate_file,
        _OWN_KEY: settings.ca_key_file,
    }


def read_keys(settings: SuiteSettings) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in _places(settings).items() if path and path.exists()}


def require_keys(keys: Collection[str], stores: Collection[str], settings: SuiteSettings) -> None:
    """A backup without them would look whole, until the day that it is needed."""
    authority = _OWN_KEY if settings.ca_key_file else KEY_FILE
    for store, name in (
        ("credentials", authority),
        ("ledger", "sealing.keys"),
        ("ledger", "signing.key"),
        ("attestation", "shared.key"),
    ):
        if store in stores and name not in keys:
            raise FailedPreconditionError(
                f"{_places(settings)[name]} is missing. Run this where attestation runs and with its settings, or "
                "add --without-keys if you keep the keys elsewhere."
            )


def check_room_for_keys(keys: Mapping[str, bytes], settings: SuiteSettings, *, replacing: bool) -> None:
    places = _places(settings)
    for name, content in keys.items():
        if name not in places:
            raise InvalidArgumentError(f"the backup has a key that this Rackwise does not know, {name!r}")
        if (path := places[name]) is None:
            raise InvalidArgumentError(
                "the backup has an authority of your own: say where it goes, with ca_certificate_file and ca_key_file"
            )
        if not replacing and path.exists() and path.read_bytes() != content:
            raise FailedPreconditionError(
                f"{path} is not the backup's, and is not overwritten: choose another --state, or add --force"
            )


def write_keys(keys: Mapping[str, bytes], settings: SuiteSettings) -> None:
    for name, path in _places(settings).items():
        if path and name in keys and not (path.exists() and path.read_bytes() == keys[name]):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path, keys[name], 0o644 if name.endswith(".pem") else 0o600)
