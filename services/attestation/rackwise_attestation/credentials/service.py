"""Puts the credentials together, and gives their own process what others get by joining."""

import logging
from collections.abc import Collection, Sequence

from rackwise._sdk.credentials import ADMIN_TOKEN_FILE
from rackwise.addresses import DEFAULT_ADDRESSES
from rackwise.private_files import replace_file
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.authenticators import KnownCredentials
from rackwise.runtime.identity.own_certificate import OwnCertificate
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.startup import StartupError
from rackwise.runtime.timing.clock import Clock, every
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1 import sign_in_pb2
from rackwise_attestation.bookings import Bookings
from rackwise_attestation.credentials import terms
from rackwise_attestation.credentials.api import CredentialServicer, NoCredentials
from rackwise_attestation.credentials.authority import Authority, open_authority, read_request
from rackwise_attestation.credentials.followers import Followers
from rackwise_attestation.credentials.issuer import Issuer, has_ended
from rackwise_attestation.credentials.members import Members
from rackwise_attestation.credentials.settings import CredentialSettings
from rackwise_attestation.credentials.sign_in.api import SignInServicer
from rackwise_attestation.credentials.sign_in.checks import Checks
from rackwise_attestation.credentials.sign_in.configuration import Configuration
from rackwise_attestation.credentials.sign_in.flows import Flows
from rackwise_attestation.credentials.sign_in.roster import Roster
from rackwise_attestation.credentials.sign_in.vault import Vault
from rackwise_attestation.credentials.store import (
    MIGRATIONS,
    barred_collection,
    credential_collection,
    sign_in_settings_collection,
)

log = logging.getLogger(__name__)

_DESCRIPTOR = pb.DESCRIPTOR.services_by_name["CredentialService"]
_SIGN_IN = sign_in_pb2.DESCRIPTOR.services_by_name["SignInService"]
_TIDY_SECONDS = 30.0

INSECURE = Service([(_DESCRIPTOR, NoCredentials()), (_SIGN_IN, NoCredentials())])


def standby_certificate(settings: CredentialSettings, clock: Clock, hosts: Sequence[str]) -> OwnCertificate:
    """A standby cannot store a credential, so this one is good for a server, and names no caller that anyone knows."""
    authority, key = _authority(settings, clock), certificates.new_key()
    credential = pb.Credential(id="standby", holder="standby", role=pb.ROLE_SERVICE)
    credential.expire_time.FromNanoseconds(authority.end_ns())
    request = read_request(certificates.request_pem(key, hosts))
    return OwnCertificate(key, authority.issue(credential, request, clock.now_ns()), hosts)


def _authority(settings: CredentialSettings, clock: Clock) -> Authority:
    try:
        return open_authority(settings, clock.now_ns())
    except OSError as error:
        raise StartupError(f"cannot keep the certificate authority in {settings.state}: {error.strerror}") from None


class Credentials:
    def __init__(self, settings: CredentialSettings, surroundings: Surroundings, hosted: Collection[str]) -> None:
        clock, collection, barred = surroundings.clock, credential_collection(), barred_collection()
        authority, sign_in_settings = _authority(settings, clock), sign_in_settings_collection()
        journal = surroundings.open_journal("credentials", MIGRATIONS, [collection, barred, sign_in_settings])
        self.issuer = Issuer(journal, collection, authority, clock, settings.certificate_seconds)
        self.known = KnownCredentials(authority.chain[0], clock)
        collection.observe_commits(lambda before, after: self.known.apply(before, collection.committed.get(after.id)))
        followers = Followers(journal, hosted, clock, settings.enforce_timeout_seconds)
        self._members = Members(self.issuer, barred)
        vault, flows = Vault(journal, authority), Flows(clock)
        self._sign_in = Configuration(journal, sign_in_settings, vault, clock)
        roster = Roster(self.issuer, self._sign_in)
        checks = Checks(self.issuer, self._sign_in, roster, vault)
        servicer = CredentialServicer(
            self.issuer, followers, self.known, self._members, self._sign_in, self._check_tenant, self._peer_addresses
        )
        of_sign_in = SignInServicer(
            self.issuer, followers, self._sign_in, roster, flows, checks, vault, self._check_tenant
        )
        self.service = Service(
            servicers=[(_DESCRIPTOR, servicer), (_SIGN_IN, of_sign_in)],
            background=[
                journal.supervise,
                lambda: every(_TIDY_SECONDS, self.issuer.tidy),
                self._members.keep_replacing,
                lambda: every(_TIDY_SECONDS, flows.tidy),
                checks.keep_checking,
            ],
        )
        self.close = journal.close
        self._settings = settings

    def connect(self, peers: Peers) -> None:
        """Its own process can call the others only once it has had a certificate from here."""
        self._members.peers, self._bookings, self._peers = peers, Bookings(peers), peers

    def _peer_addresses(self) -> dict[str, str]:
        """The setting comes first, since it also has the standbys of the services in this process."""
        known = {service: self._peers.address_of(service) for service in DEFAULT_ADDRESSES}
        return known | {str(service): address for service, address in self._settings.peer_addresses.items()}

    async def _check_tenant(self, tenant: str) -> None:
        await self._bookings.check_tenant(tenant)

    async def own_certificate(
        self, *, nodes: Sequence[str] = (), services: Sequence[str] = (), hosts: Sequence[str] = ()
    ) -> OwnCertificate:
        """Its key is never stored, since the next start can make another."""
        key = certificates.new_key()
        request = read_request(certificates.request_pem(key, hosts))
        member = terms.member(nodes, services)
        barred = set(self._members.barred_among(member))
        if admitted := [node for node in nodes if f"node:{node}" not in barred]:
            member = terms.member(admitted, services)
        if admitted or services:
            chain_pem = self.issuer.certify_own(member, request)
        else:
            # A restart must not undo a revocation, so this certificate names a credential that nobody knows.
            log.warning("this host's node was revoked; make a join token for it and restart to let it back in")
            member.id = "revoked"
            member.expire_time.FromNanoseconds(self.issuer.authority.end_ns())
            chain_pem = self.issuer.authority.issue(member, request, self.issuer.clock.now_ns())
        await self.issuer.journal.settled()
        return OwnCertificate(key, chain_pem, hosts)

    async def ensure_admin(self) -> None:
        """Makes an admin's token when there is none, and not merely because its file was moved to a safer place."""
        issuer, path = self.issuer, self._settings.state / ADMIN_TOKEN_FILE
        await self._hold_restored_tokens()
        admins = [
            each
            for each in issuer.credentials.latest.values()
            if each.role == pb.ROLE_ADMIN and not each.HasField("sign_in")
        ]
        if self._settings.new_admin_token:
            issuer.revoke([each for each in admins if each.creator == "credentials"])
        elif not all(each.held or has_ended(each, issuer.clock.now_ns()) for each in admins):
            return
        admin, token = issuer.add_token(
            pb.Credential(kind=pb.CREDENTIAL_KIND_TOKEN, holder="admin", role=pb.ROLE_ADMIN)
        )
        try:
            # Before the commit, so that a crash cannot leave an admin whose token nobody has.
            replace_file(path, f"{token}\n".encode())
        except OSError as error:
            issuer.revoke([admin])
            raise StartupError(f"cannot write {path}: {error.strerror}") from None
        finally:
            await issuer.journal.settled()
        log.info("made an admin's token", extra={"file": str(path)})

    async def _hold_restored_tokens(self) -> None:
        """Any of them may have been revoked or used since the backup. The first admin's is replaced."""
        issuer, journal = self.issuer, self.issuer.journal
        if journal.database.restore is None:
            return
        for token in list(issuer.credentials.latest.values()):
            if token.kind == pb.CREDENTIAL_KIND_JOIN_TOKEN or (
                token.role == pb.ROLE_ADMIN and token.creator == "credentials"
            ):
                issuer.revoke([token])
        issuer.hold(issuer.credentials.latest.values())
        self._sign_in.hold(lambda _: True)  # A mapping may have been removed since, too.
        await journal.clear_restore()
