"""What each role may do, and the caller that a credential stands for."""

from rackwise.runtime.access.callers import Caller, Permission
from rackwise.v1 import credential_pb2 as pb

WIDE_SHARE = 4
"""A whole tenant, and any caller outside one, may use this many times the limits of one tenant's caller."""

_VIEWER = {Permission.DESCRIBE, Permission.READ, Permission.READ_OWN, Permission.AUDIT, Permission.SIGN_OUT}
_TENANT_USER = {Permission.DESCRIBE, Permission.READ_OWN, Permission.ALLOCATE, Permission.SIGN_OUT}
_OPERATOR = {
    *_VIEWER,
    Permission.ALLOCATE,
    Permission.DECLARE_POWER,
    Permission.OPERATE,
    Permission.MANAGE_USERS,
    Permission.ADMIT_NODES,
}

PERMISSIONS = {
    pb.ROLE_ADMIN: frozenset(
        {*_OPERATOR, Permission.ISSUE_TOKENS, Permission.GUARD_LEDGER, Permission.CONFIGURE_SIGN_IN}
    ),
    pb.ROLE_OPERATOR: frozenset(_OPERATOR),
    pb.ROLE_VIEWER: frozenset(_VIEWER),
    pb.ROLE_TENANT_ADMIN: frozenset({*_TENANT_USER, Permission.MANAGE_USERS, Permission.ISSUE_TOKENS}),
    pb.ROLE_TENANT_USER: frozenset(_TENANT_USER),
    pb.ROLE_NODE: frozenset({Permission.DESCRIBE, Permission.SPEAK_AS_NODE}),
    pb.ROLE_SERVICE: frozenset(
        {Permission.DESCRIBE, Permission.READ, Permission.READ_OWN, Permission.SPEAK_AS_SERVICE}
    ),
}
TENANT_ROLES = (pb.ROLE_TENANT_ADMIN, pb.ROLE_TENANT_USER)


def caller_of(credential: pb.Credential) -> Caller:
    role, joining = credential.role, credential.kind == pb.CREDENTIAL_KIND_JOIN_TOKEN
    if joining or role in TENANT_ROLES:
        share = 1
    else:
        share = 0 if role == pb.ROLE_SERVICE else WIDE_SHARE * max(len(credential.nodes), 1)
    return Caller(
        credential.holder,
        frozenset({Permission.JOIN}) if joining else PERMISSIONS.get(role, frozenset()),
        tenant=credential.tenant,
        user=credential.holder.partition("/")[2] if role == pb.ROLE_TENANT_USER else "",
        nodes=frozenset(credential.nodes) if role == pb.ROLE_NODE else None,
        credential_id=credential.id,
        expire_ns=credential.expire_time.ToNanoseconds(),
        held=credential.held,
        share=WIDE_SHARE if joining and len(credential.nodes) > 1 else share,
        signed_in=credential.kind == pb.CREDENTIAL_KIND_SIGN_IN,
    )
