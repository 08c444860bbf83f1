"""Tenants' registry logins, with a real podman and a registry on loopback."""

import asyncio
from contextlib import closing

import pytest

from rackwise import FailedPreconditionError
from rackwise_node.containers.engine import Engine
from rackwise_node.containers.images import Images
from tests.node.podman import Podman
from tests.node.registry import Registry

pytestmark = [pytest.mark.container, pytest.mark.slow]


@pytest.fixture
def podman():
    with closing(Podman()) as own:
        yield own.require()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with closing(Registry()) as own:
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(own.settings_file(tmp_path / "registries.conf")))
        yield own


@pytest.fixture
def logins(registry, tmp_path):
    return {each: registry.login_file(tmp_path / f"{each}.json", f"{each}:pw") for each in ("acme", "beta", "partner")}


@pytest.fixture
def restart(podman, logins, tmp_path):
    """Gives the images as a node service that has just started sees them."""
    return lambda engine=Engine: Images(engine(podman.command), logins, tmp_path)


@pytest.fixture
def private(podman, registry):
    return registry.push("model", podman.root_folder(), readers=["acme:pw", "partner:pw", "operator:pw"])


async def refused(images, name, tenant):
    with pytest.raises(FailedPreconditionError, match="pull` failed"):
        await images.for_tenant(name, tenant)
    return True


async def test_an_image_that_came_with_a_login_is_only_for_those_whose_own_pull_succeeds(restart, private, registry):
    images = restart()
    pulled = await images.for_tenant(private, "acme")
    assert pulled.labels["repository"] == "model"
    for name, tenant in ((private, "beta"), (private, "without-logins"), (pulled.id, "beta")):
        assert await refused(restart(), name, tenant)
    assert await images.for_tenant(private, "partner") == pulled
    registry.logins_seen.clear()
    assert (await restart().for_tenant(private, "acme"), registry.logins_seen) == (pulled, set())


async def test_a_tenant_whose_login_has_changed_must_pull_again(restart, private, registry, logins):
    await restart().for_tenant(private, "acme")
    registry.login_file(logins["acme"], "acme:withdrawn")
    assert await refused(restart(), private, "acme")
    logins["acme"].unlink()
    with pytest.raises(FailedPreconditionError, match="cannot read the registry logins of tenant acme"):
        await restart().for_tenant(private, "acme")


async def test_none_of_the_nodes_own_logins_is_used_unless_the_operator_shares_it(
    restart, private, registry, logins, tmp_path, monkeypatch
):
    home = tmp_path / "home"
    for place in (".docker/config.json", ".config/containers/auth.json", "auth.json"):
        own = registry.login_file(home / place, "operator:pw")
    (home / ".dockercfg").write_text(own.read_text().removeprefix('{"auths": ').removesuffix("}"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(own))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    assert await refused(restart(), private, "without-logins")
    assert "operator:pw" not in registry.logins_seen
    logins["*"] = own
    assert await restart().for_tenant(private, "without-logins")
    assert await refused(restart(), private, "beta")


async def test_the_operators_images_and_public_ones_stay_open_to_all(restart, podman, registry, private, logins):
    loaded, public = podman.image("zip=cuda"), registry.push("public", podman.root_folder())
    podman.run("pull", f"--authfile={logins['partner']}", private)
    for tenant in ("acme", "without-logins"):
        assert [(await restart().for_tenant(each, tenant)).is_named for each in (loaded, public, private)] == [True] * 3


async def test_an_image_is_nobodys_between_its_arrival_and_its_record_even_after_a_crash(restart, private):
    class Stalling(Engine):
        async def pull(self, name, environment=None):
            image = await super().pull(name, environment)
            if not arrived.is_set():
                arrived.set()
                await asyncio.Event().wait()
            return image

    arrived = asyncio.Event()
    pulling = asyncio.create_task((images := restart(Stalling)).for_tenant(private, "acme"))
    await arrived.wait()
    assert await refused(images, private, "beta")
    after_crash = restart()
    assert await refused(after_crash, private, "beta")
    assert await after_crash.for_tenant(private, "acme")
    pulling.cancel()
