"""How a job declares its secrets, and what each is sealed to.

The names are in the job, so that a node knows what to wait for, and starts other jobs without asking attestation.
"""

import re
from collections.abc import Iterable, Mapping

from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, quoted

ANNOTATION = "rackwise/secrets"
SCOPE_ANNOTATION = "rackwise/secrets-scope"
"""Random for each submission, so that its secrets open for no other job."""
VARIABLE_PREFIX = "RACKWISE_SECRET_"
"""So that no secret can stand in for a variable such as CUDA_VISIBLE_DEVICES."""
MAX_SECRETS = 16
MAX_SECRET_BYTES = 32 << 10
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def declaration(names: Iterable[str]) -> dict[str, str]:
    """The annotations of a job that is to be given these secrets."""
    checked = _checked([names] if isinstance(names, str) else names)
    return {ANNOTATION: ",".join(checked)} if checked else {}


def declared(annotations: Mapping[str, str]) -> list[str]:
    listed = annotations.get(ANNOTATION, "")
    return _checked(name.strip() for name in listed.split(",") if name.strip())


def context_of(allocation_id: str, node: str, name: str) -> bytes:
    """Binds a sealed secret, so that it cannot be passed to another job on the same node."""
    return "\0".join(("rackwise.v1 job secret", allocation_id, node, name)).encode()


def escrow_context_of(annotations: Mapping[str, str], name: str) -> bytes:
    return "\0".join(("rackwise.v1 escrowed secret", annotations.get(SCOPE_ANNOTATION, ""), name)).encode()


def _checked(names: Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(names))
    check_count(ANNOTATION, unique, MAX_SECRETS)
    for name in unique:
        if not _NAME.fullmatch(name):
            raise invalid_field(
                ANNOTATION, f"names {quoted(name)}; a secret's name is a letter and up to 63 more letters, digits or _"
            )
    return unique
