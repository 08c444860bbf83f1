"""Pure rule: who the provider's claims say that a person is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackwise.errors import UnauthenticatedError
from rackwise.facts.names import quoted
from rackwise.v1.sign_in_pb2 import IdentityProvider

Claims = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Person:
    subject: str
    name: str
    groups: frozenset[str]


def failed(problem: str) -> UnauthenticatedError:
    """The provider has answered, and its answer vouches for nobody."""
    return UnauthenticatedError(problem, reason="SIGN_IN_FAILED")


def claim_at(claims: Claims, name: str) -> Any:
    """A name with dots is first tried whole, since some providers name claims by URL."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for part in name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def says_enough(claims: Claims, provider: IdentityProvider) -> bool:
    return all(claim_at(claims, name) is not None for name in (provider.user_claim, provider.groups_claim))


def person_of(claims: Claims, provider: IdentityProvider) -> Person:
    name, groups = claim_at(claims, provider.user_claim), claim_at(claims, provider.groups_claim)
    if not (isinstance(name, str) and name):
        raise failed(f"the identity provider gave no {quoted(provider.user_claim)}: check user_claim and scopes")
    # At many providers anyone can put another's address in their profile.
    if provider.user_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise failed(f"the identity provider has not verified the address {quoted(name)}")
    listed = groups if isinstance(groups, list) else [groups]
    return Person(claims["sub"], name, frozenset(each for each in listed if isinstance(each, str)))
