"""The operations on credentials and on the ledger."""

import secrets
from collections.abc import Iterable
from datetime import datetime

from rackwise._sdk.shapes import Call, Listing, Seconds, as_list, duration, timestamp, whole_response
from rackwise.errors import invalid_field
from rackwise.facts.names import quoted
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1 import ledger_pb2


def role_word(role: "pb.Role.ValueType") -> str:
    return pb.Role.Name(role).removeprefix("ROLE_").lower().replace("_", "-")


ROLES = {role_word(role): role for role in pb.Role.values() if role}


def _role(word: str) -> "pb.Role.ValueType":
    if (role := ROLES.get(word.lower().replace("_", "-").replace(" ", "-"))) is None:
        raise invalid_field("role", f"is {quoted(word)}, but must be one of {', '.join(ROLES)}")
    return role


def role_if_named(word: str | None) -> "pb.Role.ValueType":
    return _role(word) if word else pb.ROLE_UNSPECIFIED


def who_am_i() -> Call[pb.Credential]:
    """The credential that the server takes this client for."""
    return Call(pb.WhoAmIRequest(), lambda response: response.credential)


def create_token(
    name: str, role: str, *, tenant: str = "", lifetime: Seconds | None = None
) -> Call[pb.CreateTokenResponse]:
    """`role` is admin, operator, viewer, tenant-admin or tenant-user. It lasts 90 days unless told; 0 is for ever."""
    request = pb.CreateTokenRequest(
        name=name, role=_role(role), tenant=tenant, lifetime=duration(lifetime), request_id=secrets.token_hex(12)
    )
    return Call(request, whole_response)


def create_join_token(
    nodes: str | Iterable[str] = (), *, service: str = "", lifetime: Seconds | None = None, unless_revoked: bool = False
) -> Call[pb.CreateJoinTokenResponse]:
    """For a node, or else a service, to join with. It lets a revoked one back in, but for `unless_revoked`."""
    request = pb.CreateJoinTokenRequest(
        nodes=as_list(nodes),
        service=service,
        lifetime=duration(lifetime),
        request_id=secrets.token_hex(12),
        unless_revoked=unless_revoked,
    )
    return Call(request, whole_response)


def list_credentials(*, role: str = "", tenant: str = "") -> Listing[pb.Credential]:
    """Those in force, by holder."""
    request = pb.ListCredentialsRequest(role=role_if_named(role), tenant=tenant)
    return Listing(request, lambda response: response.credentials)


def revoke_credentials(id_or_holder: str, *, keep_issued: bool = False) -> Call[pb.RevokeCredentialsResponse]:
    """Ends one credential, or all of a holder's, and their streams. `keep_issued` spares the tokens that they made."""
    return Call(pb.RevokeCredentialsRequest(id_or_holder=id_or_holder, keep_issued=keep_issued), whole_response)


def confirm_tokens(ids_or_holders: str | Iterable[str] = (), *, all: bool = False) -> Call[pb.ConfirmTokensResponse]:
    """Lets tokens work again that have been held since a backup was restored."""
    return Call(pb.ConfirmTokensRequest(ids_or_holders=as_list(ids_or_holders), all=all), whole_response)


def list_ledger_entries(
    *,
    action: str = "",
    actor: str = "",
    subject: str = "",
    tenant: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
    newest_first: bool = False,
) -> Listing[ledger_pb2.LedgerEntry]:
    """The entries that match every filter."""
    request = ledger_pb2.ListLedgerEntriesRequest(
        newest_first=newest_first,
        action=action,
        actor=actor,
        subject=subject,
        tenant=tenant,
        start_time=timestamp(since),
        end_time=timestamp(until),
    )
    return Listing(request, lambda response: response.entries)


def get_ledger_checkpoint(*, earlier_size: int = 0) -> Call[ledger_pb2.GetLedgerCheckpointResponse]:
    """The newest checkpoint, and the proof that it extends one of `earlier_size` entries."""
    return Call(ledger_pb2.GetLedgerCheckpointRequest(earlier_size=earlier_size), whole_response)
