"""The open challenges: at most one for each device, good for one answer and a short time."""

import hmac
import secrets
from dataclasses import dataclass

from rackwise.facts.proofs import Snapshot

_NONCE_BYTES = 32


@dataclass(frozen=True, slots=True)
class _Open:
    nonce: bytes
    snapshot: Snapshot
    expires_at: float


class Nonces:
    def __init__(self, lifetime_seconds: float) -> None:
        self._lifetime_seconds = lifetime_seconds
        self._open: dict[str, _Open] = {}

    def issue(self, snapshot: Snapshot, now: float) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        self._open[snapshot.uuid] = _Open(nonce, snapshot, now + self._lifetime_seconds)
        return nonce

    def redeem(self, uuid: str, nonce: bytes, now: float) -> Snapshot | None:
        """The facts that the challenge was about. A wrong nonce does not use up the right one."""
        challenge = self._open.get(uuid)
        if challenge is None or not hmac.compare_digest(challenge.nonce, nonce):
            return None
        del self._open[uuid]
        return challenge.snapshot if now <= challenge.expires_at else None
