"""The servicer of CredentialService."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from rackwise.errors import FailedPreconditionError, PermissionDeniedError, UnavailableError, invalid_field, missing
from rackwise.facts.names import check_count, check_id, check_text, nearest, quoted
from rackwise.facts.sign_in_keys import credential_id_in
from rackwise.facts.tokens import token_hash, with_authority
from rackwise.limits import MAX_BATCH_SIZE, MAX_ID_BYTES
from rackwise.runtime.access.callers import Permission, caller_may, own_tenant, the_caller
from rackwise.runtime.identity.authenticators import KnownCredentials, without_hash
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.watch.watches import watch
from rackwise.v1 import credential_pb2 as pb
from rackwise_attestation.credentials import terms
from rackwise_attestation.credentials.authority import read_request
from rackwise_attestation.credentials.followers import Followers
from rackwise_attestation.credentials.issued import issued_by, rests_on_sign_in
from rackwise_attestation.credentials.issuer import Issuer, has_ended
from rackwise_attestation.credentials.members import Members
from rackwise_attestation.credentials.sign_in.configuration import Configuration


@dataclass(frozen=True, slots=True)
class CredentialServicer:
    issuer: Issuer
    followers: Followers
    known: KnownCredentials
    members: Members
    sign_in: Configuration
    check_tenant: Callable[[str], Awaitable[None]]
    peer_addresses: Callable[[], dict[str, str]]

    async def CreateToken(self, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        check_text("request_id", request.request_id, MAX_ID_BYTES)
        wanted = terms.new_token(request, the_caller(), self.issuer.clock.now_ns())
        if wanted.tenant and not the_caller().tenant:
            await self.check_tenant(wanted.tenant)
        credential, token = self._add(wanted, request.request_id)
        await self.followers.spread()  # So that it works everywhere as soon as its holder has it.
        return pb.CreateTokenResponse(credential=without_hash(credential), token=token, ca_pem=self._ca_pem())

    async def CreateJoinToken(self, request: pb.CreateJoinTokenRequest) -> pb.CreateJoinTokenResponse:
        def invite() -> tuple[pb.Credential, str]:
            if request.unless_revoked:
                self.members.require_not_barred(wanted)
            made = self._add(wanted, request.request_id)
            self.members.unbar(wanted)
            return made

        check_text("request_id", request.request_id, MAX_ID_BYTES)
        wanted = terms.new_join_token(request, the_caller(), self.issuer.clock.now_ns())
        credential, token = await self.issuer.journal.durably(invite)
        join_token = with_authority(token, self._ca_pem())
        return pb.CreateJoinTokenResponse(
            credential=without_hash(credential), join_token=join_token, peer_addresses=self.peer_addresses()
        )

    async def Join(self, request: pb.JoinRequest) -> pb.JoinResponse:
        token = self.issuer.live(the_caller().credential_id)
        terms.check_joiner(token, request)
        earlier = self.members.certificates_of(token)
        chain_pem = self.issuer.join(token.id, read_request(request.certificate_request_pem))
        for joined_id in self.members.certificates_of(token) - earlier:
            self.members.note_join(joined_id, earlier)
            await self.issuer.journal.settled()
            await self.members.replace_if_idle(joined_id)
        await self.followers.spread()
        return pb.JoinResponse(chain_pem=chain_pem.decode())

    async def RenewCertificate(self, request: pb.RenewCertificateRequest) -> pb.RenewCertificateResponse:
        wanted = read_request(request.certificate_request_pem)
        chain_pem = await self.issuer.journal.durably(lambda: self.issuer.renew(the_caller().credential_id, wanted))
        return pb.RenewCertificateResponse(chain_pem=chain_pem.decode())

    async def ListCredentials(self, request: pb.ListCredentialsRequest) -> pb.ListCredentialsResponse:
        tenant, now_ns = own_tenant(request.tenant), self.issuer.clock.now_ns()
        by_holder = {
            f"{each.holder} {each.id}": each
            for each in self.issuer.credentials.committed.values()
            if tenant in ("", each.tenant)
            and request.role in (pb.ROLE_UNSPECIFIED, each.role)
            and request.kind in (pb.CREDENTIAL_KIND_UNSPECIFIED, each.kind)
            and not (each.joined_key_sha256 or has_ended(each, now_ns))
        }
        page, token = Pager(request).take_from(by_holder)
        return pb.ListCredentialsResponse(credentials=map(without_hash, page), next_page_token=token)

    async def RevokeCredentials(self, request: pb.RevokeCredentialsRequest) -> pb.RevokeCredentialsResponse:
        check_id("id_or_holder", request.id_or_holder)
        caller, name, leaked = the_caller(), request.id_or_holder, token_hash(request.id_or_holder)
        name = credential_id_in(name) or name
        found = [
            each
            for each in self.issuer.credentials.latest.values()
            if (name in (each.id, each.holder) or leaked == each.token_sha256) and terms.may_see(caller, each)
        ]
        if request.only_sign_ins:
            found = [each for each in found if each.kind == pb.CREDENTIAL_KIND_SIGN_IN]
        for credential in found:
            terms.check_may_revoke(caller, credential)
        if not request.keep_issued:
            holder = name if not request.only_sign_ins and any(each.holder == name for each in found) else ""
            found += issued_by(found, self.issuer.credentials.latest.values(), caller.credential_id, holder)
        # A token that had lost its link to its sign-in would go on after its maker has left the group.
        stored, ids = self.issuer.credentials.latest, {each.id for each in found}
        if signed_in := [each for each in found if rests_on_sign_in(each, stored)]:
            found += [each for each in issued_by(signed_in, stored.values(), spared_id="") if each.id not in ids]
        self.issuer.revoke(found)
        self.members.bar(found)
        self.followers.forget(found)
        # The scheduler hears of a revoked node from inventory.
        required = {"scheduler", "inventory"} if any(each.role == pb.ROLE_NODE for each in found) else {"scheduler"}
        lagging = await self.followers.spread(required)
        if not await self.known.settle():
            lagging.add("scheduler")
        return pb.RevokeCredentialsResponse(
            credentials=[without_hash(each) for each in found if not each.joined_key_sha256],
            enforced=required.isdisjoint(lagging),
            unconfirmed_services=sorted(lagging),
        )

    async def ConfirmTokens(self, request: pb.ConfirmTokensRequest) -> pb.ConfirmTokensResponse:
        check_count("ids_or_holders", request.ids_or_holders, MAX_BATCH_SIZE)
        if request.all == bool(request.ids_or_holders):
            raise invalid_field("ids_or_holders", "or all is required, and not both")
        visible = [each for each in self.issuer.credentials.latest.values() if terms.may_see(the_caller(), each)]
        named = visible if request.all else _named(request.ids_or_holders, visible)
        confirmed = [copy_of(each) for each in named if each.held]
        for token in confirmed:
            token.held = False
            self.issuer.journal.put(self.issuer.credentials, token, "token.confirmed")
        if request.all and caller_may(Permission.CONFIGURE_SIGN_IN):
            self.sign_in.confirm()
        await self.followers.spread()
        return pb.ConfirmTokensResponse(credentials=map(without_hash, confirmed))

    async def RevokeTenantTokens(self, request: pb.RevokeTenantTokensRequest) -> pb.RevokeTenantTokensResponse:
        self._require_scheduler("ends a tenant's tokens, when it removes the tenant")
        tenants = set(request.tenants) - {""}
        self.issuer.revoke([each for each in self.issuer.credentials.latest.values() if each.tenant in tenants])
        self.sign_in.unmap(tenants)  # Or their groups would get into a later tenant of the same name.
        await self.followers.spread()
        return pb.RevokeTenantTokensResponse()

    async def HoldTenantTokens(self, _request: pb.HoldTenantTokensRequest) -> pb.HoldTenantTokensResponse:
        self._require_scheduler("holds the tenants' tokens, when it has lost its store")
        self.issuer.hold(each for each in self.issuer.credentials.latest.values() if each.tenant)
        self.sign_in.hold(lambda mapping: mapping.tenant)  # Or signing in again would get round the hold.
        if "scheduler" in await self.followers.spread({"scheduler"}):
            raise UnavailableError("the tokens are held, but the scheduler's copy of them has not caught up")
        return pb.HoldTenantTokensResponse()

    async def WatchCredentials(
        self, request: pb.WatchCredentialsRequest
    ) -> AsyncGenerator[pb.WatchCredentialsResponse]:
        async for position, changes in watch(self.issuer.journal, self.issuer.credentials, request):
            yield pb.WatchCredentialsResponse(
                position=position,
                changes=[pb.CredentialChange(event=event, credential=each) for event, each in changes],
            )

    async def AcknowledgeCredentials(
        self, request: pb.AcknowledgeCredentialsRequest
    ) -> pb.AcknowledgeCredentialsResponse:
        follower = self.issuer.live(the_caller().credential_id)
        return pb.AcknowledgeCredentialsResponse(latest=self.followers.acknowledge(follower, request.acknowledgement))

    def _require_scheduler(self, what: str) -> None:
        if "scheduler" not in self.issuer.live(the_caller().credential_id).services:
            raise PermissionDeniedError(f"only the scheduler {what}")

    def _add(self, wanted: pb.Credential, request_id: str) -> tuple[pb.Credential, str]:
        if wanted.creator_id:
            self.issuer.live(wanted.creator_id)  # Or a token made just as its maker was revoked would escape.
        return self.issuer.add_token(wanted, request_id)

    def _ca_pem(self) -> str:
        return self.issuer.authority.pem().decode()


def _named(names: Iterable[str], credentials: Sequence[pb.Credential]) -> list[pb.Credential]:
    wanted, holders = set(names), {each.holder for each in credentials}
    for name in sorted(wanted - holders - {each.id for each in credentials}):
        check_id("ids_or_holders", name)
        raise missing(
            "credential", f"no credential in force has the id or holder {quoted(name)}{nearest(name, holders)}"
        )
    return [each for each in credentials if each.id in wanted or each.holder in wanted]


class NoCredentials:
    """Serves under --insecure, where anyone on the host could make a token that would count after a secure start."""

    def __getattr__(self, _method: str) -> Callable[[Any], NoReturn]:
        def refuse(_request: Any) -> NoReturn:
            raise FailedPreconditionError("this server runs with --insecure, so it has no credentials")

        return refuse
