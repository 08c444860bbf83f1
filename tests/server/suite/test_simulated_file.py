"""What `up --simulate` sets from its file, when one file has pools, guarantees, prices and sign-in together."""

import pytest

from rackwise import GroupMapping, InvalidArgumentError
from rackwise_server.backups.keys import read_keys
from tests.secure import everything, open_site

FLEET = {
    "nodes": [{"name": "n", "count": 2, "gpus": 4, "model": "H100-80GB"}],
    "tenants": [{"name": "research", "guarantees": {"default": 8}}],
    "currency": "EUR",
    "prices": [{"amount": "2"}],
    "sign_in": {"groups": [{"group": "ml", "tenant": "research"}]},
}


async def test_a_restart_sets_the_parts_that_have_changed_and_undoes_no_other(tmp_path):
    async def guarantees():
        (status,) = await everything(site.client().list_tenants(tenant="research"))
        return {each.pool: each.guaranteed_gpu_milli for each in status.guarantees}

    async with open_site(tmp_path) as site:
        await site.up(FLEET)
        assert await guarantees() == {"default": 8000}
        await site.client().apply_sign_in_settings(remove=[GroupMapping(group="ml", tenant="research")])
        await site.stop("up")
        tenants = [{"name": "research", "guarantees": {"default": 4, "lab": 4}}, {"name": "apps"}]
        changed = FLEET | {"pools": [{"name": "lab", "nodes": ["n1"]}], "tenants": tenants}
        await site.up(changed)
        assert await guarantees() == {"default": 4000, "lab": 4000}
        assert not (await site.client().get_sign_in_settings()).settings.mappings
        assert {each.name for each in site.state.glob("simulated-*")} <= read_keys(site.settings()).keys()
        await site.stop("up")
        with pytest.raises(InvalidArgumentError, match=r"fleet.yaml, line \d+: there is no tenant aps"):
            await site.up(changed | {"sign_in": {"groups": [{"group": "web", "tenant": "aps"}]}})
