"""A sign-in's key, and the short-lived tokens that its holder signs with it.

The services know only the public half. So a new token costs no call, and any number of processes can share one key.
"""

import hashlib
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rackwise.facts.tokens import KEY_PREFIX, PREFIX, SIGN_IN_KEY, SIGNED_TOKEN

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

TOKEN_SECONDS = 600
"""A token is good for this long after the time that it gives."""
EARLY_SECONDS = 120
"""And for this long before, since its holder's clock may be ahead."""

_ID_DIGITS, _TIME_DIGITS = 20, 16
# Each kind of signed text starts differently, so that no signature of one can pass for the other.
_OF_TOKEN, _OF_FLOW = "rackwise.v1 sign-in token ", "rackwise.v1 sign-in flow "


def new_sign_in_key() -> str:
    """A secret that a client takes as its `token`, and that works once `finish_sign_in` has registered it."""
    return KEY_PREFIX + secrets.token_hex(32)


def is_sign_in_key(text: str) -> bool:
    return text.startswith(KEY_PREFIX)


def public_key_of(key: str) -> bytes:
    return _private(key).public_key().public_bytes_raw()


def credential_id_of(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:_ID_DIGITS]


def credential_id_in(text: str) -> str:
    """That of a sign-in's key or of one of its tokens, unchecked; empty for any other text."""
    if SIGN_IN_KEY.fullmatch(text):
        return credential_id_of(public_key_of(text))
    return signed.credential_id if (signed := signed_token(text)) else ""


def sign_token(key: str, now_seconds: int) -> str:
    content = f"{credential_id_of(public_key_of(key))}{now_seconds:0{_TIME_DIGITS}x}"
    return PREFIX + content + _private(key).sign((_OF_TOKEN + content).encode()).hex()


def sign_flow(key: str, flow_id: str) -> bytes:
    return _private(key).sign((_OF_FLOW + flow_id).encode())


def has_signed_flow(public_key: bytes, signature: bytes, flow_id: str) -> bool:
    return _verifies(public_key, signature, _OF_FLOW + flow_id)


@dataclass(frozen=True, slots=True)
class SignedToken:
    """What a token says of itself, which counts only if `is_signed_by` its credential's key."""

    credential_id: str
    made_seconds: int
    signature: bytes

    def is_signed_by(self, public_key: bytes) -> bool:
        content = f"{self.credential_id}{self.made_seconds:0{_TIME_DIGITS}x}"
        return _verifies(public_key, self.signature, _OF_TOKEN + content)

    def is_good_at(self, now_seconds: int) -> bool:
        return -EARLY_SECONDS <= now_seconds - self.made_seconds < TOKEN_SECONDS


def signed_token(token: str) -> SignedToken | None:
    if not SIGNED_TOKEN.fullmatch(token):
        return None
    digits, end = token.removeprefix(PREFIX), _ID_DIGITS + _TIME_DIGITS
    return SignedToken(digits[:_ID_DIGITS], int(digits[_ID_DIGITS:end], 16), bytes.fromhex(digits[end:]))


def _private(key: str) -> "Ed25519PrivateKey":
    # Late, since it would slow the start of every command of those who have an ordinary token.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(key.removeprefix(KEY_PREFIX)))


def _verifies(public_key: bytes, signature: bytes, text: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, text.encode())
    except (InvalidSignature, ValueError):
        return False
    return True
