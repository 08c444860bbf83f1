"""The rules and limits of signing in that need no provider."""

import asyncio
import ssl

import pytest
import trustme
from aiohttp import web
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from rackwise import GroupMapping, IdentityProvider, InvalidArgumentError, UnavailableError, new_sign_in_key
from rackwise._sdk import token_signer
from rackwise.facts import sign_in_keys as keys
from rackwise.facts.tokens import read_token, without_tokens
from rackwise.runtime.server import anonymous
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import credential_pb2
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_attestation.credentials.sign_in import changes, flows, provider_http
from rackwise_attestation.credentials.sign_in.choices import RANKED_ROLES, choices_of, granting_groups, grounds_of
from rackwise_attestation.credentials.sign_in.people import person_of
from rackwise_attestation.credentials.sign_in.provider import Provider
from rackwise_attestation.credentials.sign_in.urls import url_problem
from rackwise_cli.files.fleet import read_fleet_file
from tests.clock import ManualClock
from tests.processes import free_address
from tests.secure import open_site, refusal
from tests.sign_in.identity_provider import REDIRECT_URI

USUAL = {"issuer": "https://login.example.com", "client_id": "rackwise"}
GROUPS = st.sampled_from("abcd")
MAPPINGS = st.lists(
    st.builds(GroupMapping, group=GROUPS, tenant=st.sampled_from(["", "t", "u"]), role=st.sampled_from(RANKED_ROLES))
)


@examples(max_examples=50)
@given(MAPPINGS, st.sets(GROUPS))
def test_a_person_is_offered_the_highest_role_that_their_groups_give_in_each_tenant_and_no_other(mappings, groups):
    own, choices = [each for each in mappings if each.group in groups], choices_of(mappings, groups)
    assert [each.tenant for each in choices] == sorted({each.tenant for each in own})
    for choice in choices:
        ranks = [RANKED_ROLES.index(each.role) for each in own if each.tenant == choice.tenant]
        assert RANKED_ROLES.index(choice.role) == min(ranks)
        credential = credential_pb2.Credential(tenant=choice.tenant, role=choice.role)
        assert set() < set(grounds_of(credential, groups, granting_groups(mappings))) <= groups


@given(st.integers(0, 2**40), st.integers(3, 166))
def test_a_token_with_any_digit_changed_is_not_its_keys(seconds, place):
    key = "rw_key_" + "17" * 32
    token, public_key = keys.sign_token(key, seconds), keys.public_key_of(key)
    signed = keys.signed_token(read_token(token, "it"))
    assert signed.is_signed_by(public_key)
    assert [signed.is_good_at(seconds + later) for later in (-121, -120, 599, 600)] == [False, True, True, False]
    changed = token[:place] + "01"[token[place] == "0"] + token[place + 1 :]
    assert not keys.signed_token(changed).is_signed_by(public_key)
    assert without_tokens(f"{key} {token}") == "rw_... rw_..."


def test_a_client_signs_a_new_token_each_minute(monkeypatch):
    signer, made = token_signer.TokenSigner(new_sign_in_key()), []
    for now in (1000, 1059, 1060, 900):
        monkeypatch.setattr(token_signer, "time", type("time", (), {"time": staticmethod(lambda now=now: now)}))
        made.append(keys.signed_token(signer.token()).made_seconds)
    assert made == [1000, 1000, 1060, 900]


@pytest.mark.parametrize(
    ("url", "is_good"),
    [
        ("https://login.example.com/realms/a", True),
        ("http://127.0.0.1:8080", True),
        ("http://[::1]:8080/a", True),
        ("http://localhost", True),
        ("http://login.example.com", False),
        ("http://localhost.example.com", False),
        ("http://127.0.0.1@example.com", False),
        ("http://example.com\\@127.0.0.1", False),
        ("https://user:password@example.com", False),
        ("https://example.com:port", False),
        ("https://[", False),
        ("login.example.com", False),
        ("javascript:alert(1)", False),
    ],
)
def test_a_url_needs_https_off_loopback(url, is_good):
    assert (url_problem(url) == "") == is_good


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"issuer": ""}, "provider.issuer is required"),
        ({"issuer": "https://a.example/.well-known/openid-configuration"}, "must end before"),
        ({"client_id": ""}, "provider.client_id is required"),
        ({"client_secret": "two\nlines"}, "must be one line"),
        ({"scopes": ["two words"]}, "one word"),
        ({"ca_pem": "-----BEGIN CERTIFICATE-----"}, "no certificate"),
        ({"check_interval": {"seconds": 0}}, "at least 10s"),
        ({"max_outage": {"seconds": 599}}, "at least 10m, which is twice"),
        ({"max_age": {"seconds": -1}}, "provider.max_age must be from 0"),
    ],
)
def test_a_wrong_setting_is_named(fields, words):
    with pytest.raises(InvalidArgumentError, match=words):
        changes.next_provider(None, pb.ApplySignInSettingsRequest(provider=USUAL | fields))


def test_an_omitted_setting_stays_and_the_secret_goes_to_no_other_issuer():
    def after(**request):
        return changes.next_provider(stored, pb.ApplySignInSettingsRequest(**request))

    first = USUAL | {"client_secret": "hush", "max_age": {"seconds": 3600}}
    stored = changes.next_provider(None, pb.ApplySignInSettingsRequest(provider=first))
    assert after(provider=USUAL) == after(prune=True) == stored
    pruned = after(provider=USUAL, prune=True)
    assert (pruned.client_secret, pruned.max_age.seconds) == ("hush", 7 * 86400)
    assert after(provider={"issuer": "https://other.example.com"}).client_secret == ""


def test_groups_may_be_nested_named_by_url_or_one_text():
    def groups(claim, **claims):
        settings = IdentityProvider(user_claim="sub", groups_claim=claim)
        return person_of({"sub": "ana", **claims}, settings).groups

    assert groups("realm_access.roles", realm_access={"roles": ["a", 7, ["b"]]}) == {"a"}
    assert groups("https://example.com/groups", **{"https://example.com/groups": "a b"}) == {"a b"}
    assert groups("a.b", a="text") == groups("a", a={"ml": True}) == set()


def test_the_files_section_resets_removes_and_names_a_slip(tmp_path):
    def request(text):
        (file := tmp_path / "fleet.yaml").write_text(f"sign_in:\n  {text}\n")
        return read_fleet_file(file).sign_in_request()

    assert request("provider: none").remove_provider
    assert request("provider: {client_secret_file: none, scopes: []}").reset_fields == ["client_secret", "scopes"]
    assert request("provider: {max_age: 1h30m}").provider.max_age.seconds == 5400
    for text, words in (
        ("provider: {client_secret: hush}", "line 2: .* unknown field; did you mean client_secret_file"),
        ("provider: {client_secret_file: absent}", "line 2: .* cannot be read"),
        ("groups: [{group: ml, role: boss}]", "line 2: sign_in.groups.0..role is 'boss'"),
    ):
        with pytest.raises(InvalidArgumentError, match=words):
            request(text)


def test_each_address_has_its_own_rate_and_an_ipv6_network_is_one_address():
    callers = anonymous.AnonymousCallers(clock := ManualClock())
    for host in range(anonymous.BURST - 1):
        callers.admit(f"ipv6:%5B2001:db8::{host:x}%5D:1", 0)
    with pytest.raises(UnavailableError, match=r"2001:db8::/64 is at its limit"):
        [callers.admit("ipv6:%5B2001:db8::ffff%5D:1", 0) for _ in range(2)]
    assert callers.admit("ipv6:%5B::ffff:192.0.2.1%5D:1", 0).address == "192.0.2.1"
    clock.advance(1)
    assert callers.admit("ipv6:%5B2001:db8::1%5D:1", 0)


@pytest.fixture
async def over_tls():
    """A provider that has only a discovery document, under an authority of its own."""

    async def discovery(_request):
        await answering.wait()
        return web.json_response(document)

    authority, tls, address = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_address()
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    document = dict.fromkeys(("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri"), f"https://{address}")
    app, answering = web.Application(), asyncio.Event()
    answering.set()
    app.router.add_get("/.well-known/openid-configuration", discovery)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(address.partition(":")[2]), ssl_context=tls).start()
    settings = IdentityProvider(issuer=f"https://{address}", client_id="c", ca_pem=authority.cert_pem.bytes().decode())
    yield settings, document, answering
    answering.set()
    await runner.cleanup()


async def test_the_providers_certificate_its_endpoints_and_its_time_are_checked(over_tls, monkeypatch):
    async def warning(settings):
        (only,) = await Provider(settings, Clock()).warnings()
        return only

    settings, document, answering = over_tls
    assert "has no device flow" in await warning(settings)
    assert "not trusted" in await warning(IdentityProvider(issuer=settings.issuer))
    document["token_endpoint"] = settings.issuer.replace(
        "https://127.0.0.1", "http://127.1"
    )  # Off loopback by the rule.
    assert "token_endpoint that must start with https://" in await warning(settings)
    answering.clear()
    monkeypatch.setattr(provider_http, "TIMEOUT_SECONDS", 0.05)
    assert "gave no answer" in await warning(settings)


async def test_calls_without_a_credential_are_limited_in_size_rate_and_number(tmp_path, over_tls, monkeypatch):
    async def begun():
        return await stranger.begin_sign_in(redirect_uri=REDIRECT_URI)

    async with open_site(tmp_path) as site:
        await (await site.up()).client().apply_sign_in_settings(over_tls[0])
        stranger = site.client(new_sign_in_key(), retry_seconds=0)
        assert (await refusal(stranger.begin_sign_in(redirect_uri="x" * 20_000))).reason == "MESSAGE_TOO_LARGE"
        assert "https://" in (await refusal(stranger.begin_sign_in(redirect_uri="http://127.1"))).message
        assert (await refusal(stranger.begin_sign_in())).reason == "NO_DEVICE_FLOW"
        monkeypatch.setattr(flows, "MAX_FLOWS", 1)
        await begun()
        assert (await refusal(begun())).reason == "OVERLOADED"
        monkeypatch.setattr(flows, "BEGIN_BURST", 0)
        assert "new sign-ins a second" in (await refusal(begun())).message
        monkeypatch.setattr(anonymous, "BURST", 0)
        assert "127.0.0.1 is at its limit" in (await refusal(stranger.get_sign_in_options())).message
        assert await site.client().who_am_i()
