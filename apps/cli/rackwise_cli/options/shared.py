"""The options and arguments that many commands share."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

from rackwise.errors import InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise_cli.output import Format
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import DURATION


class Trust(StrEnum):
    """A tier of proof of what a GPU is, from the weakest to the strongest."""

    SHARED_KEY = "shared-key"
    PROOF_OF_GPU = "proof-of-gpu"
    HARDWARE = "hardware"


class Packing(StrEnum):
    """A policy for choosing among the nodes on which a job fits."""

    FRAGMENTATION_AWARE = "fragmentation-aware"
    BEST_FIT = "best-fit"
    SPREAD = "spread"


Output = Annotated[Format, Option("--output", "-o", help="json prints protobuf JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what it would do, and change nothing.")]
ForceDomain = Annotated[bool, Option("--force", help="Accept a domain that no node is in yet.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why; it is kept, and shown to those affected.")]
Grace = Annotated[float | None, Option(value=DURATION, help="How long an evicted job has to stop, such as 30s.")]
Wait = Annotated[bool, Option("--wait", help="Wait in the queue instead of being refused. Ctrl-C leaves it.")]
WaitTimeout = Annotated[float | None, Option(value=DURATION, help="Wait, but no longer than this, such as 1h.")]

Selector = Annotated[str, Option("--selector", "-l", help="Node labels, such as rack=r01,tier!=spot.")]
Tenant = Annotated[str, Option(help="The job's tenant.")]
OnlyTenant = Annotated[str, Option("--tenant", help="Only this tenant's.")]
OnlyUser = Annotated[str, Option("--user", help="Only this user's.")]
OnlyPool = Annotated[str, Option("--pool", help="Only this pool's.")]
OnlyNode = Annotated[str, Option("--node", help="Only this node's.")]
LocalNode = Annotated[str, Option("--node", help="Which node, where the service runs several simulated ones.")]

JobOrAllocation = Annotated[str, Argument(metavar="JOB", help="A job's id, TENANT/ID, or an allocation's id.")]
NodeName = Annotated[str, Argument(metavar="NODE", help="A node's name.")]
Uuid = Annotated[str, Argument(metavar="UUID", help="A GPU's id, as `rackwise devices` lists it.")]
DomainName = Annotated[str, Argument(metavar="DOMAIN", help="Such as rack:r01.")]
NodesOrUuids = Annotated[list[str], Argument(metavar="NODE|UUID", help="Nodes' names, or GPUs' ids.")]


def pairs(flag: str, texts: Sequence[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InvalidArgumentError(f"{flag} is {quoted(text)}; write KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise InvalidArgumentError(f"{flag} gives {quoted(key)} twice, with different values")
    return found


def unless_lifted(flag: str, given: object, empty: object, *, lifted: bool) -> object:
    """What a restricting flag gave, or `empty` if its --any-FLAG was given."""
    if lifted and given:
        raise InvalidArgumentError(f"--{flag} and --any-{flag} are both given; keep one")
    return empty if lifted else given
