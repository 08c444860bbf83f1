"""The file that holds the key of the shared-key attestor."""

import secrets
from pathlib import Path

from rackwise.facts.proofs import MIN_KEY_BYTES
from rackwise.private_files import replace_file
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.startup import StartupError

_MAX_KEY_FILE_BYTES = 4096


class SharedKeySettings(RuntimeSettings):
    """The setting that attestation and the nodes share for the shared-key attestor."""

    shared_key_file: Path | None = None

    @property
    def shared_key_path(self) -> Path:
        return self.shared_key_file or self.state / "shared.key"


def read_shared_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            key = file.read(_MAX_KEY_FILE_BYTES + 1).strip()
    except OSError as error:
        raise StartupError(f"cannot read the shared key {path}: {error.strerror}") from None
    if not MIN_KEY_BYTES <= len(key) <= _MAX_KEY_FILE_BYTES:
        raise StartupError(f"the shared key {path} must have from {MIN_KEY_BYTES} to {_MAX_KEY_FILE_BYTES} bytes")
    return key


def create_shared_key(path: Path) -> None:
    replace_file(path, secrets.token_hex(MIN_KEY_BYTES).encode() + b"\n")
