"""The sign-ins that are in force: how one starts, is extended, and ends."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from rackwise._sdk.identity_calls import role_word
from rackwise.errors import AlreadyExistsError, FailedPreconditionError, PermissionDeniedError
from rackwise.facts.names import clipped
from rackwise.facts.sign_in_keys import credential_id_of
from rackwise.runtime.messages import copy_of
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.sign_in_pb2 import SignInChoice, SignInSettings
from rackwise_attestation.credentials import terms
from rackwise_attestation.credentials.issued import issued_by
from rackwise_attestation.credentials.issuer import Issuer
from rackwise_attestation.credentials.sign_in.changes import names_other_people
from rackwise_attestation.credentials.sign_in.choices import choices_of, granting_groups, grounds_of
from rackwise_attestation.credentials.sign_in.configuration import Configuration
from rackwise_attestation.credentials.sign_in.people import Person

MAX_SIGN_INS = 20_000
MAX_SIGN_INS_PER_PERSON = 32
_STEPS_PER_OUTAGE = 10
"""A sign-in's expiry moves only by this part of max_outage or more, since each move is an entry in the ledger."""


@dataclass(frozen=True, slots=True)
class Newcomer:
    """A person for whom the provider has vouched, and what they ask for."""

    person: Person
    vouched_ns: int
    choice: SignInChoice
    public_key: bytes
    lifetime_ns: int
    from_browser: bool


class Roster:
    def __init__(self, issuer: Issuer, configuration: Configuration) -> None:
        self._issuer, self._configuration = issuer, configuration
        self.by_id: dict[str, pb.Credential] = {}
        self._ids_by_name: dict[str, set[str]] = {}
        issuer.credentials.observe(self._index)

    def new_credential(self, newcomer: Newcomer) -> pb.Credential:
        """Checks it, and changes nothing."""
        person, choice, provider = newcomer.person, newcomer.choice, self._configuration.settings.provider
        if choice not in choices_of(self._configuration.settings.mappings, person.groups, choice.tenant, choice.role):
            raise PermissionDeniedError("the mapping of your group has just changed", reason="NO_MAPPING")
        if problem := terms.name_problem(person.name, choice.tenant):
            raise PermissionDeniedError(f"your {provider.user_claim} {problem}", reason="BAD_USER_NAME")
        # Jobs and quotas go by name, and some providers let people choose theirs.
        if any(each.sign_in.subject != person.subject for each in self._named(person.name)):
            raise PermissionDeniedError(
                f"another person is signed in under the name {person.name}", reason="BAD_USER_NAME"
            )
        if len(self.by_id) >= MAX_SIGN_INS and len(self._named(person.name)) < MAX_SIGN_INS_PER_PERSON:
            raise FailedPreconditionError(f"there are already {MAX_SIGN_INS} sign-ins, which is the limit")
        credential = pb.Credential(
            id=credential_id_of(newcomer.public_key),
            kind=pb.CREDENTIAL_KIND_SIGN_IN,
            holder=terms.holder_of(person.name, choice.tenant),
            role=choice.role,
            tenant=choice.tenant,
            creator=provider.issuer,
            sign_in=pb.SignIn(
                public_key=newcomer.public_key, subject=person.subject, from_browser=newcomer.from_browser
            ),
        )
        if credential.id in self._issuer.credentials.latest:
            raise AlreadyExistsError("this key belongs to another sign-in: make a new one")
        credential.sign_in.groups.extend(grounds_of(credential, person.groups, self._configuration.granting))
        max_age_ns = provider.max_age.ToNanoseconds()
        end_ns = self._issuer.clock.now_ns() + min(newcomer.lifetime_ns or max_age_ns, max_age_ns)
        credential.sign_in.end_time.FromNanoseconds(end_ns)
        credential.expire_time.FromNanoseconds(min(end_ns, newcomer.vouched_ns + provider.max_outage.ToNanoseconds()))
        return credential

    def start(self, credential: pb.Credential) -> None:
        earlier = sorted(self._named(_name_of(credential)), key=lambda each: each.create_time.ToNanoseconds())
        self._issuer.add(credential, "sign_in.started")
        if len(earlier) >= MAX_SIGN_INS_PER_PERSON:
            # A console's go first, since a long command may depend on one of the others.
            oldest = next((each for each in earlier if each.sign_in.from_browser), earlier[0])
            self.end({oldest.id: f"its holder passed the limit of {MAX_SIGN_INS_PER_PERSON} sign-ins"})

    def vouch(self, credential_id: str, person: Person, vouched_ns: int) -> None:
        """Extends or ends a sign-in by what the provider has said of its holder now."""
        stored, provider = self.by_id[credential_id], self._configuration.settings.provider
        if person.name != _name_of(stored):
            self.end({stored.id: "the person has another name now"})
        elif not (grounds := grounds_of(stored, person.groups, self._configuration.granting)):
            self.end({stored.id: f"the person is in no group that gives {role_word(stored.role)} any more"})
        else:
            credential, outage_ns = copy_of(stored), provider.max_outage.ToNanoseconds()
            credential.sign_in.groups[:] = grounds
            end_ns, until_ns = stored.sign_in.end_time.ToNanoseconds(), vouched_ns + outage_ns
            if until_ns >= min(end_ns, stored.expire_time.ToNanoseconds() + outage_ns // _STEPS_PER_OUTAGE):
                credential.expire_time.FromNanoseconds(min(end_ns, until_ns))
            if credential != stored:
                self._issuer.journal.put(self._issuer.credentials, credential, "sign_in.extended")

    def disallowed_by(self, after: SignInSettings) -> dict[str, str]:
        """The sign-ins that other settings would end, each with the reason."""
        if names_other_people(self._configuration.settings.provider, after.provider):
            return dict.fromkeys(self.by_id, "the identity provider was changed or removed")
        granting, ended = granting_groups(after.mappings), {}
        since_ns = self._issuer.clock.now_ns() - after.provider.max_age.ToNanoseconds()
        for each in self.by_id.values():
            if not grounds_of(each, each.sign_in.groups, granting):
                ended[each.id] = "its group's mapping was changed or removed"
            elif each.create_time.ToNanoseconds() <= since_ns:
                ended[each.id] = "it is older than max_age"
        return ended

    def shorten(self) -> None:
        """Holds the sign-ins, and the tokens that were made with them, to a max_age or max_outage that is lower now."""
        provider, issuer = self._configuration.settings.provider, self._issuer
        latest_ns = issuer.clock.now_ns() + provider.max_outage.ToNanoseconds()
        shortened = []
        for stored in self.by_id.values():
            last_ns = stored.create_time.ToNanoseconds() + provider.max_age.ToNanoseconds()
            credential, end_ns = copy_of(stored), min(stored.sign_in.end_time.ToNanoseconds(), last_ns)
            credential.sign_in.end_time.FromNanoseconds(end_ns)
            credential.expire_time.FromNanoseconds(min(stored.expire_time.ToNanoseconds(), end_ns, latest_ns))
            if credential != stored:
                shortened.append(credential)
        for credential in [*shortened, *self._outlasting(shortened)]:
            action = "sign_in.shortened" if credential.id in self.by_id else "token.shortened"
            issuer.journal.put(issuer.credentials, credential, action)

    def end(self, reasons: Mapping[str, str]) -> None:
        """By id. The tokens that were made with them end too, or a person who has left could stay in through one."""
        ended, issuer = [copy_of(self.by_id[each]) for each in reasons], self._issuer
        if ended:
            issuer.revoke(issued_by(ended, issuer.credentials.latest.values(), spared_id=""))
        for credential in ended:
            credential.sign_in.end_reason = clipped(reasons[credential.id])
            issuer.journal.put(issuer.credentials, credential, "sign_in.ended", removed=True)

    def _outlasting(self, makers: Iterable[pb.Credential]) -> Iterator[pb.Credential]:
        made_by: dict[str, list[pb.Credential]] = {}
        for each in self._issuer.credentials.latest.values():
            if each.creator_id and each.kind == pb.CREDENTIAL_KIND_TOKEN:
                made_by.setdefault(each.creator_id, []).append(each)
        left = list(makers)
        while left:
            maker = left.pop()
            for token in map(copy_of, made_by.get(maker.id, ())):
                if token.expire_time.ToNanoseconds() > maker.expire_time.ToNanoseconds():
                    token.expire_time.CopyFrom(maker.expire_time)
                    left.append(token)
                    yield token

    def _named(self, name: str) -> list[pb.Credential]:
        return [self.by_id[each] for each in self._ids_by_name.get(name, ())]

    def _index(self, before: pb.Credential | None, after: pb.Credential | None) -> None:
        if before is not None and before.kind == pb.CREDENTIAL_KIND_SIGN_IN:
            del self.by_id[before.id]
            self._ids_by_name[name := _name_of(before)].discard(before.id)
            if not self._ids_by_name[name]:
                del self._ids_by_name[name]
        if after is not None and after.kind == pb.CREDENTIAL_KIND_SIGN_IN:
            self.by_id[after.id] = after
            self._ids_by_name.setdefault(_name_of(after), set()).add(after.id)


def _name_of(credential: pb.Credential) -> str:
    return credential.holder.rpartition("/")[2]
