"""Private pools on the command line: what opens their cards, and what a tenant sees of the others."""

import asyncio

import pytest

from tests.deployments import Embedded
from tests.secure import open_site

FLEET = {
    "nodes": [{"name": "n", "count": 3, "gpus": 1, "model": "H100-80GB", "labels": {"team": "a"}}],
    "pools": [{"name": "p", "tenant": "acme", "selector": "team=a"}],
}


@pytest.mark.slow
def test_a_private_pools_cards_are_opened_only_by_a_step_that_names_them(cli, tmp_path, monkeypatch):
    def granted_to_others():
        return cli("allocate", "j", "--dry-run").status == 0

    with Embedded(tmp_path, FLEET) as suite:
        monkeypatch.setenv("RACKWISE_SERVER", suite.address)
        assert "rackwise pools remove p --release-gpus" in cli("pools", "remove", "p").err
        assert cli("pools", "set", "p", "-l", "team=b").status == 1
        assert cli("label", "n1", "team=").status == 0
        assert not granted_to_others()
        assert "GPUs of n1 have slipped out of pool p" in cli("pools").err
        assert cli("pools", "drop", "p", "n1").status == 0
        assert granted_to_others()
        assert cli("pools", "remove", "p", "--release-gpus").status == 0
        assert cli("pools").rows()[1].startswith("default 3 of 3")
        assert suite.violations() == []


async def test_a_tenant_sees_the_hidden_figures_of_a_shared_pool_as_dashes(cli, tmp_path, monkeypatch):
    async with open_site(tmp_path) as site:
        await site.up()
        monkeypatch.setenv("RACKWISE_TOKEN", await site.token("ana", "tenant-user", tenant="acme"))
        where = "--server", site.addresses["scheduler"], "--state", site.state
        assert (await asyncio.to_thread(cli, "pools", *where)).rows()[1].startswith("default - - 0 - shared")
