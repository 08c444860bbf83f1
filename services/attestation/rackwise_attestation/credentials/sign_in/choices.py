"""Pure rules: what a person's groups let them be."""

from collections.abc import Collection, Iterable

from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.sign_in_pb2 import GroupMapping, SignInChoice

RANKED_ROLES = (pb.ROLE_ADMIN, pb.ROLE_OPERATOR, pb.ROLE_VIEWER, pb.ROLE_TENANT_ADMIN, pb.ROLE_TENANT_USER)
"""The roles that a group can give, the highest first."""

Granting = dict[tuple[str, int], set[str]]


def choices_of(
    mappings: Iterable[GroupMapping], groups: Collection[str], tenant: str = "", role: int = pb.ROLE_UNSPECIFIED
) -> list[SignInChoice]:
    """The highest role in each tenant, and over the fleet. `tenant` and `role` narrow that, where they are given."""
    best: dict[str, pb.Role.ValueType] = {}
    for each in mappings:
        if each.group in groups and not each.held and tenant in ("", each.tenant) and role in (0, each.role):
            best[each.tenant] = min(best.get(each.tenant, each.role), each.role, key=RANKED_ROLES.index)
    return [SignInChoice(tenant=name, role=best[name]) for name in sorted(best)]


def granting_groups(mappings: Iterable[GroupMapping]) -> Granting:
    """By tenant and role. Held mappings count, since the sign-ins that rest on them are held themselves."""
    granting: Granting = {}
    for each in mappings:
        granting.setdefault((each.tenant, each.role), set()).add(each.group)
    return granting


def grounds_of(credential: pb.Credential, groups: Iterable[str], granting: Granting) -> list[str]:
    """Those of the groups that give the credential its tenant and role."""
    return sorted(granting.get((credential.tenant, credential.role), set()).intersection(groups))
