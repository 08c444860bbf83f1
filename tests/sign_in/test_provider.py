"""Signing in and staying signed in, against a real provider that is then made to misbehave."""

import asyncio
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
import pytest_asyncio

from rackwise import (
    AlreadyExistsError,
    GroupMapping,
    IdentityProvider,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    Quota,
    RefusedError,
    Tenant,
    TenantUser,
    UnavailableError,
    job,
    new_sign_in_key,
)
from rackwise.audit.entries import resource_of
from rackwise.facts import sign_in_keys
from rackwise.facts.tokens import bearer
from rackwise.runtime.identity.socket_callers import SocketCallers
from rackwise.runtime.peers.channels import Peers
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_attestation.credentials.sign_in import roster
from tests.secure import DAY, everything, refusal, until
from tests.sign_in.identity_provider import CLIENT_SECRET, REDIRECT_URI
from tests.sign_in.organisation import MAPPINGS, Organisation, quick_site

pytestmark = [pytest.mark.slow, pytest.mark.oidc, pytest.mark.asyncio(loop_scope="module")]

HOUR = 3600


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with quick_site(tmp_path_factory.mktemp("site")) as opened:
        # Now, since TLS would take a certificate of the clock's later days for one from the future.
        opened.other_node = await (await opened.up()).joined("other")
        yield opened


@pytest_asyncio.fixture(loop_scope="module")
async def org(site, provider):
    return await Organisation(site, provider).reset()


async def last_end(org):
    entry = await anext(org.admin.list_ledger_entries(action="sign_in.ended", newest_first=True))
    return resource_of(entry.record).sign_in.end_reason


async def test_the_device_flow_waits_for_the_person_and_gives_a_credential_under_their_name(org):
    client = org.site.client(key := new_sign_in_key())
    begun = await client.begin_sign_in()
    assert begun.user_code in begun.url
    polls, began = org.provider.requests("/token"), time.monotonic()
    answers = await asyncio.gather(*(client.finish_sign_in(begun.flow_id, key) for _ in range(20)))
    assert all(each.HasField("poll_interval") for each in answers)
    assert 1 <= org.provider.requests("/token") - polls <= 1 + (time.monotonic() - began) / 0.1
    assert (await refusal(client.who_am_i())).reason == "BAD_CREDENTIAL"
    org.provider.visit(begun.url, "ana")

    async def finished():
        return (await client.finish_sign_in(begun.flow_id, key)).credential.holder

    assert await until(finished) == await finished() == "research/ana"
    assert "has been used" in (await refusal(client.finish_sign_in(begun.flow_id, new_sign_in_key()))).message
    entry = await anext(org.admin.list_ledger_entries(action="sign_in.started", newest_first=True))
    assert (entry.record.event.actor, resource_of(entry.record).sign_in.subject) == ("research/ana", "id-ana")


async def test_a_user_quota_and_the_usage_go_by_the_name_and_no_grant_asks_the_provider(org):
    ana = await org.sign_in("ana")
    await org.admin.set_tenant_user(TenantUser(name="ana", quota=Quota(gpu_milli=1000)), tenant="research")
    asked, period = (
        org.provider.change()["requests"],
        (datetime.now(UTC) - timedelta(1), datetime.now(UTC) + timedelta(30)),
    )
    async with ana.allocate(job("first", gpus=1)) as grant:
        assert grant.uuids[0] in str(await ana.prepare_shard(grant.allocation))
        assert isinstance(await refusal(ana.allocate(job("second", gpus=1))), RefusedError)
    assert org.provider.change()["requests"] == asked
    assert {each.account.user for each in await everything(ana.list_usage(*period))} == {"ana"}


@pytest.mark.parametrize("client_id", ["rackwise", "public"])
async def test_the_code_flow_uses_pkce_with_a_secret_or_without(org, client_id):
    reset = ["client_secret"] * (client_id == "public")
    await org.admin.apply_sign_in_settings(IdentityProvider(client_id=client_id), reset=reset)
    asked = parse_qs(urlsplit((await org.admin.begin_sign_in(redirect_uri=REDIRECT_URI)).url).query)
    assert asked["code_challenge_method"] == ["S256"]
    await org.extended(await org.sign_in("ana", browser=True))


async def test_a_code_is_of_no_use_in_another_flow_or_with_another_state_or_issuer(org):
    async def finish(change, *, flow_of_another=False):
        client, flow_id, query = await org.begin("ana", browser=True)
        answer = {name: values[0] for name, values in parse_qs(query).items()}
        if flow_of_another:
            begun = await client.begin_sign_in(redirect_uri=REDIRECT_URI)
            flow_id, answer["state"] = begun.flow_id, parse_qs(urlsplit(begun.url).query)["state"][0]
        key, spoiled = client.credentials.token, urlencode({k: v for k, v in (answer | change).items() if v})
        error = await refusal(client.finish_sign_in(flow_id, key, redirect_query=spoiled))
        assert error.reason == "SIGN_IN_FAILED"
        assert "start again" in (await refusal(client.finish_sign_in(flow_id, key, redirect_query=query))).message
        return error.message

    assert "another state" in await finish({"state": "forged"})
    assert "another state" in await finish({"state": None})
    assert "another issuer" in await finish({"iss": "another-issuer"})
    assert "another issuer" in await finish({"iss": None})
    assert "invalid_grant" in await finish({}, flow_of_another=True)
    assert await org.holders() == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"claims": {"iss": "another-issuer"}}, "is from another issuer"),
        ({"claims": {"aud": "another-client"}}, "is for another audience"),
        ({"claims": {"aud": ["rackwise", "another-client"], "azp": "another-client"}}, "given to another client"),
        ({"claims": {"aud": "another-client", "azp": "rackwise"}}, "is for another audience"),
        ({"claims": {"nonce": "replayed"}}, "has another nonce"),
        ({"claims": {"nonce": None}}, "nonce"),
        ({"claims": {"exp": 1_700_000_000}}, "has expired"),
        ({"claims": {"iat": 4_000_000_000}}, "is from the future"),
        ({"claims": {"sub": "id-bo"}}, "about another person"),
        ({"signature": "foreign"}, "signature"),
        ({"signature": "symmetric"}, "signature"),
        ({"signature": "none"}, "signature"),
        ({"omit": True}, "no ID token"),
    ],
)
async def test_a_wrong_id_token_signs_nobody_in(org, fault, words):
    org.provider.change(idToken=fault)
    error = await refusal(org.sign_in("ana", browser=True))
    assert (error.reason, words in error.message, await org.holders()) == ("SIGN_IN_FAILED", True, []), error.message


async def test_a_token_that_is_only_signed_again_passes_and_a_wrong_one_fails_the_device_flow_and_a_check(org):
    org.provider.change(idToken={"claims": {}})
    ana = await org.sign_in("ana")
    org.provider.change(idToken={"claims": {"aud": "another-client"}})
    assert "another audience" in (await refusal(org.sign_in("ana"))).message
    org.provider.change(idToken={"claims": {"sub": "id-bo"}})
    org.pass_time()
    await org.ended(ana)
    assert "about another person" in await last_end(org)


async def test_a_rotated_key_is_fetched_once_and_signs_nobody_out(org):
    org.provider.change(claimsInIdToken=True)
    described, fetched = org.provider.requests("/me"), org.provider.requests("/jwks")
    ana = await org.sign_in("ana")
    org.provider.change(rotate=True)
    await org.sign_in("ana")
    await org.extended(ana)
    assert (org.provider.requests("/jwks"), org.provider.requests("/me")) == (fetched + 2, described)


@pytest.mark.parametrize("browser", [False, True])
async def test_a_person_who_declines_or_takes_too_long_is_told_so(org, browser):
    assert "access_denied" in (await refusal(org.sign_in("ana", browser=browser, deny=True))).message
    client, flow_id, query = await org.begin("ana", browser=browser)
    org.pass_time(600)
    error = await refusal(client.finish_sign_in(flow_id, client.credentials.token, redirect_query=query))
    assert "took too long" in error.message


async def test_someone_who_maps_to_nothing_gets_nothing(org):
    error = await refusal(org.sign_in("eve"))
    assert (type(error), error.reason, "'sales'" in error.message) == (PermissionDeniedError, "NO_MAPPING", True)
    for asked in ({"tenant": "apps"}, {"role": "admin"}, {"role": "tenant-admin", "tenant": "research"}):
        assert "but only tenant-user in research" in (await refusal(org.sign_in("ana", **asked))).message
    assert await org.holders() == []


async def test_a_person_with_several_groups_chooses(org):
    bo, flow_id, _ = await org.begin("bo")
    answer = await bo.finish_sign_in(flow_id, bo.credentials.token)
    assert list(answer.choices) == [
        pb.SignInChoice(tenant="apps", role="ROLE_TENANT_USER"),
        pb.SignInChoice(tenant="research", role="ROLE_TENANT_ADMIN"),
    ]
    assert await org.holders() == []
    await bo.finish_sign_in(flow_id, bo.credentials.token, tenant="research")
    await org.sign_in("olga", role="operator")
    assert await org.holders() == ["olga", "research/bo"]


async def test_a_name_that_is_unfit_unverified_or_taken_is_refused(org):
    await org.sign_in("ana")
    for name, words in (("ana", "another person is signed in"), ("apps/bo", "must start with"), ("", "gave no")):
        org.provider.set_person("eve", preferred_username=name, groups=["ml"])
        assert words in (await refusal(org.sign_in("eve"))).message
    org.provider.set_person(
        "eve", preferred_username="scheduler", groups=["ops"], email="a@b.org", email_verified=False
    )
    assert (await refusal(org.sign_in("eve"))).reason == "BAD_USER_NAME"
    assert (await org.admin.apply_sign_in_settings(IdentityProvider(user_claim="email"))).ended_sign_ins == 1
    assert "has not verified" in (await refusal(org.sign_in("eve"))).message
    org.provider.set_person("eve", email_verified=True)
    assert (await (await org.sign_in("eve")).who_am_i()).holder == "a@b.org"


async def test_a_provider_that_could_not_be_asked_again_signs_nobody_in(org):
    org.provider.change(refreshTokens=False)
    assert "no refresh token" in (await refusal(org.sign_in("ana"))).message


async def test_a_key_needs_its_holders_signature_and_serves_one_sign_in(org):
    ana, (bo, flow_id, _) = await org.sign_in("ana"), await org.begin("bo")
    public_key = (await ana.who_am_i()).sign_in.public_key
    signature = sign_in_keys.sign_flow(bo.credentials.token, flow_id)
    request = pb.FinishSignInRequest(flow_id=flow_id, public_key=public_key, signature=signature, tenant="apps")
    assert isinstance(await refusal(bo.call(request)), InvalidArgumentError)
    assert isinstance(
        await refusal(bo.finish_sign_in(flow_id, ana.credentials.token, tenant="apps")), AlreadyExistsError
    )
    await org.extended(ana)


async def test_a_token_lasts_minutes_while_the_client_its_streams_and_its_twins_go_on(org):
    ana = await org.sign_in("ana")
    twin = org.site.client(ana.credentials.token, retry_seconds=0)
    await ana.who_am_i()
    copied = org.site.client(token := ana.bearer_token())
    assert (await copied.who_am_i()).holder == "research/ana"
    forged = org.site.client(token[:-1] + "01"[token[-1] == "0"])
    assert (await refusal(forged.who_am_i())).reason == "BAD_CREDENTIAL"
    async with aclosing(ana.watch_allocations(job_id="later")) as updates:
        await anext(updates)
        for _ in range(3):  # Past the expiry that the sign-in had when the stream was opened.
            await org.extended(twin, 5 * HOUR)
        assert (await refusal(copied.who_am_i())).reason == "TOKEN_EXPIRED"
        async with twin.allocate(job("later")):
            assert (await anext(updates)).changes[0].allocation.job.user == "ana"
        await ana.sign_out()
        assert (await refusal(everything(updates))).reason == "BAD_CREDENTIAL"
    assert await last_end(org) == "its holder signed out"


async def test_a_stream_on_a_nodes_socket_outlasts_its_token_and_ends_with_the_sign_in(org):
    ana = await org.sign_in("ana")
    peers = Peers(org.site.settings().peer_address_of, org.site.other_node.channel_tls)
    callers = SocketCallers(org.site.folder / "owner.token", "other", peers, org.site.clock)
    await ana.who_am_i()
    caller = await callers.identify("a method", dict([bearer(ana.bearer_token())]), None)

    async def is_current():
        callers.is_current(caller)
        await callers.recheck()
        return callers.is_current(caller)

    for _ in range(2):
        await org.extended(ana, 7 * HOUR)
    assert await is_current()
    await org.admin.end_sign_ins("research/ana")
    assert not await is_current()
    await peers.close()


@pytest.mark.parametrize(
    ("leave", "words"),
    [
        (lambda provider: provider.set_person("bo", groups=["ml"]), "no group that gives tenant-admin"),
        (lambda provider: provider.set_person("bo", preferred_username="bob"), "another name"),
        (lambda provider: provider.disable("bo"), "invalid_grant"),
    ],
)
async def test_a_person_who_leaves_is_out_at_the_next_check_with_their_tokens_and_their_work_stays(org, leave, words):
    ana, bo = await org.sign_in("ana"), await org.sign_in("bo", tenant="research")
    made, grant = await bo.create_token("bot", "tenant-user"), await bo.allocate(job("kept"))
    assert made.credential.expire_time == (await bo.who_am_i()).expire_time
    leave(org.provider)
    org.pass_time()
    await org.ended(bo)
    assert words in await last_end(org)
    assert (await refusal(org.site.client(made.token).who_am_i())).reason == "BAD_CREDENTIAL"
    assert (await ana.get_allocation(grant.id)).state == grant.allocation.state
    await org.admin.release(grant.allocation)


@pytest.mark.parametrize("keep_issued", [False, True])
async def test_no_token_is_kept_or_spared_when_it_would_escape_its_sign_ins_checks(org, keep_issued):
    async def made_by(maker):
        return org.site.client((await maker.create_token("bot", "tenant-admin")).token)

    bo = await org.sign_in("bo", tenant="research")
    first, sibling = await made_by(bo), await made_by(bo)
    second = await made_by(first)
    for maker, made in ((first, second), (bo, sibling)):
        ids = [(await each.who_am_i()).id for each in (maker, made)]
        answer = await (org.admin if keep_issued else made).revoke_credentials(ids[0], keep_issued=keep_issued)
        assert [each.id for each in answer.credentials] == ids
        assert (await refusal(made.who_am_i())).reason == "BAD_CREDENTIAL"


async def test_a_provider_that_is_down_stops_no_grant_until_max_outage(org):
    ana, bo = await org.sign_in("ana"), await org.sign_in("bo", tenant="apps")
    org.provider.change(down=True)
    org.pass_time(11 * HOUR)
    assert "cannot be reached" in await org.problem()
    await (await ana.allocate(job("meanwhile"))).release()
    error = await refusal(ana.begin_sign_in())
    assert (type(error), error.reason) == (UnavailableError, "PROVIDER_UNAVAILABLE")
    org.provider.disable("bo")
    org.provider.change(down=False)
    await org.extended(ana, 30)
    await org.ended(bo)
    org.provider.change(down=True)
    org.pass_time(12 * HOUR)
    assert (await refusal(ana.who_am_i())).reason == "BAD_CREDENTIAL"


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        ("/token", {"status": 503}, "status 503"),
        ("/token", {"status": 403, "body": "<h1>Blocked</h1>"}, "no verdict"),
        ("/token", {"status": 401, "body": '{"error": "invalid_client"}'}, "client_secret"),
        ("/token", {"status": 307, "headers": {"Location": "/elsewhere"}}, "status 307"),
        ("/token", {"status": 200, "body": "[", "times": 100_000}, "no JSON object"),
        ("/token", {"status": 200, "body": " ", "times": 2 << 20}, "more than"),
        ("/me", {"status": 500}, "status 500"),
    ],
)
async def test_an_answer_that_is_no_verdict_signs_nobody_out(org, path, answer, words):
    ana = await org.sign_in("ana")
    org.provider.change(answers={path: answer})
    org.pass_time(2 * HOUR)
    assert words in await org.problem()
    org.provider.change(answers={})
    await org.extended(ana, 30)


async def test_a_sign_in_goes_on_after_an_outage_between_its_steps(org):
    client, flow_id, query = await org.begin("ana", browser=True)
    org.provider.change(answers={"/jwks": {"status": 200, "body": '{"keys": [{"kty": "RSA"}, 7]}'}})
    error = await refusal(client.finish_sign_in(flow_id, client.credentials.token, redirect_query=query))
    assert "publishes no key" in error.message
    org.provider.change(answers={})
    await client.finish_sign_in(flow_id, client.credentials.token, redirect_query=query)
    assert await org.holders() == ["research/ana"]


async def test_a_sign_in_ends_at_max_age_and_lower_limits_hold_for_those_in_force(org):
    await org.admin.apply_sign_in_settings(IdentityProvider(max_outage={"seconds": 30 * DAY}))
    ana = await org.sign_in("ana")
    org.pass_time(7 * DAY - HOUR)
    bo = await org.sign_in("bo", tenant="research")
    made = org.site.client((await bo.create_token("bot", "tenant-user")).token)
    assert await ana.who_am_i()
    org.pass_time(HOUR)
    assert (await refusal(ana.who_am_i())).reason == "BAD_CREDENTIAL"
    await org.admin.apply_sign_in_settings(IdentityProvider(max_age={"seconds": 2 * HOUR}))
    assert await made.who_am_i()
    org.pass_time(HOUR)
    assert [(await refusal(each.who_am_i())).reason for each in (bo, made)] == ["BAD_CREDENTIAL"] * 2


async def test_removing_a_mapping_or_the_provider_ends_its_sign_ins_at_once(org):
    await org.sign_in("ana"), await org.sign_in("bo", tenant="apps")
    client, flow_id, _ = await org.begin("ana")
    removed = [GroupMapping(group="ml", tenant="research")]
    assert (await org.admin.apply_sign_in_settings(remove=removed, validate_only=True)).ended_sign_ins == 1
    assert await org.holders() == ["apps/bo", "research/ana"]
    assert (await org.admin.apply_sign_in_settings(remove=removed)).enforced
    assert await org.holders() == ["apps/bo"]
    assert (await refusal(client.finish_sign_in(flow_id, client.credentials.token))).reason == "NO_MAPPING"
    await org.admin.apply_sign_in_settings(remove_provider=True)
    assert await org.holders() == []
    assert (await refusal(client.begin_sign_in())).reason == "NO_PROVIDER"


async def test_a_suspended_or_removed_tenant_is_as_for_tokens(org):
    bo = await org.sign_in("bo", tenant="apps")
    await org.admin.suspend_tenant("apps")
    assert (await refusal(bo.allocate(job("j")))).reason == "TENANT_SUSPENDED"
    await org.sign_in("bo", tenant="apps")
    assert (await refusal(org.admin.apply_tenants([], remove="apps"))).reason == "TENANT_IN_USE"
    await org.admin.apply_tenants([], remove="apps", force=True)
    assert (await refusal(bo.who_am_i())).reason == "BAD_CREDENTIAL"
    assert (await refusal(org.sign_in("bo", tenant="apps"))).reason == "NO_MAPPING"
    assert (await (await org.sign_in("bo")).who_am_i()).tenant == "research"
    slip = await refusal(org.admin.apply_sign_in_settings(mappings=[GroupMapping(group="g", tenant="reserch")]))
    assert (type(slip), "did you mean research" in slip.message) == (NotFoundError, True)


async def test_a_removed_tenants_groups_get_nothing_in_a_later_tenant_of_its_name(org):
    await org.admin.apply_tenants([], remove="apps", validate_only=True)
    assert len((await org.admin.get_sign_in_settings()).settings.mappings) == len(MAPPINGS)
    await org.admin.apply_tenants([], remove="apps")
    await org.admin.apply_tenants([Tenant(name="apps")])
    assert (await refusal(org.sign_in("bo", tenant="apps"))).reason == "NO_MAPPING"
    planned = [GroupMapping(group="sales", tenant="planned")]
    await org.admin.call(pb.ApplySignInSettingsRequest(mappings=planned, planned_tenants=["planned"]))
    assert (await refusal(org.sign_in("eve"))).reason == "UNKNOWN_TENANT"


async def test_an_admin_ends_sign_ins_and_spares_tokens_and_a_tenants_admin_only_its_own(org, monkeypatch):
    monkeypatch.setattr(roster, "MAX_SIGN_INS_PER_PERSON", 2)
    first, _, _ = await org.sign_in("ana"), await org.sign_in("ana", browser=True), await org.sign_in("ana")
    assert [each.sign_in.from_browser for each in await everything(org.admin.list_sign_ins())] == [False, False]
    program = await org.site.caller("ana", "tenant-user", tenant="research")
    lead, _ = await org.sign_in("bo", tenant="research"), await org.sign_in("bo", tenant="apps")
    assert not (await lead.end_sign_ins("apps/bo")).credentials
    assert (await refusal(first.end_sign_ins("research/bo"))).reason == "ROLE_FORBIDS"
    assert len((await org.admin.revoke_credentials(first.bearer_token())).credentials) == 1
    assert len((await lead.end_sign_ins("research/ana")).credentials) == 1
    assert await org.holders() == ["apps/bo", "research/bo"]
    assert "has a token and no sign-in" in (await refusal(program.sign_out())).message


async def test_no_secret_is_shown_recorded_or_stored_in_the_clear(org):
    await org.extended(ana := await org.sign_in("ana"))
    entries = await everything(org.admin.list_ledger_entries(action="sign_in_settings"))
    assert (entries[-1].record.event.actor, resource_of(entries[-1].record).provider.client_id) == ("admin", "rackwise")
    shown = (await org.admin.get_sign_in_settings()).settings
    assert shown.provider.HasField("client_secret_time")
    for settings in (shown, *(resource_of(each.record) for each in entries)):
        assert (settings.provider.client_secret, settings.sealed_client_secret) == ("", b"")
    # By another process, since closing a database's file in this one would drop SQLite's locks on it.
    files = await asyncio.create_subprocess_exec("cat", *org.site.state.glob("*.db*"), stdout=asyncio.subprocess.PIPE)
    stored, _ = await files.communicate()
    assert b"id-ana" in stored
    for secret in (CLIENT_SECRET, ana.credentials.token, *org.provider.change()["issued"][-2:]):
        assert secret.encode() not in stored


async def test_setting_a_provider_warns_of_one_that_is_down_or_has_another_name(org):
    changed = await org.admin.apply_sign_in_settings(IdentityProvider(issuer=f"{org.provider.issuer}/"))
    assert [f"calls itself '{org.provider.issuer}'" in each for each in changed.warnings] == [True, False]
    assert "is dropped" in changed.warnings[1]
    assert "calls itself" in (await refusal(org.site.client(retry_seconds=0).begin_sign_in())).message
    org.provider.change(down=True)
    assert "cannot be reached" in (await org.admin.apply_sign_in_settings(org.provider.settings())).warnings[0]
