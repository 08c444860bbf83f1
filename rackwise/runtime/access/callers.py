"""Who is calling, and the checks by which a servicer keeps a caller to what is its own."""

from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto

from rackwise.errors import PermissionDeniedError


class Permission(Enum):
    """One kind of thing that a role allows."""

    DESCRIBE = auto()
    READ = auto()
    READ_OWN = auto()  # The servicer shows a tenant's caller only what is that tenant's.
    MANAGE_USERS = auto()  # Of its own tenant, for a tenant's caller.
    ALLOCATE = auto()
    DECLARE_POWER = auto()  # Be believed that a job draws less than its cards could.
    OPERATE = auto()
    SPEAK_AS_NODE = auto()
    SPEAK_AS_SERVICE = auto()
    AUDIT = auto()  # Read the ledger and the list of credentials.
    GUARD_LEDGER = auto()
    ISSUE_TOKENS = auto()  # Of its own tenant, for a tenant's caller.
    ADMIT_NODES = auto()
    JOIN = auto()
    SIGN_IN = auto()  # Anyone has it, with a credential or without.
    SIGN_OUT = auto()
    CONFIGURE_SIGN_IN = auto()


@dataclass(frozen=True, slots=True)
class Caller:
    """The authenticated sender of a call, with what it may do and to whose things."""

    name: str
    permissions: frozenset[Permission]
    tenant: str = ""
    """It sees and touches only this tenant's things; empty means every tenant's."""
    user: str = ""
    """It starts and changes only this user's jobs; empty means any user's."""
    nodes: frozenset[str] | None = None
    """It speaks only for these nodes; None means for any."""
    credential_id: str = ""
    expire_ns: int = 0
    """When its token or certificate ends; 0 means never."""
    held: bool = False
    """Its token came back with a restored backup, and no admin has confirmed it."""
    share: int = 0
    """How many times the limits of one caller it may use; 0 means that it has none of its own."""
    signed_in: bool = False
    """Its credential is a sign-in, whose end moves while the identity provider vouches for the person."""
    address: str = ""
    """Where it calls from, if it has no credential."""


_TENANTS_ACCOUNT = "tenant "  # No caller's name has a space.

ADMIN = Caller("admin", frozenset(Permission))
current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


def the_caller() -> Caller:
    caller = current_caller.get()
    assert caller is not None, "only a servicer has a caller"
    return caller


def caller_name(otherwise: str = "") -> str:
    caller = current_caller.get()
    return caller.name if caller else otherwise


def caller_may(permission: Permission) -> bool:
    caller = current_caller.get()
    return caller is not None and permission in caller.permissions


def caller_tenant() -> str:
    """The one tenant that the caller is confined to; empty if it is not."""
    caller = current_caller.get()
    return caller.tenant if caller else ""


def caller_account(tenant: str = "") -> str:
    """Who is charged for the call's time: its caller's tenant, or else the one that it is made for, or its caller."""
    caller = current_caller.get()
    if tenant := (caller and caller.tenant) or tenant:
        return _TENANTS_ACCOUNT + tenant
    return caller.name if caller else ""


def is_tenants_account(account: str) -> bool:
    return account.startswith(_TENANTS_ACCOUNT)


def caller_user() -> str:
    """The one user whose jobs the caller may start and change; empty if any."""
    caller = current_caller.get()
    return caller.user if caller else ""


def own_user() -> str:
    """The caller as `Job.user` names it, which is without its tenant."""
    return caller_user() or caller_name().rpartition("/")[2]


def owns(user: str, *, asked_by_tenant: bool) -> bool:
    """Whether a job that the caller may see is its own. An operator is not the tenant's user of the same name."""
    return user == own_user() and (bool(caller_tenant()) or not asked_by_tenant)


def may_read(user: str, *, asked_by_tenant: bool) -> bool:
    """Whether the caller may see a visible job's arguments and output. An operator of the fleet may not."""
    return owns(user, asked_by_tenant=asked_by_tenant) or (
        bool(caller_tenant()) and caller_may(Permission.MANAGE_USERS)
    )


def own_tenant(asked: str) -> str:
    """The tenant that a request means. A tenant's caller may name only its own, which is also its default."""
    tenant = caller_tenant()
    if tenant and asked not in ("", tenant):
        raise PermissionDeniedError(f"{caller_name()} belongs to tenant {tenant}, and may name no other")
    return tenant or asked


def may_see(tenant: str) -> bool:
    return caller_tenant() in ("", tenant)


def require_user(user: str) -> None:
    if caller_user() not in ("", user):
        raise PermissionDeniedError(f"{caller_name()} may act only on the jobs of user {caller_user()}")


def require_node(node: str) -> None:
    caller = current_caller.get()
    if caller and caller.nodes is not None and node not in caller.nodes:
        raise PermissionDeniedError(f"{caller.name} may not speak for node {node}")
