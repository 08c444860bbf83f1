"""The servicer of SignInService."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rackwise._sdk.identity_calls import role_word
from rackwise.errors import (
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
    invalid_field,
)
from rackwise.facts.names import check_name, quoted
from rackwise.facts.sign_in_keys import credential_id_of, has_signed_flow
from rackwise.runtime.access.callers import current_caller, the_caller
from rackwise.runtime.identity.authenticators import without_secret
from rackwise.runtime.identity.roles import caller_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.v1 import sign_in_pb2 as pb
from rackwise.v1.credential_pb2 import Credential
from rackwise_attestation.credentials.followers import Followers
from rackwise_attestation.credentials.issuer import Issuer
from rackwise_attestation.credentials.sign_in import changes
from rackwise_attestation.credentials.sign_in.checks import Checks
from rackwise_attestation.credentials.sign_in.choices import RANKED_ROLES, choices_of
from rackwise_attestation.credentials.sign_in.configuration import Configuration
from rackwise_attestation.credentials.sign_in.flows import Flow, Flows
from rackwise_attestation.credentials.sign_in.people import Person, failed
from rackwise_attestation.credentials.sign_in.roster import Newcomer, Roster
from rackwise_attestation.credentials.sign_in.urls import url_problem
from rackwise_attestation.credentials.sign_in.vault import Vault

log = logging.getLogger(__name__)

_NAMES_SHOWN = 8


@dataclass(frozen=True, slots=True)
class SignInServicer:
    issuer: Issuer
    followers: Followers
    configuration: Configuration
    roster: Roster
    flows: Flows
    checks: Checks
    vault: Vault
    check_tenant: Callable[[str], Awaitable[None]]

    async def GetSignInOptions(self, _request: pb.GetSignInOptionsRequest) -> pb.GetSignInOptionsResponse:
        return pb.GetSignInOptionsResponse(issuer=self.configuration.settings.provider.issuer)

    async def BeginSignIn(self, request: pb.BeginSignInRequest) -> pb.BeginSignInResponse:
        if request.redirect_uri and (problem := url_problem(request.redirect_uri)):
            raise invalid_field("redirect_uri", problem)
        return await self.flows.begin(await self.configuration.provider(), request.redirect_uri, the_caller().address)

    async def FinishSignIn(self, request: pb.FinishSignInRequest) -> pb.FinishSignInResponse:
        if request.tenant:
            check_name("tenant", request.tenant)
        if request.role and request.role not in RANKED_ROLES:
            raise invalid_field("role", "must be admin, operator, viewer, tenant-admin or tenant-user")
        duration_ns("lifetime", request.lifetime)
        flow = self.flows.find(request.flow_id)
        # Or someone could register the key of a sign-in that has ended, and have its holder act as them.
        if not has_signed_flow(request.public_key, request.signature, request.flow_id):
            raise invalid_field("signature", "is not that of public_key for this flow_id")
        async with flow.lock:
            try:
                return await self._finish(self.flows.find(request.flow_id), request)
            except (UnauthenticatedError, PermissionDeniedError) as refusal:
                log.info("a sign-in was refused", extra={"from": the_caller().address, "cause": refusal.message})
                if isinstance(refusal, UnauthenticatedError):
                    self.flows.drop(request.flow_id)
                raise

    async def SignOut(self, _request: pb.SignOutRequest) -> pb.SignOutResponse:
        if not (caller := the_caller()).signed_in:
            raise FailedPreconditionError(f"{caller.name} has a token and no sign-in, and a token ends by revoking it")
        self.roster.end({self.issuer.live(caller.credential_id).id: "its holder signed out"})
        await self.followers.spread()
        return pb.SignOutResponse()

    async def GetSignInSettings(self, _request: pb.GetSignInSettingsRequest) -> pb.GetSignInSettingsResponse:
        settings = await self.issuer.journal.durably(lambda: without_secret(self.configuration.settings))
        problem = self.checks.problem if self.roster.by_id else ""
        return pb.GetSignInSettingsResponse(settings=settings, provider_problem=problem)

    async def ApplySignInSettings(self, request: pb.ApplySignInSettingsRequest) -> pb.ApplySignInSettingsResponse:
        before, after = self._planned(request)
        known = {"", *request.planned_tenants, *(each.tenant for each in before.mappings)}
        for tenant in sorted({each.tenant for each in request.mappings} - known):
            await self.check_tenant(tenant)
        warnings = []
        if after.HasField("provider") and after.provider != before.provider:
            warnings = await (await self.configuration.client_of(after.provider)).warnings()
        before, after = self._planned(request)  # Again, since another call may have come between.
        if caller_id := the_caller().credential_id:
            self.issuer.live(caller_id)
        ended = self.roster.disallowed_by(after)
        response = pb.ApplySignInSettingsResponse(
            differences=changes.differences(before, after),
            warnings=warnings + list(changes.warnings(before, after)),
            ended_sign_ins=len(ended),
        )
        if not request.validate_only:
            if after != before:
                self.issuer.journal.check_capacity()
                self.configuration.store(after)
                self.roster.end(ended)
                self.roster.shorten()
            response.enforced = "scheduler" not in await self.followers.spread({"scheduler"} if ended else ())
        return response

    def _planned(self, request: pb.ApplySignInSettingsRequest) -> tuple[pb.SignInSettings, pb.SignInSettings]:
        before = self.configuration.opened()
        provider = changes.next_provider(before.provider if before.HasField("provider") else None, request)
        mappings = changes.next_mappings(list(before.mappings), request)
        return before, pb.SignInSettings(provider=provider, mappings=mappings)

    async def _finish(self, flow: Flow, request: pb.FinishSignInRequest) -> pb.FinishSignInResponse:
        if not flow.is_done:
            self._require_current(flow)
            if (person := await self.flows.identify(flow, request.redirect_query)) is None:
                waiting = pb.FinishSignInResponse()
                waiting.poll_interval.FromMilliseconds(int(flow.poll_seconds * 1000))
                return waiting
            choice, *others = await self._choices(person, request)
            if others:
                return pb.FinishSignInResponse(choices=[choice, *others])
            await self._start(flow, person, choice, request)
        await self.followers.spread()  # So that it works everywhere as soon as its holder has it.
        credential = self.roster.by_id.get(credential_id_of(request.public_key))
        if credential is None or request.public_key != flow.public_key:
            raise failed("this sign-in has been used: start again")
        return pb.FinishSignInResponse(credential=credential)

    async def _choices(self, person: Person, request: pb.FinishSignInRequest) -> list[pb.SignInChoice]:
        """At least one."""
        mappings, choices = self.configuration.settings.mappings, []
        refusal: Exception = PermissionDeniedError(_why_not(person, request, list(mappings)), reason="NO_MAPPING")
        for choice in choices_of(mappings, person.groups, request.tenant, request.role):
            try:
                if choice.tenant:
                    await self.check_tenant(choice.tenant)
            except NotFoundError:
                # In words of its own, since the scheduler's would name other tenants.
                problem = f"tenant {choice.tenant}, which your group maps to, has been removed or was never set"
                refusal = PermissionDeniedError(problem, reason="UNKNOWN_TENANT")
            else:
                choices.append(choice)
        if not choices:
            raise refusal
        return choices

    async def _start(self, flow: Flow, person: Person, choice: pb.SignInChoice, asked: pb.FinishSignInRequest) -> None:
        def checked() -> Credential:
            self._require_current(flow)
            return self.roster.new_credential(newcomer)

        if not (refresh_token := flow.tokens.refresh_token if flow.tokens else ""):
            raise failed(
                "the identity provider gave no refresh token, without which Rackwise could not learn that you have "
                "left: an admin must allow its client the refresh_token grant and the offline_access scope"
            )
        lifetime_ns = asked.lifetime.ToNanoseconds()
        newcomer = Newcomer(person, flow.vouched_ns, choice, asked.public_key, lifetime_ns, bool(flow.redirect_uri))
        credential_id = checked().id
        self.checks.note_start(credential_id, flow.vouched_ns)
        try:
            await self.vault.keep(credential_id, refresh_token)  # First, so that no sign-in is ever without it.
            credential = checked()
            anonymous = current_caller.set(caller_of(credential))  # The ledger then names the person.
            try:
                self.roster.start(credential)
            finally:
                current_caller.reset(anonymous)
            flow.is_done, flow.public_key, flow.tokens = True, asked.public_key, None
            await self.issuer.journal.settled()
        finally:
            if credential_id not in self.roster.by_id:
                self.checks.note_end(credential_id)

    def _require_current(self, flow: Flow) -> None:
        if not self.configuration.is_current(flow.provider):
            raise failed("the identity provider's settings have changed meanwhile: start again")


def _why_not(person: Person, request: pb.FinishSignInRequest, mappings: list[pb.GroupMapping]) -> str:
    name = quoted(person.name)
    if choices := choices_of(mappings, person.groups):
        offered = ", ".join(role_word(each.role) + f" in {each.tenant}" * bool(each.tenant) for each in choices)
        asked = [role_word(request.role) if request.role else "role", request.tenant and f"in {request.tenant}"]
        return f"the groups of {name} give no {' '.join(filter(None, asked))}, but only {offered}"
    if any(each.group in person.groups for each in mappings):
        return f"the mappings of the groups of {name} are held until an admin runs `rackwise identity confirm --all`"
    groups = ", ".join(map(quoted, sorted(person.groups)[:_NAMES_SHOWN])) + ", ..." * (
        len(person.groups) > _NAMES_SHOWN
    )
    return f"{name} is in no group that has access to Rackwise; the identity provider lists {groups or 'none'}"
