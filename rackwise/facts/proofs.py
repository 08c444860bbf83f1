"""The shared-key proof, which a node computes and attestation checks, and the facts that it covers."""

import hashlib
import hmac
from dataclasses import dataclass

MIN_KEY_BYTES = 32
_PURPOSE = b"rackwise.v1 shared-key device proof"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What a proof vouches for. A verdict lasts only while all of it stays the same."""

    node: str
    boot_id: str
    uuid: str
    vendor: str
    model: str
    memory_mib: int | None
    driver_version: str
    simulated: bool

    def digest(self) -> bytes:
        memory = "" if self.memory_mib is None else str(self.memory_mib)
        kind = "simulated" if self.simulated else "real"
        parts = (self.node, self.boot_id, self.uuid, self.vendor, self.model, memory, self.driver_version, kind)
        return hashlib.sha256(_framed(*(part.encode() for part in parts))).digest()


def shared_key_proof(key: bytes, nonce: bytes, snapshot: Snapshot) -> bytes:
    return hmac.digest(key, _framed(_PURPOSE, nonce, snapshot.digest()), "sha256")


def _framed(*parts: bytes) -> bytes:
    """Each part follows its length, so that no two lists of parts give the same bytes."""
    return b"".join(len(part).to_bytes(4, "big") + part for part in parts)
