"""A store that the fleet has had is never made anew by a start, a backup or a restore."""

import json
import shutil
import zipfile

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, Quota, Tenant, job
from rackwise.runtime.startup import StartupError
from rackwise_server.backups import procedures
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS
from tests.secure import everything, open_site, refusal, until


async def use(site):
    """Leaves an event of each store in the ledger."""

    async def has_all():
        return not (await client.get_ledger_checkpoint()).lagging_sources

    client = site.client()
    await client.allocate(job("held"))
    await client.hold_domain("rack:r1", reason="repairs")
    await until(has_all)


@pytest.fixture(scope="module")
def used_folders():
    return []


@pytest.fixture
async def state(tmp_path, tmp_path_factory, used_folders):
    """The folder of a fleet that has been stopped."""
    if not used_folders:
        async with open_site(tmp_path_factory.mktemp("used")) as site:
            await use(await site.up())
        used_folders.append(site.state)
    return shutil.copytree(used_folders[0], tmp_path / "state", ignore=shutil.ignore_patterns("*.sock"))


def lose(state, store):
    for path in state.glob(f"{store}.db*"):
        path.unlink()


def restore(file, state, **options):
    procedures.restore(SuiteSettings(state=state), file, keys_only=False, replace_keys=False, **options)


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "from the other stores"])
@pytest.mark.parametrize("store", MIGRATIONS)
async def test_a_missing_store_stops_a_start_and_a_backup(state, tmp_path, store, marked):
    lose(state, store)
    if not marked:
        shutil.rmtree(state / "known-stores", ignore_errors=True)
    async with open_site(tmp_path) as site:
        with pytest.raises(StartupError, match=f"{store}.db is missing"):
            await site.up()
    with pytest.raises(FailedPreconditionError, match=f"store of {store} is missing"):
        procedures.back_up(SuiteSettings(state=state), tmp_path / "backup.zip", with_keys=True)
    assert not (state / f"{store}.db").exists()


@pytest.mark.parametrize("says_where_the_others_are", [True, False])
async def test_a_backup_that_lacks_a_store_is_not_restored(state, tmp_path, says_where_the_others_are):
    procedures.back_up(SuiteSettings(state=state), tmp_path / "whole.zip", with_keys=True)
    with zipfile.ZipFile(tmp_path / "whole.zip") as whole, zipfile.ZipFile(tmp_path / "part.zip", "w") as part:
        manifest = json.loads(whole.read("manifest.json"))
        manifest["stores"].remove("scheduler")
        if not says_where_the_others_are:
            manifest.pop("elsewhere", None)
        part.writestr("manifest.json", json.dumps(manifest))
        for name in set(whole.namelist()) - {"manifest.json", "stores/scheduler.db"}:
            part.writestr(name, whole.read(name))
    with pytest.raises(InvalidArgumentError, match="lacks the store of scheduler"):
        restore(tmp_path / "part.zip", tmp_path / "new")
    assert not list((tmp_path / "new").glob("*.db"))


async def test_an_operator_can_save_the_rest_and_start_with_an_empty_store_by_naming_it(state, tmp_path):
    lose(state, "scheduler")
    procedures.back_up(SuiteSettings(state=state), tmp_path / "rest.zip", with_keys=True, partial=True)
    shutil.rmtree(state)
    restore(tmp_path / "rest.zip", state, partial=True)
    async with open_site(tmp_path) as site:
        with pytest.raises(StartupError, match="rackwise state create scheduler"):
            await site.up()
    with pytest.raises(FailedPreconditionError, match="is not overwritten"):
        procedures.create(SuiteSettings(state=state), "facility")
    procedures.create(SuiteSettings(state=state), "scheduler")
    async with open_site(tmp_path) as site:
        assert await everything((await site.up()).client().list_allocations()) == []


async def test_the_tenants_tokens_are_held_when_the_scheduler_starts_with_an_empty_store(state, tmp_path):
    async def is_held():
        return (await refusal(site.client(made.token).allocate(job("j")))).reason == "TOKEN_HELD"

    async with open_site(tmp_path) as site:
        admin = (await site.up()).client()
        await admin.apply_tenants([Tenant(name="acme", quota=Quota(gpu_milli=0))])
        made = await admin.create_token("ana", "tenant-user", tenant="acme")
    lose(state, "scheduler")
    procedures.create(SuiteSettings(state=state), "scheduler")
    async with open_site(tmp_path) as site:
        admin = (await site.up()).client()
        await until(is_held)
        assert [each.holder for each in await everything(admin.list_credentials()) if each.held] == ["acme/ana"]
        await admin.confirm_tokens(["acme/ana"])
        await site.stop("up")
        await site.up()
        await site.client(made.token).enqueue(job("j"))


@pytest.mark.slow
async def test_a_scheduler_with_an_empty_store_refuses_tenants_until_attestation_has_held_their_tokens(tmp_path):
    async def is_held():
        return (await refusal(ana.allocate(job("j")))).reason == "TOKEN_HELD"

    async with open_site(tmp_path) as site:
        await site.apart()
        made = await site.client().create_token("ana", "tenant-user", tenant="acme")
        await site.stop("scheduler")
        await site.stop("attestation")
        lose(folder := next(tmp_path.rglob("scheduler.db")).parent, "scheduler")
        procedures.create(SuiteSettings(state=folder), "scheduler")
        await site.serve("scheduler")
        ana = site.client(made.token)
        assert "store was lost" in (await refusal(ana.allocate(job("j")))).message
        await site.serve("attestation")
        await until(is_held)


@pytest.mark.slow
async def test_a_service_whose_own_folder_is_lost_learns_from_the_ledger_that_it_had_a_store(tmp_path):
    async with open_site(tmp_path) as site:
        await use(await site.apart())
        await site.stop("scheduler")
        made = await site.client().create_join_token([], service="scheduler")
        with pytest.raises(StartupError, match=r"scheduler\.db is missing"):
            await site.serve("scheduler", state=tmp_path / "new", join_token=made.join_token)


@pytest.mark.postgres
@pytest.mark.slow
async def test_a_dropped_schema_and_the_wrong_database_are_refused(tmp_path, postgres):
    url = postgres.new_database()
    async with open_site(tmp_path, database=url) as site:
        await use(await site.up())
    async with open_site(tmp_path, database=postgres.new_database()) as site:
        with pytest.raises(StartupError, match="is missing from the database"):
            await site.up()
    postgres.sql("DROP SCHEMA rackwise_scheduler CASCADE", url)
    shutil.rmtree(site.state / "known-stores")
    async with open_site(tmp_path, database=url) as site:
        with pytest.raises(StartupError, match="rackwise_scheduler is missing"):
            await site.up()
    settings = SuiteSettings(state=site.state, database=url)
    with pytest.raises(FailedPreconditionError, match="store of scheduler is missing"):
        procedures.back_up(settings, tmp_path / "backup.zip", with_keys=True)
    procedures.create(settings, "scheduler")
    async with open_site(tmp_path, database=url) as site:
        await site.up()
