"""The operations on sign-ins, and on the settings that allow them."""

from collections.abc import Iterable

from rackwise._sdk.identity_calls import role_if_named
from rackwise._sdk.shapes import Call, Listing, Seconds, as_list, duration, whole_response
from rackwise.errors import invalid_field
from rackwise.facts.sign_in_keys import is_sign_in_key, public_key_of, sign_flow
from rackwise.facts.tokens import read_token
from rackwise.v1 import credential_pb2
from rackwise.v1 import sign_in_pb2 as pb


def get_sign_in_options() -> Call[pb.GetSignInOptionsResponse]:
    """Whether people can sign in. It needs no credential."""
    return Call(pb.GetSignInOptionsRequest(), whole_response)


def begin_sign_in(*, redirect_uri: str = "") -> Call[pb.BeginSignInResponse]:
    """Starts the device flow, or with `redirect_uri` the code flow. Send the person to the answer's `url`."""
    return Call(pb.BeginSignInRequest(redirect_uri=redirect_uri), whole_response)


def finish_sign_in(
    flow_id: str,
    key: str,
    *,
    redirect_query: str = "",
    tenant: str = "",
    role: str = "",
    lifetime: Seconds | None = None,
) -> Call[pb.FinishSignInResponse]:
    """Registers a key from `new_sign_in_key`, whose public half alone is sent.

    The answer has the `credential`; or a `poll_interval` after which to ask again; or `choices` of tenant and role.
    """
    if not is_sign_in_key(key := read_token(key, "the key")):
        raise invalid_field("key", "must come from new_sign_in_key")
    request = pb.FinishSignInRequest(
        flow_id=flow_id,
        public_key=public_key_of(key),
        signature=sign_flow(key, flow_id),
        redirect_query=redirect_query,
        tenant=tenant,
        role=role_if_named(role),
        lifetime=duration(lifetime),
    )
    return Call(request, whole_response)


def sign_out() -> Call[pb.SignOutResponse]:
    """Ends this client's own sign-in. Its jobs go on."""
    return Call(pb.SignOutRequest(), whole_response)


def list_sign_ins(*, tenant: str = "") -> Listing[credential_pb2.Credential]:
    """Those in force, by holder."""
    request = credential_pb2.ListCredentialsRequest(tenant=tenant, kind=credential_pb2.CREDENTIAL_KIND_SIGN_IN)
    return Listing(request, lambda response: response.credentials)


def end_sign_ins(id_or_holder: str) -> Call[credential_pb2.RevokeCredentialsResponse]:
    """Ends one sign-in, or all of a holder's, and the tokens that were made with them."""
    return Call(credential_pb2.RevokeCredentialsRequest(id_or_holder=id_or_holder, only_sign_ins=True), whole_response)


def get_sign_in_settings() -> Call[pb.GetSignInSettingsResponse]:
    """The provider and the groups' mappings, without the client secret."""
    return Call(pb.GetSignInSettingsRequest(), whole_response)


def apply_sign_in_settings(
    provider: pb.IdentityProvider | None = None,
    mappings: Iterable[pb.GroupMapping] = (),
    *,
    remove: Iterable[pb.GroupMapping] = (),
    reset: str | Iterable[str] = (),
    remove_provider: bool = False,
    prune: bool = False,
    validate_only: bool = False,
) -> Call[pb.ApplySignInSettingsResponse]:
    """Sets the provider's given fields and the mappings, and ends the sign-ins that are no longer allowed.

    `reset` names fields of the provider to put back to their defaults. `remove` gives mappings to remove, and `prune`
    removes all the others.
    """
    request = pb.ApplySignInSettingsRequest(
        provider=provider,
        reset_fields=as_list(reset),
        remove_provider=remove_provider,
        mappings=mappings,
        removed_mappings=remove,
        prune=prune,
        validate_only=validate_only,
    )
    return Call(request, whole_response)
