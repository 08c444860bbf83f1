"""The stored sign-in settings, and the client of the provider that they name."""

import asyncio
from collections.abc import Callable, Set
from typing import TYPE_CHECKING

from rackwise.errors import FailedPreconditionError
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_attestation.credentials.sign_in.choices import granting_groups
from rackwise_attestation.credentials.sign_in.vault import Vault

if TYPE_CHECKING:
    from rackwise_attestation.credentials.sign_in.provider import Provider


class Configuration:
    def __init__(self, journal: Journal, stored: Collection[pb.SignInSettings], vault: Vault, clock: Clock) -> None:
        self._journal, self._stored, self._vault, self._clock = journal, stored, vault, clock
        self.settings = pb.SignInSettings()
        self.granting = granting_groups(())
        self._provider: Provider | None = None
        stored.observe(self._note)

    def opened(self) -> pb.SignInSettings:
        """With the client secret in the clear, as the rules take them."""
        opened = pb.SignInSettings(mappings=self.settings.mappings)
        if self.settings.HasField("provider"):
            opened.provider.CopyFrom(self._opened_provider())
        return opened

    def store(self, opened: pb.SignInSettings) -> None:
        stored, secret = copy_of(opened), opened.provider.client_secret
        if secret:
            is_new = secret != self._opened_provider().client_secret
            since = timestamp(self._clock.now_ns()) if is_new else self.settings.provider.client_secret_time
            stored.provider.client_secret_time.CopyFrom(since)
            stored.provider.client_secret, stored.sealed_client_secret = "", self._vault.seal_client_secret(secret)
        self._journal.put(self._stored, stored, "sign_in_settings.changed")

    def unmap(self, tenants: Set[str]) -> None:
        left = copy_of(self.settings)
        left.ClearField("mappings")
        left.mappings.extend(each for each in self.settings.mappings if each.tenant not in tenants)
        if left != self.settings:
            self._journal.put(self._stored, left, "sign_in_settings.changed")

    def hold(self, which: Callable[[pb.GroupMapping], object]) -> None:
        self._mark(which, held=True)

    def confirm(self) -> None:
        self._mark(lambda _: True, held=False)

    async def provider(self) -> "Provider":
        """The same one for as long as the provider's settings stay the same."""
        while self._provider is None:
            if not self.settings.HasField("provider"):
                raise FailedPreconditionError("this Rackwise has no identity provider", reason="NO_PROVIDER")
            made = await self.client_of(wanted := self._opened_provider())
            if self._provider is None and wanted == self._opened_provider():
                self._provider = made
        return self._provider

    def is_current(self, provider: "Provider") -> bool:
        return provider is self._provider

    async def client_of(self, settings: pb.IdentityProvider) -> "Provider":
        def make() -> "Provider":
            from rackwise_attestation.credentials.sign_in.provider import Provider

            return Provider(settings, self._clock)

        # Its libraries and the TLS authorities are slow to load, so that is left until now, and holds up no grant.
        return await asyncio.to_thread(make)

    def _opened_provider(self) -> pb.IdentityProvider:
        provider = copy_of(self.settings.provider)
        provider.ClearField("client_secret_time")
        provider.client_secret = self._vault.open_client_secret(self.settings.sealed_client_secret)
        return provider

    def _mark(self, which: Callable[[pb.GroupMapping], object], *, held: bool) -> None:
        marked = copy_of(self.settings)
        for mapping in filter(which, marked.mappings):
            mapping.held = held
        if marked != self.settings:
            self._journal.put(self._stored, marked, "sign_in_settings.held" if held else "sign_in_settings.confirmed")

    def _note(self, _before: pb.SignInSettings | None, after: pb.SignInSettings | None) -> None:
        self.settings = after or pb.SignInSettings()
        self.granting = granting_groups(self.settings.mappings)
        if self._provider and self._provider.settings != self._opened_provider():
            self._provider = None
