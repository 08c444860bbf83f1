"""Who may make, see and revoke which credential, and what a new one says."""

import re
from collections.abc import Sequence

from rackwise.errors import PermissionDeniedError, invalid_field
from rackwise.facts.names import check_count, check_name, quoted
from rackwise.limits import MAX_NAME_CHARS, MAX_NODES
from rackwise.runtime.access.callers import Caller, Permission, own_tenant
from rackwise.runtime.identity.roles import TENANT_ROLES
from rackwise.runtime.server.durations import duration_ns
from rackwise.v1 import credential_pb2 as pb

_NS_PER_DAY = 24 * 3600 * 10**9
DEFAULT_TOKEN_NS = 90 * _NS_PER_DAY
DEFAULT_JOIN_NS = 600 * 10**9
MAX_JOIN_DAYS = 7
JOINING_SERVICES = ("inventory", "facility", "scheduler")

# No ":" or "/", which set apart the names of nodes, services and tenants' users in events.
_HOLDER = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._@-]{{0,{MAX_NAME_CHARS - 1}}}")
# Events that no caller caused bear these.
_RESERVED = frozenset({*JOINING_SERVICES, "attestation", "credentials", "ledger", "node"})


def new_token(request: pb.CreateTokenRequest, caller: Caller, now_ns: int) -> pb.Credential:
    role, tenant, name = request.role, own_tenant(request.tenant), request.name
    if role not in (pb.ROLE_ADMIN, pb.ROLE_OPERATOR, pb.ROLE_VIEWER, *TENANT_ROLES):
        raise invalid_field("role", "must be admin, operator, viewer, tenant admin or tenant user")
    if role in TENANT_ROLES:
        check_name("tenant", tenant)
    elif caller.tenant:
        raise PermissionDeniedError(f"{caller.name} may make tokens only for its tenant's admins and users")
    elif tenant:
        raise invalid_field("tenant", "is only for a tenant's admins and users; the other roles see every tenant")
    if problem := name_problem(name, tenant):
        raise invalid_field("name", problem)
    credential = pb.Credential(kind=pb.CREDENTIAL_KIND_TOKEN, holder=holder_of(name, tenant), role=role, tenant=tenant)
    credential.creator_id = caller.credential_id
    lifetime_ns = duration_ns("lifetime", request.lifetime) if request.HasField("lifetime") else DEFAULT_TOKEN_NS
    # Otherwise a token could make itself a successor, and never expire.
    if ends := [end for end in (lifetime_ns and now_ns + lifetime_ns, caller.expire_ns) if end]:
        credential.expire_time.FromNanoseconds(min(ends))
    return credential


def name_problem(name: str, tenant: str) -> str:
    """Empty if a person or a program may have this name."""
    if not _HOLDER.fullmatch(name) or name.startswith("rw_"):
        return (
            f"is {quoted(name)}, but must start with a letter or digit, hold only those and . _ - @, "
            f"have at most {MAX_NAME_CHARS} characters, and not look like a token"
        )
    if not tenant and name.lower() in _RESERVED:
        return f"is {name}, under which a service's own actions are recorded"
    return ""


def holder_of(name: str, tenant: str) -> str:
    return f"{tenant}/{name}" if tenant else name


def new_join_token(request: pb.CreateJoinTokenRequest, caller: Caller, now_ns: int) -> pb.Credential:
    if bool(request.nodes) == bool(request.service):
        raise invalid_field("nodes", "or service is required, and not both")
    check_count("nodes", request.nodes, MAX_NODES)
    for index, node in enumerate(request.nodes):
        check_name(f"nodes[{index}]", node)
    if request.service and Permission.ISSUE_TOKENS not in caller.permissions:
        raise PermissionDeniedError(f"{caller.name} may join nodes, but only an admin may join a service")
    if request.service not in ("", *JOINING_SERVICES):
        raise invalid_field("service", f"is {quoted(request.service)}, but must be {', '.join(JOINING_SERVICES)}")
    lifetime_ns = duration_ns("lifetime", request.lifetime) if request.HasField("lifetime") else DEFAULT_JOIN_NS
    if not 0 < lifetime_ns <= MAX_JOIN_DAYS * _NS_PER_DAY:
        raise invalid_field("lifetime", f"must be above 0, and at most {MAX_JOIN_DAYS} days")
    credential = member(request.nodes, [request.service] if request.service else [])
    credential.kind, credential.creator_id = pb.CREDENTIAL_KIND_JOIN_TOKEN, caller.credential_id
    credential.expire_time.FromNanoseconds(now_ns + lifetime_ns)
    return credential


def member(nodes: Sequence[str], services: Sequence[str]) -> pb.Credential:
    nodes, services = sorted(set(nodes)), sorted(services)
    if services:
        holder = f"service:{services[0] if len(services) == 1 else 'all'}"
    else:
        holder = f"node:{nodes[0]}" + (f"+{len(nodes) - 1}" if len(nodes) > 1 else "")
    role = pb.ROLE_SERVICE if services else pb.ROLE_NODE
    return pb.Credential(kind=pb.CREDENTIAL_KIND_CERTIFICATE, holder=holder, role=role, nodes=nodes, services=services)


def check_joiner(token: pb.Credential, request: pb.JoinRequest) -> None:
    services = [request.service] if request.service else []
    if set(request.nodes) != set(token.nodes) or services != list(token.services):
        runs = member(request.nodes, services).holder if request.nodes or services else "nothing"
        raise PermissionDeniedError(f"the join token is for {token.holder}, and this process runs {quoted(runs)}")


def may_see(caller: Caller, credential: pb.Credential) -> bool:
    return caller.tenant in ("", credential.tenant)


def check_may_revoke(caller: Caller, credential: pb.Credential) -> None:
    if Permission.ISSUE_TOKENS not in caller.permissions and credential.role != pb.ROLE_NODE:
        raise PermissionDeniedError(f"{caller.name} may revoke only nodes' credentials")
    if "attestation" in credential.services:
        raise PermissionDeniedError("attestation's own certificate cannot be revoked: it holds the authority")
