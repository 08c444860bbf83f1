"""Asks the provider about each person who is signed in, in the background, so that no call waits for it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from sqlalchemy.exc import SQLAlchemyError

from rackwise.errors import RackwiseError, UnauthenticatedError, UnavailableError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1.credential_pb2 import Credential
from rackwise_attestation.credentials.issuer import Issuer, has_ended
from rackwise_attestation.credentials.sign_in.configuration import Configuration
from rackwise_attestation.credentials.sign_in.people import failed
from rackwise_attestation.credentials.sign_in.roster import Roster
from rackwise_attestation.credentials.sign_in.vault import Vault

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
RETRY_SECONDS = 30
CHECKS_AT_ONCE = 16


class Checks:
    def __init__(self, issuer: Issuer, configuration: Configuration, roster: Roster, vault: Vault) -> None:
        self._issuer, self._configuration, self._roster, self._vault = issuer, configuration, roster, vault
        self.problem = ""
        """Why the last check had no answer."""
        self._outage = OutageLog("check the sign-ins with the identity provider")
        self._tried: dict[str, tuple[int, bool]] = {}  # When, and whether it was answered. A start checks them all.
        issuer.credentials.observe_commits(self._note_commit, from_now=True)

    def note_start(self, credential_id: str, vouched_ns: int) -> None:
        self._tried[credential_id] = vouched_ns, True
        self.problem = ""  # The provider has just answered.

    def note_end(self, credential_id: str) -> None:
        self._tried.pop(credential_id, None)
        self._vault.forget(credential_id)

    async def keep_checking(self) -> NoReturn:
        with suppress(UnavailableError, SQLAlchemyError):  # What a crash left is then removed by the next start.
            for left in await self._vault.stored_ids() - self._roster.by_id.keys() - self._tried.keys():
                self._vault.forget(left)
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if due := self._due():
                remaining = iter(due)
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(len(due), CHECKS_AT_ONCE)):
                        group.create_task(self._check_each(remaining))
            with suppress(UnavailableError):
                await self._vault.save()

    def _due(self) -> list[str]:
        interval_ns = self._configuration.settings.provider.check_interval.ToNanoseconds()
        retry_ns, now_ns = min(interval_ns, RETRY_SECONDS * NS_PER_SECOND), self._issuer.clock.now_ns()
        due = []
        for credential_id in self._roster.by_id:
            tried_ns, was_answered = self._tried.get(credential_id, (0, False))
            # A clock that was set back must not put the checks off.
            if not 0 <= now_ns - tried_ns < (interval_ns if was_answered else retry_ns):
                due.append(credential_id)
        return due

    async def _check_each(self, credential_ids: Iterator[str]) -> None:
        for credential_id in credential_ids:
            if not self._stands(credential_id):
                continue
            began_ns = self._issuer.clock.now_ns()
            self._tried[credential_id] = began_ns, False
            try:
                await self._check(self._roster.by_id[credential_id], began_ns)
                await self._issuer.journal.settled()
            except Exception as error:  # Whatever a provider sends, it must not stop the control plane.
                self.problem = error.message if isinstance(error, RackwiseError) else f"{type(error).__name__} arose"
                self._outage.failed(UnavailableError(self.problem))
            else:
                self.problem = ""
                self._outage.worked()
                if credential_id in self._tried:
                    self._tried[credential_id] = began_ns, True

    async def _check(self, credential: Credential, began_ns: int) -> None:
        provider = await self._configuration.provider()
        try:
            if not (refresh_token := await self._vault.refresh_token(credential.id)):
                raise failed("its refresh token is lost, as after a change of the certificate authority")
            if not self._stands(credential.id):  # The provider may be another by now, which must not get the token.
                return
            tokens = await provider.refresh(refresh_token)
            if tokens.refresh_token not in ("", refresh_token) and self._stands(credential.id):
                await self._vault.keep(credential.id, tokens.refresh_token)
            person = await provider.person(tokens, subject=credential.sign_in.subject)
        except UnauthenticatedError as refusal:
            if self._stands(credential.id):
                log.info("a sign-in has ended", extra={"holder": credential.holder, "cause": refusal.message})
                self._roster.end({credential.id: refusal.message})
        else:
            if self._stands(credential.id):
                self._roster.vouch(credential.id, person, began_ns)

    def _stands(self, credential_id: str) -> bool:
        credential = self._roster.by_id.get(credential_id)
        return credential is not None and not has_ended(credential, self._issuer.clock.now_ns())

    def _note_commit(self, before: Credential | None, after: Credential) -> None:
        if before is not None and before.HasField("sign_in") and after.id not in self._issuer.credentials.committed:
            self.note_end(after.id)
