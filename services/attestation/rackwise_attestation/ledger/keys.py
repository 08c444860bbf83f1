"""The ledger's keys, in a folder of their own: a ring that seals the entries, and the key that signs checkpoints."""

import hashlib
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rackwise.private_files import replace_file
from rackwise.sealing import KeyRing, SealError, key_files

_RING_FILE = "sealing.keys"


class Keys:
    def __init__(self, folder: Path, *, may_create: bool) -> None:
        """Raises SealError. Only an empty ledger may make keys, since new ones would open nothing."""
        self._ring_path, signing_path = folder / _RING_FILE, folder / "signing.key"
        try:
            if may_create:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self._ring_path.exists():
                    key_files.write_key_ring(self._ring_path, KeyRing.generate())
                if not signing_path.exists():
                    replace_file(signing_path, _new_signing_key())
            signing = serialization.load_pem_private_key(signing_path.read_bytes(), None)
        except OSError as error:
            raise SealError(f"cannot use {error.filename or folder}: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            signing = None
        if not isinstance(signing, Ed25519PrivateKey):
            raise SealError(f"{signing_path} is not an Ed25519 key in PEM")
        self.signing = signing
        self.ring = self._stored = key_files.read_key_ring(self._ring_path)
        """The keys in use. The file may also hold the next, while that waits for the standbys to get it."""

    def use_up_to(self, version: int) -> None:
        if version in self._stored.keys:
            self.ring = KeyRing({each: key for each, key in self._stored.keys.items() if each <= version})

    def make_next(self) -> KeyRing:
        """Stores the next key without using it. One that an earlier try has left is the next again."""
        if self._stored.current_version != self.ring.current_version + 1:
            self._store(self._stored.rotated())
        return self._stored

    def destroy_older(self) -> None:
        version = self.ring.current_version
        self._store(KeyRing({each: key for each, key in self._stored.keys.items() if each >= version}))
        self.use_up_to(version)

    def _store(self, ring: KeyRing) -> None:
        key_files.write_key_ring(self._ring_path, ring)
        self._stored = ring


def read_ring(folder: Path) -> KeyRing | None:
    try:
        return key_files.read_key_ring(folder / _RING_FILE)
    except SealError:
        return None


def fingerprint(ring: KeyRing | None) -> int:
    """31 bits that stand for its newest key, by which a standby shows that it has that."""
    newest = ring.keys[ring.current_version] if ring else b""
    return int.from_bytes(hashlib.sha256(b"rackwise ledger key " + newest).digest()[:4]) >> 1


def _new_signing_key() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
