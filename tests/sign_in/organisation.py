"""A Rackwise in the test's own process that trusts the provider, and the steps by which people sign in to it."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rackwise import GroupMapping, Tenant, UnauthenticatedError, new_sign_in_key
from rackwise_attestation.credentials.sign_in import checks
from tests.secure import everything, open_site, until
from tests.sign_in.identity_provider import REDIRECT_URI

MAPPINGS = [
    GroupMapping(group="ml", tenant="research"),
    GroupMapping(group="ml-leads", tenant="research", role="ROLE_TENANT_ADMIN"),
    GroupMapping(group="web", tenant="apps"),
    GroupMapping(group="ops", role="ROLE_OPERATOR"),
]
CHECK_SECONDS = 300


class Organisation:
    def __init__(self, site, provider):
        self.site, self.provider, self.admin = site, provider, site.client()

    async def reset(self):
        await self.admin.apply_sign_in_settings(remove_provider=True)
        await self.admin.apply_tenants([Tenant(name="research"), Tenant(name="apps")])
        await self.admin.apply_sign_in_settings(self.provider.settings(), MAPPINGS, prune=True)
        return self

    async def begin(self, name, *, browser=False, deny=False):
        """Returns a client with a new key, the flow, and what the provider sent the browser back with."""
        client = self.site.client(new_sign_in_key(), retry_seconds=0)
        begun = await client.begin_sign_in(redirect_uri=REDIRECT_URI * browser)
        return client, begun.flow_id, await asyncio.to_thread(self.provider.visit, begun.url, name, deny=deny)

    async def sign_in(self, name, *, browser=False, deny=False, **choice):
        client, flow_id, query = await self.begin(name, browser=browser, deny=deny)
        answer = await client.finish_sign_in(flow_id, client.credentials.token, redirect_query=query, **choice)
        assert answer.HasField("credential"), answer
        return client

    def pass_time(self, seconds=CHECK_SECONDS):
        self.site.clock.seconds += seconds

    async def extended(self, client, seconds=2 * 3600):
        """Moves the clock on, and returns once the provider has vouched for the client's sign-in again."""
        before = (await client.who_am_i()).expire_time.seconds

        async def has_moved():
            return (await client.who_am_i()).expire_time.seconds > before

        self.pass_time(seconds)
        await until(has_moved)

    async def ended(self, client):
        async def is_refused():
            try:
                await client.who_am_i()
            except UnauthenticatedError as error:
                return error.reason == "BAD_CREDENTIAL"

        await until(is_refused)

    async def problem(self):
        async def reported():
            return (await self.admin.get_sign_in_settings()).provider_problem

        return await until(reported)

    async def holders(self):
        return [each.holder for each in await everything(self.admin.list_sign_ins())]


@asynccontextmanager
async def quick_site(folder, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checks, "TICK_SECONDS", 0.02)
        async with open_site(folder, **settings) as site:
            yield site
