"""Each check of NVIDIA evidence, on the project's own PKI."""

import asyncio
import base64
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rackwise.v1 import evidence_pb2 as pb
from rackwise.v1.attestation_pb2 import VERDICT_FAILED, VERDICT_PASSED, VERDICT_UNDETERMINED
from rackwise_attestation.nvidia.errors import NoAnswerError, NotGenuineError
from rackwise_attestation.nvidia.report import parse_report
from rackwise_attestation.nvidia.revocation import read_answer
from rackwise_attestation.nvidia.rim_xml import parse_rim
from rackwise_attestation.nvidia.settings import NvidiaSettings
from rackwise_attestation.nvidia.verifier import Evidence, Verifier
from rackwise_attestation.nvidia.web import Web
from tests.attestation import nvidia_pki as pki
from tests.attestation.vendor_services import VendorServices

OTHER = b"x" * 48
EXPIRED_SIGNER = pki.issue("Old signer", pki.RIM_CA, ca=False, until=datetime(2026, 1, 1))


def evidence(gpu=None, **report):
    return Evidence(pki.NONCE, pki.report(gpu, **report), (gpu or pki.gpu()).pem)


GOOD = evidence()


def pem(ders):
    return b"".join(
        b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n" % base64.encodebytes(each) for each in ders
    )


@pytest.fixture
async def verifier(tmp_path, rims):
    web = Web(5)

    def make(**given):
        made = Verifier.following(
            NvidiaSettings(**pki.ROOTS | {"rim_folder": rims, "require_revocation_check": False} | given),
            tmp_path / "cache",
            web,
        )
        return lambda what=GOOD, later=0, **options: made.verify(what, pki.NOW + timedelta(seconds=later), **options)

    yield make
    await web.close()


@pytest.fixture
def verify(verifier):
    return verifier()


@pytest.fixture
def services():
    with VendorServices() as started:
        yield started


@pytest.mark.parametrize(
    "given",
    [
        GOOD,
        replace(GOOD, report=GOOD.report + b"\0"),
        evidence(fields={20: None}),
        evidence(measurements={3: OTHER}),
        evidence(measurements={35: OTHER}, fields={11: b"\x55"}),
    ],
    ids=["plain", "padded", "old-driver", "inactive-measurement", "decoder-off"],
)
async def test_good_evidence_passes(verify, given):
    result = await verify(given)
    assert (result.verdict, result.driver_version, result.vbios_version) == (VERDICT_PASSED, pki.DRIVER, pki.VBIOS)
    assert result.revocation == pb.REVOCATION_UNCHECKED


def under(*links):
    """A GPU whose chain below the family's CA is made with these options."""
    issuer = pki.FAMILY
    for options in links:
        issuer = pki.issue("Link", issuer, **options)
    return evidence(pki.gpu(on=issuer))


UNKNOWN_EXTENSION = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), b"")
FAILURES = {
    "another nonce": lambda: replace(GOOD, nonce=bytes(32)),
    "signature is wrong": lambda: replace(GOOD, certificates=pki.gpu("B").pem),
    "firmware id is not": lambda: evidence(fields={20: OTHER}),
    f"{pki.VBIOS_RIM} at index 0, 1": lambda: evidence(measurements={0: None, 1: OTHER}),
    f"{pki.DRIVER_RIM} at index 35": lambda: evidence(measurements={35: OTHER}),
    "at index 1": lambda: evidence(measurements={1: OTHER}, fields={3: b"999.1"}),
    "not pinned": lambda: evidence(
        pki.gpu(on=pki.issue("c", pki.issue("p", pki.issue("f", pki.issue("Test device root")))))
    ),
    "has 6 certificates": lambda: under({}, {}, {}),
    "may not issue": lambda: under({}, {"ca": False}),
    "deeper than its issuer allows": lambda: under({"depth": 0}, {}),
    "critical extension": lambda: under({}, {"extensions": [UNKNOWN_EXTENSION], "critical": True}),
    "expired on 2026-01-01": lambda: under({}, {"until": datetime(2026, 1, 1)}),
    "block 2 twice": lambda: evidence(more_blocks=pki.block(1, pki.golden(1))),
    "field 3 twice": lambda: evidence(more_fields=pki.field(3, b"1")),
    "driver version is missing or malformed": lambda: evidence(fields={3: b"../../x"}),
    "unsigned data": lambda: replace(GOOD, report=GOOD.report + b"x"),
    "the limit is": lambda: replace(GOOD, report=GOOD.report + bytes(20_000)),
    "which is not blackwell": lambda: replace(GOOD, architecture="blackwell"),
    "developer-tools mode": lambda: evidence(pki.gpu(family="GB100", debug=True)),
}


@pytest.mark.parametrize("words", FAILURES)
async def test_each_fault_fails_and_is_named(verify, words):
    result = await verify(FAILURES[words]())
    assert (result.verdict, words in result.reason) == (VERDICT_FAILED, True), result.reason


async def test_a_blackwell_needs_its_own_references(verify, rims):
    blackwell = evidence(pki.gpu(family="GB100"), fields={35: b"GB110\0"})
    (rims / f"NV_GPU_CC_DRIVER_GB110_{pki.DRIVER}.xml").write_bytes(pki.driver_rim(product="GB100"))
    result = await verify(blackwell)
    assert [each.verdict for each in result.references] == [VERDICT_PASSED, VERDICT_UNDETERMINED]
    assert (result.firmware_id_checked, "it is for GH100" in result.reason) == (True, True)


REFERENCES = {
    "expired on 2026-01-01": (VERDICT_UNDETERMINED, lambda: pki.driver_rim(signer=EXPIRED_SIGNER)),
    "it is for GH100 1.0": (VERDICT_UNDETERMINED, lambda: pki.rim("1.0", (2,))),
    "both references give measurement 1": (VERDICT_UNDETERMINED, lambda: pki.rim(pki.DRIVER, (1, 2))),
    "no measurement": (VERDICT_UNDETERMINED, lambda: pki.rim(pki.DRIVER, ())),
    "not well-formed": (VERDICT_UNDETERMINED, lambda: pki.driver_rim()[:900]),
    "signature is wrong": (
        VERDICT_FAILED,
        lambda: pki.driver_rim().replace(b'"2" active="True"', b'"2" active="False"'),
    ),
    "not pinned": (VERDICT_FAILED, lambda: pki.driver_rim(signer=pki.gpu())),
    "DOCTYPE": (VERDICT_FAILED, lambda: b'<!DOCTYPE a [<!ENTITY b "c">]>' + pki.driver_rim()),
}


@pytest.mark.parametrize("words", REFERENCES)
async def test_a_reference_that_cannot_be_used_never_passes(verify, rims, words):
    verdict, make = REFERENCES[words]
    (rims / f"{pki.DRIVER_RIM}.xml").write_bytes(make())
    result = await verify()
    assert (result.verdict, words in result.reason) == (verdict, True), result.reason


async def test_changing_any_byte_of_the_report_fails(verify):
    for at in range(0, len(GOOD.report), 3):
        damaged = bytearray(GOOD.report)
        damaged[at] ^= 1
        assert (await verify(replace(GOOD, report=bytes(damaged)))).verdict == VERDICT_FAILED, at


async def test_changing_any_certificate_fails(verify):
    ders = [each.public_bytes(Encoding.DER) for each in pki.gpu().chain]
    assert (await verify(replace(GOOD, certificates=pem(ders)))).verdict == VERDICT_PASSED
    for place, certificate in enumerate(pki.gpu().chain):
        unused_bits_at = len(ders[place]) - len(certificate.signature) - 1
        for at in (*range(0, len(ders[place]), 11), unused_bits_at):
            damaged = list(map(bytearray, ders))
            damaged[place][at] ^= 1
            assert (await verify(replace(GOOD, certificates=pem(damaged)))).verdict == VERDICT_FAILED, (place, at)


splices = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=8)), min_size=1, max_size=3)


def spliced(content, changes):
    for where, dropped, added in changes:
        at = int(where * len(content))
        content = content[:at] + added + content[at + dropped :]
    return content


@settings(max_examples=300)
@given(st.one_of(splices.map(lambda changes: spliced(GOOD.report, changes)), st.binary()))
def test_a_damaged_report_is_parsed_or_refused_in_words(content):
    try:
        assert content.startswith(parse_report(content).signed)
    except NotGenuineError as error:
        assert "report" in str(error)  # noqa: PT017


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.integers(0, 5), splices)
async def test_a_damaged_chain_always_gets_a_verdict(verify, place, changes):
    ders = [each.public_bytes(Encoding.DER) for each in pki.gpu().chain]
    damaged = [spliced(each, changes) if at == place else each for at, each in enumerate(ders)]
    result = await verify(
        replace(GOOD, certificates=pem(damaged) if place < 5 else spliced(GOOD.certificates, changes))
    )
    assert (result.verdict, bool(result.reason)) in {(VERDICT_FAILED, True), (VERDICT_PASSED, False)}
    assert result.verdict == VERDICT_FAILED or damaged == ders


@settings(max_examples=100)
@given(splices)
def test_a_damaged_reference_is_refused_or_means_the_same(changes):
    roots = frozenset(pki.ROOTS["rim_roots"])
    try:
        assert parse_rim(spliced(pki.driver_rim(), changes), roots) == parse_rim(pki.driver_rim(), roots)
    except (NoAnswerError, NotGenuineError) as error:
        assert str(error).startswith("it")  # noqa: PT017


REVOKED = pki.ocsp_answer(pki.FAMILY.certificate, pki.DEVICE_ROOT, None, status="REVOKED")


@settings(max_examples=100)
@given(splices)
def test_a_damaged_ocsp_answer_is_refused_or_means_the_same(changes):
    try:
        assert (
            read_answer(spliced(REVOKED, changes), pki.FAMILY.chain, b"", pki.NOW).revocation == pb.REVOCATION_REVOKED
        )
    except NotGenuineError as error:
        assert str(error)  # noqa: PT017


async def test_references_are_fetched_once_and_outlast_the_service(verifier, services):
    verify = verifier(rim_folder=None, rim_service_url=services.rim_url)
    assert {each.verdict for each in await asyncio.gather(verify(), verify(), verify(later=3600))} == {VERDICT_PASSED}
    assert sorted(services.asked) == [pki.DRIVER_RIM, pki.VBIOS_RIM]
    services.status = 503
    assert (await verifier(rim_folder=None, rim_service_url=services.rim_url)()).verdict == VERDICT_PASSED


async def test_the_service_is_asked_only_for_what_the_folder_lacks_or_has_out_of_date(verifier, services, rims):
    (rims / f"{pki.DRIVER_RIM}.xml").write_bytes(pki.driver_rim(signer=EXPIRED_SIGNER))
    assert (await verifier(rim_service_url=services.rim_url)()).verdict == VERDICT_PASSED
    assert services.asked == [pki.DRIVER_RIM]


@pytest.mark.parametrize("words", ["status 404", "holds no RIM", "more than the limit", "signature is wrong"])
async def test_a_bad_download_is_undetermined_is_not_kept_and_is_tried_again(verifier, services, tmp_path, words):
    good = dict(services.rims)
    services.body = {"holds no RIM": b"<html>", "more than the limit": bytes(3 << 20)}.get(words)
    services.rims = {} if "404" in words else {key: rim.replace(b"False", b"True") for key, rim in good.items()}
    verify = verifier(rim_folder=None, rim_service_url=services.rim_url)
    result = await verify()
    assert (result.verdict, words in result.reason) == (VERDICT_UNDETERMINED, True), result.reason
    assert not (tmp_path / "cache").exists()
    services.rims, services.body = good, None
    assert [(await verify(later=later)).verdict for later in (29, 30)] == [VERDICT_UNDETERMINED, VERDICT_PASSED]


async def test_ocsp_is_asked_once_about_all_but_the_leaf_and_the_roots(verifier, services):
    verify = verifier(ocsp_url=services.ocsp_url, require_revocation_check=True)
    services.answers[pki.FAMILY] = {"nonce": None, "signer": pki.DEVICE_ROOT}
    results = await asyncio.gather(verify(), verify())
    assert {(each.verdict, each.revocation) for each in results} == {(VERDICT_PASSED, pb.REVOCATION_GOOD)}
    assert len(services.asked) == 5
    services.status = 503
    assert [(await verify(later=later)).verdict for later in (7200, 86_401)] == [VERDICT_PASSED, VERDICT_UNDETERMINED]


@pytest.mark.parametrize("holder", [pki.chip("A"), pki.SIGNER], ids=["chip", "signer"])
async def test_a_certificate_on_hold_fails_and_silence_does_not_clear_it(verifier, services, holder):
    verify = verifier(ocsp_url=services.ocsp_url)
    services.answers[holder] = {"status": "REVOKED", "reason": x509.ReasonFlags.certificate_hold}
    assert "is revoked (certificateHold)" in (await verify()).reason
    services.answers, services.status = {}, 503
    assert (await verify(later=7200)).verdict == VERDICT_FAILED
    services.status = 200
    assert (await verify(later=7300)).verdict == VERDICT_PASSED


async def test_a_certificate_that_the_responder_does_not_know_is_undetermined(verifier, services):
    services.answers[pki.chip("A")] = {"status": "UNKNOWN"}
    assert (await verifier(ocsp_url=services.ocsp_url)()).verdict == VERDICT_UNDETERMINED


@pytest.mark.parametrize(
    "answer",
    [
        {"nonce": b"an earlier one"},
        {"made": pki.NOW - timedelta(days=2)},
        {"certificate": pki.chip("B").certificate},
        {"signer": pki.responder_of(pki.RIM_CA)},
        {"signer": pki.responder_of(pki.PROVISIONER, delegated=False)},
        {"signer": pki.responder_of(pki.PROVISIONER, until=datetime(2026, 1, 1))},
        {"signer": pki.chip("A")},
    ],
    ids=["replayed", "stale", "another-chip", "another-ca", "not-delegated", "expired-responder", "the-chip-itself"],
)
async def test_an_ocsp_answer_that_cannot_be_trusted_leaves_revocation_unchecked(verifier, services, answer):
    services.answers[pki.chip("A")] = answer
    result = await verifier(ocsp_url=services.ocsp_url)()
    assert (result.revocation, "cannot be used" in result.revocation_note) == (pb.REVOCATION_UNCHECKED, True)


async def test_a_password_in_a_url_reaches_no_result(verifier):
    with VendorServices() as services:
        url = services.ocsp_url.replace("//", "//user:hunter2@")
    result = await verifier(rim_folder=None, rim_service_url=url, ocsp_url=url)()
    assert ("cannot be reached" in result.reason, "hunter2" in str(result)) == (True, False)
