import json
import logging
import socket
import ssl
from base64 import b64encode
from datetime import datetime

import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from rackwise.runtime.startup import StartupError
from rackwise_facility.redfish import poller
from rackwise_facility.redfish.payloads import MeterError
from rackwise_facility.redfish.reader import MeterReader
from rackwise_facility.redfish.settings import RedfishMeter, RedfishSettings
from tests.facility.redfish.device import answer, drip, flood, hang, link, metrics, raw
from tests.public_data import public_data

MOCKUPS = {
    "rackpdus": 6438,
    "pdu": 6438,
    "pdu_metrics": 6438,
    "pdu_mains": 2735,
    "pdu_branch": 938,
    "pdu_outlet": 198,
    "pdu_power_sensor": 2735,
    "chassis_environment_metrics": 374,
    "chassis_power_legacy": 344,
}


def basic(credentials):
    return f"Basic {b64encode(credentials.encode()).decode()}"


async def test_each_of_the_dmtf_mockups_is_read(device, polling):
    resources = {name: json.loads(public_data(f"facility/redfish_{name}.json").read_text()) for name in MOCKUPS}
    server = device({resource["@odata.id"]: resource for resource in resources.values()})
    async with polling({name: server.origin + each["@odata.id"] for name, each in resources.items()}) as outcomes:
        await outcomes.until(lambda: len(outcomes.of) == len(MOCKUPS))
    assert {name: seen[0] for name, seen in outcomes.of.items()} == MOCKUPS


@pytest.mark.parametrize("newer", [{"Name": "no power here"}, metrics(None), answer(404)])
async def test_a_chassis_falls_back_to_the_deprecated_resource(device, polling, newer):
    chassis = {"EnvironmentMetrics": link("/new"), "Power": link("/old")}
    server = device({"/c": chassis, "/new": newer, "/old": {"PowerControl": [{"PowerConsumedWatts": 410}]}})
    async with polling({"p": server.origin + "/c"}) as outcomes:
        assert await outcomes.next("p") == [410]


async def test_links_and_redirects_are_followed_once_and_again_after_a_failure(device, polling):
    server = device({"/p": answer(308, Location="/p/"), "/p/": {"Metrics": link("/m1")}, "/m1": metrics(1)})
    async with polling({"p": server.origin + "/p"}) as outcomes:
        assert await outcomes.next("p", 3) == [1, 1, 1]
        assert [path for path, _ in server.requests[:5]] == ["/p", "/p/", "/m1", "/m1", "/m1"]
        server.routes = {"/p": {"Metrics": link("/m2")}, "/m2": metrics(2)}
        await outcomes.until(lambda: outcomes.of["p"][-1] == 2)


async def test_no_link_redirect_or_proxy_leads_to_another_origin(device, polling, monkeypatch):
    other = device({"/m": metrics(1)})
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, other.origin)
    monkeypatch.setenv("no_proxy", "")
    away = other.origin + "/m"
    server = device({"/link": {"Metrics": link(away)}, "/redirect": answer(302, Location=away)})
    async with polling({name: f"{server.origin}/{name}" for name in ("link", "redirect")}) as outcomes:
        for name in ("link", "redirect"):
            assert "another scheme, host or port" in (await outcomes.next(name))[0]
    assert other.requests == []


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        (answer(200, b"<html>Log in</html>"), "not JSON"),
        (metrics(None), "reading is null"),
        (metrics(-5), "negative"),
        (answer(401), "HTTP 401 Unauthorized: set a credentials file"),
        (answer(500), "HTTP 500"),
        (answer(200, b"x", Content_Encoding="gzip"), "compressed"),
        (answer(302, Location="/m"), "within 8 links and redirects"),
        ({"Metrics": link("http://127.0.0.1:port/")}, "not a URL"),
        (flood, "larger than the limit of 1 MiB"),
        (raw(b"SSH-2.0\r\n\r\n"), "is not HTTP"),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"), "cut short"),
    ],
)
async def test_a_bad_meter_names_its_cause_and_a_good_one_is_still_read(device, polling, route, cause):
    server = device({"/m": route, "/good": metrics(900)})
    async with polling({"bad": server.origin + "/m", "good": server.origin + "/good"}) as outcomes:
        assert all(cause in outcome for outcome in await outcomes.next("bad", 2))
        assert await outcomes.next("good", 2) == [900, 900]


async def test_a_closed_port_names_its_cause(polling):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with polling({"p": f"http://127.0.0.1:{closed.getsockname()[1]}/m"}, redfish_timeout_seconds=5) as seen:
            assert await seen.next("p") == ["the connection failed: Connection refused"]


@pytest.mark.parametrize("route", [hang, drip])
async def test_a_slow_meter_meets_the_deadline(device, polling, route):
    async with polling({"p": device({"/m": route}).origin + "/m"}, redfish_timeout_seconds=0.1) as outcomes:
        assert await outcomes.next("p", 2) == ["no complete answer within 0.1 s"] * 2


async def test_failing_meters_that_hang_take_bounded_turns_and_starve_nobody(device, polling, monkeypatch):
    monkeypatch.setattr(poller, "MAX_READINGS_AT_ONCE", 2)
    server, hanging = device({"/bad": answer(500), "/good": metrics(900)}), []
    meters = {f"bad{n}": server.origin + "/bad" for n in range(6)} | {"good": server.origin + "/good"}
    async with polling(meters, redfish_timeout_seconds=600) as outcomes:
        await outcomes.until(lambda: len(outcomes.of) == len(meters))
        server.routes["/bad"] = lambda request: (hanging.append(request), hang(request))
        await outcomes.until(lambda: len(hanging) >= 2)
        assert await outcomes.next("good", 5) == [900] * 5
        assert len(hanging) == 2


async def test_a_connection_closed_as_it_is_reused_is_no_failure(device, polling):
    def once_a_connection(request):
        (raw(b"") if hasattr(request, "used") else answer(200, json.dumps(metrics(5)).encode()))(request)
        request.used = True

    async with polling({"p": device({"/m": once_a_connection}).origin + "/m"}) as outcomes:
        assert await outcomes.next("p", 3) == [5, 5, 5]


async def test_an_outage_is_logged_once_and_so_is_its_end(device, polling, caplog):
    caplog.set_level(logging.INFO)
    server = device({"/m": answer(500)})
    async with polling({"fra/p1": server.origin + "/m"}) as outcomes:
        await outcomes.next("fra/p1", 2)
        server.routes["/m"] = answer(503)
        await outcomes.next("fra/p1", 2)
        server.routes["/m"] = metrics(1)
        await outcomes.until(lambda: outcomes.of["fra/p1"].count(1) > 1)
    assert caplog.messages == [
        "cannot read the meter of pdu:fra/p1; retrying",
        "can read the meter of pdu:fra/p1 again",
    ]


async def test_credentials_are_rotated_and_never_shown(device, polling, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    shared, own = tmp_path / "shared", tmp_path / "own"
    shared.write_text("monitor:expired\n")
    own.write_bytes(b"\xef\xbb\xbfmonitor:hunter2: x\r\n")

    def guarded(request):
        accepted = request.headers["Authorization"] == basic("monitor:hunter2: x")
        answer(200 if accepted else 401, json.dumps(metrics(7)).encode())(request)

    url = device({"/m": guarded}).origin + "/m"
    meters = {"shared": url, "own": {"url": url, "credentials_file": own}}
    async with polling(meters, redfish_credentials_file=shared) as outcomes:
        assert await outcomes.next("own") == [7]
        assert await outcomes.next("shared") == [f"HTTP 401 Unauthorized: check {shared}"]
        shared.unlink()
        await outcomes.until(lambda: "cannot be read" in outcomes.of["shared"][-1])
        own.rename(shared)
        await outcomes.until(lambda: outcomes.of["shared"][-1] == 7)
    shown = repr([vars(record) for record in caplog.records]) + repr(outcomes.of)
    assert not [secret for secret in ("hunter2", "expired", basic("monitor:expired")[6:]) if secret in shown]


async def test_shared_credentials_are_kept_off_plain_http(tmp_path):
    (tmp_path / "c").write_text("monitor:hunter2")
    sent = []
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(401))
    reader = MeterReader(RedfishMeter(url="http://bmc.invalid/m", node="n1"), transport, tmp_path / "c")
    with pytest.raises(MeterError, match="not sent over plain http"):
        await reader.read()
    assert ["Authorization" in request.headers for request in sent] == [False]


async def test_a_certificate_without_key_identifiers_is_trusted_under_strict_defaults(
    device, polling, tmp_path, monkeypatch
):
    def as_python_3_13(usual=ssl.create_default_context, **options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    ca, leaf = trustme.CA(), trustme.CA().issue_cert("127.0.0.1")
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    whole = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    issuer = x509.load_pem_x509_certificate(ca.cert_pem.bytes()).subject
    bare = (
        x509.CertificateBuilder(
            issuer, whole.subject, whole.public_key(), 1, datetime(2000, 1, 1), datetime(2999, 1, 1)
        )
        .add_extension(whole.extensions.get_extension_for_class(x509.SubjectAlternativeName).value, critical=False)
        .sign(serialization.load_pem_private_key(ca.private_key_pem.bytes(), None), hashes.SHA256())
    )
    (tmp_path / "bmc.pem").write_bytes(leaf.private_key_pem.bytes() + bare.public_bytes(serialization.Encoding.PEM))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "bmc.pem")
    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    url = device({"/m": metrics(3)}, tls).origin + "/m"
    async with polling({"bmc": url}, redfish_ca_file=tmp_path / "ca.pem") as outcomes:
        assert await outcomes.next("bmc") == [3]


async def test_https_is_trusted_only_with_the_right_ca_and_name(device, polling, tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")

    def serve(name):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate = ca.issue_cert(name)
        certificate.configure_cert(tls)
        certificate.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        return device({"/m": metrics(3)}, tls).origin + "/m"

    url = serve("127.0.0.1")
    meters = {
        "right": url,
        "pinned": {"url": url, "ca_file": tmp_path / "127.0.0.1.pem"},
        "other-ca": {"url": url, "ca_file": tmp_path / "other.pem"},
        "other-name": serve("bmc.invalid"),
    }
    async with polling(meters, redfish_ca_file=tmp_path / "ca.pem") as outcomes:
        assert await outcomes.next("right") == await outcomes.next("pinned") == [3]
        assert "certificate is not trusted" in (await outcomes.next("other-ca"))[0]
        assert "mismatch" in (await outcomes.next("other-name"))[0]
    async with polling({"no-ca": url}) as outcomes:
        assert "certificate is not trusted" in (await outcomes.next("no-ca"))[0]


@pytest.mark.parametrize(
    ("setting", "content", "cause"),
    [
        ("redfish_credentials_file", None, "cannot be read"),
        ("redfish_credentials_file", "hunter2", "USER:PASSWORD"),
        ("redfish_credentials_file", "a:hunter2\nb:c", "one line"),
        pytest.param("redfish_credentials_file", "a:" + "hunter2" * 1000, "larger than the limit", id="large"),
        ("redfish_ca_file", None, "cannot be read"),
        ("redfish_ca_file", "hunter2", "no certificate"),
    ],
)
def test_an_unusable_file_stops_the_start(tmp_path, setting, content, cause):
    path = tmp_path / "file"
    if content:
        path.write_text(content)
    with pytest.raises(StartupError, match=cause) as raised:
        poller.RedfishPoller(RedfishSettings(**{setting: path}), print, print)
    assert str(path) in str(raised.value)
    assert "hunter2" not in str(raised.value).replace(str(path), "")
