"""Checks an ID token's signature and claims, with joserfc and Authlib."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import ClaimError, ExpiredTokenError, JoseError
from joserfc.jwk import KeySet, import_key
from joserfc.jws import JWSRegistry

from rackwise.v1.sign_in_pb2 import IdentityProvider
from rackwise_attestation.credentials.sign_in.people import Claims, failed

LEEWAY_SECONDS = 60
MAX_KEYS = 100
MAX_SUBJECT_CHARS = 255
# Neither "none" nor a shared secret, with which others than the provider could sign.
_ALGORITHMS = [*(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")), "EdDSA", "Ed25519"]
_WRONG = {
    "iss": "is from another issuer",
    "aud": "is for another audience than Rackwise's client_id",
    "azp": "was given to another client",
    "nonce": "has another nonce than this sign-in's",
    "sub": "is about another person",
    "iat": "is from the future: check the clocks",
}


def key_set(published: Mapping[str, Any]) -> KeySet:
    """A key that cannot be read does not spoil the others."""
    keys, listed = [], published.get("keys")
    for each in listed[:MAX_KEYS] if isinstance(listed, list) else ():
        with suppress(JoseError, ValueError, TypeError, KeyError):
            if isinstance(each, dict):
                keys.append(import_key(each))
    return KeySet(keys)


def decoded(id_token: str, keys: KeySet) -> jwt.Token | None:
    """None unless one of the keys has signed it."""
    try:
        return jwt.decode(id_token, keys, registry=JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False))
    except (JoseError, ValueError, TypeError, RecursionError):
        return None


def valid_claims(
    token: jwt.Token, provider: IdentityProvider, now_seconds: int, *, access_token: str, nonce: str, subject: str
) -> Claims:
    """An empty `nonce` or `subject` is not compared: only the code flow has the one, and only a refresh the other."""
    wanted: dict[str, Any] = {"iss": {"value": provider.issuer}, "sub": {"value": subject or None}}
    parameters = {"client_id": provider.client_id, "nonce": nonce, "access_token": access_token}
    claims = CodeIDToken(token.claims, token.header, wanted, parameters)
    try:
        claims.validate(now_seconds, LEEWAY_SECONDS)
    except ExpiredTokenError:
        raise failed("the identity provider's ID token has expired: check the clocks") from None
    except ClaimError as error:
        problem = _WRONG.get(error.claim, f"has a wrong {error.claim}") if error.claim in claims else ""
        raise failed(f"the identity provider's ID token {problem or f'has no {error.claim}'}") from None
    except (JoseError, ValueError, TypeError):
        raise failed("the identity provider's ID token is malformed") from None
    if len(claims["sub"]) > MAX_SUBJECT_CHARS or not claims["sub"].isprintable():
        raise failed("the identity provider's ID token has a sub that is too long, or is not text")
    return claims
