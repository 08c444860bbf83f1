"""The console's guards and its answers, over real HTTP, against a secured server."""

import os
import re
import ssl
from pathlib import Path

import pytest
import trustme

import rackwise_console
from rackwise import Pool, job
from rackwise.facts.tokens import new_token
from rackwise_console import limits
from rackwise_console.actions import ACTIONS
from rackwise_console.views import VIEWS
from tests.console.fleet import has_web_stack
from tests.console.visitor import Visitor, console_url
from tests.processes import Server, free_address

HOLD = {"domain": "rack:r2", "reason": "forged"}


@pytest.fixture
def visitor(fleet):
    with Visitor(fleet.url) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def admin(fleet):
    with Visitor(fleet.url) as visitor:
        user = visitor.sign_in(fleet.admin_token).json()["user"]
        assert {"CreateToken", "Heartbeat"}.intersection(user.pop("calls")) == {"CreateToken"}
        assert user == {"holder": "admin", "role": "admin", "kind": "token"}
        yield visitor


def refusal(response):
    return response.status_code, response.json()["reason"]


def holds(fleet):
    return [hold for domain in fleet.admin.list_domains() for hold in domain.holds]


def pool_named(fleet, name):
    return next(each.pool for each in fleet.admin.list_pools() if each.pool.name == name)


def test_up_loads_the_web_stack_only_when_someone_connects(fleet, admin):
    if fleet.had_web_stack_at_start is None:
        pytest.skip("needs /proc")
    assert (fleet.had_web_stack_at_start, has_web_stack(fleet.server)) == (False, True)


def test_nothing_is_shown_or_done_without_a_session(visitor):
    answers = [*map(visitor.view, VIEWS), *map(visitor.act, ACTIONS)]
    assert set(map(refusal, answers)) == {(401, "NO_SESSION")}


@pytest.mark.parametrize(
    ("token", "status"), [("", 400), (None, 400), ("rw_short", 400), (new_token(), 401)], ids=range(4)
)
def test_a_missing_or_wrong_token_does_not_sign_in_though_the_admins_lies_on_that_host(visitor, token, status):
    response = visitor.sign_in(token)
    assert (response.status_code, "set-cookie" in response.headers) == (status, False)


def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_is_not_the_token(fleet, visitor):
    response = visitor.sign_in(fleet.admin_token)
    assert {"HttpOnly", "SameSite=Strict"} <= set(response.headers["set-cookie"].split("; "))
    assert fleet.admin_token not in response.text + response.headers["set-cookie"] + fleet.server.output


@pytest.mark.parametrize(
    ("header", "value", "reason"),
    [
        ("Origin", None, "BAD_ORIGIN"),
        ("Origin", "null", "BAD_ORIGIN"),
        ("Origin", "http://127.0.0.1:1", "BAD_ORIGIN"),
        ("Origin", "https://elsewhere.example", "BAD_ORIGIN"),
        ("X-CSRF-Token", None, "BAD_CSRF_TOKEN"),
        ("X-CSRF-Token", "guessed", "BAD_CSRF_TOKEN"),
    ],
)
def test_a_change_needs_both_the_consoles_origin_and_the_sessions_csrf_token(fleet, admin, header, value, reason):
    request = admin.build_request("POST", "/api/actions/hold-domain", json=HOLD)
    del request.headers[header]
    request.headers.update({header: value} if value else {})
    assert refusal(admin.send(request)) == (403, reason)
    assert holds(fleet) == []


def test_the_cookie_alone_reads_nothing(admin, visitor):
    visitor.cookies = admin.cookies
    assert refusal(visitor.view("jobs")) == refusal(visitor.get("/api/session")) == (403, "BAD_CSRF_TOKEN")


def test_without_tls_it_answers_only_under_a_loopback_name(visitor):
    def status(host):
        return visitor.get("/", headers={"Host": host, "Origin": f"http://{host}"}).status_code

    assert set(map(status, ["localhost:9000", "localhost", "[::1]:7480", "[::1]", "127.0.0.1:1"])) == {200}
    assert set(map(status, ["rebound.example:7480", "localhost.rebound.example", "127.0.0.1.example:80"])) == {403}


def test_every_answer_forbids_inline_script_and_framing_and_data_is_never_cached(admin):
    page, data, missing = admin.get("/"), admin.view("pools"), admin.get("/static/%2e%2e/routes.py")
    assert (page.status_code, data.headers["cache-control"], missing.status_code) == (200, "no-store", 404)
    for response in (page, data, missing):
        policy = response.headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


def test_the_page_needs_nothing_but_its_own_files(admin):
    folder = Path(rackwise_console.__file__).with_name("static")
    for path in (each for each in folder.rglob("*") if each.is_file() and each.name != "LICENSE"):
        text = admin.get(f"/static/{path.relative_to(folder)}").raise_for_status().text
        # A library's comments may say where it comes from.
        code = re.sub(r"(?m)^\s*(//|\*).*", "", text) if "vendor" in path.parts else text
        assert not re.search(r"https?://(?!www\.w3\.org/2000/svg)", code), path
        assert all((path.parent / name).is_file() for name in re.findall(r'from "(.+?)";', text)), path


@pytest.mark.parametrize(
    ("body", "kind", "status"),
    [
        (b'{"domain": "rack:r2"}', "text/plain", 400),
        (b"[]", "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        (b'{"domain": "\\ud800"}', "application/json", 400),
        (b'{"\\ud800": 1}', "application/json", 400),
        (b'{"domain": "rack:r2", "grace": {}}', "application/json", 400),
        (b'{"domain": "rack:r2", "unknown": 1}', "application/json", 400),
        (b" " * (limits.MAX_BODY_BYTES + 1), "application/json", 413),
    ],
    ids=range(9),
)
def test_a_bad_body_is_refused_and_changes_nothing(fleet, admin, body, kind, status):
    response = admin.post("/api/actions/hold-domain", content=body, headers={"Content-Type": kind})
    assert (response.status_code, holds(fleet)) == (status, [])


@pytest.mark.parametrize("text", ["", "%ff%00", "x" * 1000, "x" * 2000], ids=range(4))
def test_no_view_or_action_fails_on_senseless_input(fleet, visitor, text):
    # Each case has a caller of its own, since together they make more requests than one may at once.
    visitor.sign_in(fleet.token(f"senseless-{len(text)}", "admin"))
    query = "&".join(f"{key}={text}" for key in ("name", "page", "domain", "selector", "tenant", "node"))
    answers = [visitor.get(f"/api/views/{name}?{query}") for name in VIEWS]
    filters = ("q", "state", "sort", "since", "before", "user", "pool", "page")
    answers += [visitor.get(f"/api/views/jobs?{key}={text}") for key in filters]
    answers += [visitor.act(name, **({"name": [text]} if text else {})) for name in ACTIONS]
    assert {each.status_code for each in answers} <= {200, 400, 404}


def test_closed_connections_do_not_count_against_the_limit(visitor):
    for _ in range(limits.MAX_CONNECTIONS_PER_ADDRESS + 1):
        assert visitor.get("/api/console", headers={"Connection": "close"}).status_code == 200


def test_an_unchanged_view_is_not_sent_again(admin):
    first = admin.view("tenants")
    again = admin.get("/api/views/tenants", headers={"If-None-Match": first.headers["etag"]})
    assert (again.status_code, float(again.headers["x-refresh-seconds"]) >= 1) == (304, True)


def test_signing_out_or_a_revocation_ends_the_session(fleet, visitor):
    token = fleet.token("vera", "viewer")
    visitor.sign_in(token)
    kept = dict(visitor.cookies)
    assert visitor.delete("/api/session").status_code == 200
    visitor.cookies = kept
    assert refusal(visitor.view("floor")) == (401, "NO_SESSION")

    visitor.cookies.clear()
    visitor.sign_in(token)
    assert visitor.view("floor").status_code == 200
    fleet.admin.revoke_credentials("vera")
    assert [refusal(visitor.view("floor")) for _ in "12"] == [(401, "BAD_CREDENTIAL"), (401, "NO_SESSION")]


def test_a_tenant_gets_no_more_than_its_token_allows_whatever_it_asks_for(fleet, visitor):
    other = fleet.admin.allocate(job("secret-plan", tenant="apps", mig="small")).allocation
    visitor.sign_in(fleet.token("ana", "tenant-admin", "research"))
    names = {"node": "mig", "tenant": "research", "domain": "rack:fra/1/r1"}
    seen = [visitor.view(view, name=names.get(view, "")) for view in VIEWS if view != "job"]
    assert {each.url.path: each.status_code for each in seen if each.is_error} == {"/api/views/pool-gpus": 403}
    assert not re.search("secret-plan|apps|used_watts|booked", "".join(each.text for each in seen))
    assert visitor.view("jobs", tenant="apps").status_code == 403
    assert visitor.view("job", name=other.id).status_code == 404
    for name, content in (("hold-domain", HOLD), ("create-pool", {"name": "mine"}), ("join-command", {"node": "n"})):
        assert refusal(visitor.act(name, **content)) == (403, "ROLE_FORBIDS")
    visitor.act("release", allocation_id=other.id)
    assert fleet.admin.get_allocation(other.id).state == other.state


def test_a_change_to_a_pool_keeps_the_rest_of_it_and_takes_members_from_other_pools(fleet, admin):
    fleet.admin.apply_pools(
        [
            Pool(name="a", tenant="apps", internal_reserve=0.5),
            Pool(name="b", device_uuids=["SIM-pooled1-0", "SIM-pooled2-0"]),
        ]
    )
    assert admin.act("create-pool", name="a").status_code == 409
    admin.act("apply-pools", pools=[{"name": "a", "sharing_ratio": 3}]).raise_for_status()
    admin.act("add-to-pool", name="a", nodes=["pooled1"]).raise_for_status()
    a = pool_named(fleet, "a")
    assert (a.tenant, a.internal_reserve, a.sharing_ratio, a.nodes) == ("apps", 0.5, 3, ["pooled1"])
    assert pool_named(fleet, "b").device_uuids == ["SIM-pooled2-0"]
    assert admin.act("add-to-pool", name="gone", nodes=["pooled1"]).status_code == 404


def test_the_join_command_takes_only_names_so_it_is_safe_to_paste(admin):
    assert admin.act("join-command", node="n; reboot").status_code == 400
    assert admin.act("join-command", node="n", host="$(reboot)").status_code == 400


def test_on_its_own_it_serves_https_copes_without_a_service_and_takes_up_a_renewed_certificate(fleet, tmp_path):
    def issue(stamp):
        (authority := trustme.CA()).issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        os.utime(pem, (stamp, stamp))
        return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    pem = tmp_path / "web.pem"
    trust = issue(1)
    arguments = ("--server", fleet.server.address, "--ca-file", fleet.state / "ca.pem", "--certificate-file", pem)
    arguments += ("--attestation", free_address())
    with Server(tmp_path / "console.log", "console", "--listen", "127.0.0.1:0", *arguments) as server:
        url = console_url(server.wait_ready())
        with Visitor(url, verify=trust) as visitor:
            cookie = visitor.sign_in(fleet.admin_token).headers["set-cookie"]
            assert (cookie.startswith("__Host-"), "Secure" in cookie.split("; ")) == (True, True)
            assert visitor.view("floor").json()["stats"]["nodes"] == 10
            without_verdicts = visitor.view("node", name="mig").json()
            assert (without_verdicts["missing"], len(without_verdicts["node"]["devices"])) == (["attestation"], 2)
        with Visitor(url, verify=issue(2)) as visitor:
            assert visitor.get("/").status_code == 200
        assert server.stop() == 0
    assert "Traceback" not in server.output
