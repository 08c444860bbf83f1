"""The text of tokens. No message here ever quotes one."""

import base64
import binascii
import hashlib
import re
import secrets
import zlib

from rackwise.errors import InvalidArgumentError

PREFIX = "rw_"  # So that secret scanners can find one that has leaked.
KEY_PREFIX = "rw_key_"
SIGNED_TOKEN = re.compile(r"rw_[0-9a-f]{164}")
_TOKEN = re.compile(r"rw_[0-9a-f]{64}")
SIGN_IN_KEY = re.compile(r"rw_key_[0-9a-f]{64}")
_MAX_AUTHORITY_BYTES = 64 << 10


def new_token() -> str:
    return PREFIX + secrets.token_hex(32)


def token_hash(token: str) -> bytes:
    """A token has 256 random bits, so a fast hash without salt hides it."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def bearer(token: str) -> tuple[str, str]:
    return "authorization", f"Bearer {token}"


def token_in(header: str) -> str:
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def read_token(text: str, origin: str) -> str:
    """A sign-in's key, or a token that was signed with one, will do as well."""
    token = text.strip()
    if not any(kind.fullmatch(token) for kind in (_TOKEN, SIGN_IN_KEY, SIGNED_TOKEN)):
        raise InvalidArgumentError(f"{origin} is not a Rackwise token, which is {PREFIX} and 64 hexadecimal digits")
    return token


def without_tokens(text: str) -> str:
    """For a message that quotes its caller, who may have put a token in the wrong place."""
    return re.sub(r"rw_(key_)?[0-9a-f]{32,}", f"{PREFIX}...", text) if PREFIX in text else text


def with_authority(token: str, ca_pem: str) -> str:
    """One word that holds all that a new caller needs."""
    return f"{token}.{base64.urlsafe_b64encode(zlib.compress(ca_pem.encode(), 9)).decode().rstrip('=')}"


def split_authority(text: str, origin: str) -> tuple[str, str]:
    """The token and the authority in PEM. Line breaks, as a mail program adds them, do not matter."""
    token, _, packed = "".join(text.split()).partition(".")
    unpacker = zlib.decompressobj()
    try:
        ca_pem = unpacker.decompress(base64.urlsafe_b64decode(packed + "=="), _MAX_AUTHORITY_BYTES).decode()
    except (binascii.Error, zlib.error, ValueError):
        ca_pem = ""
    if not (ca_pem and unpacker.eof and _TOKEN.fullmatch(token)):
        raise InvalidArgumentError(f"{origin} is not a whole join token: it is damaged, cut short, or of another kind")
    return token, ca_pem
