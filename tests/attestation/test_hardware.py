"""NVIDIA evidence through the servicer."""

import pytest

from rackwise import NotFoundError
from rackwise.runtime.startup import StartupError
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE
from tests.attestation import nvidia_pki as pki
from tests.attestation.rig import node
from tests.attestation.vendor_services import VendorServices


@pytest.fixture
def start_with(start, rims):
    def started(**nvidia):
        attestation = start(nvidia=pki.ROOTS | {"rim_folder": rims, "require_revocation_check": False} | nvidia)
        attestation.learn(node(uuids="ab", driver=pki.DRIVER))
        return attestation

    return started


def proof_of(attestation, challenge, gpu, *, developer_tools=False, **report):
    signed = pki.report(gpu, report.pop("nonce", attestation.bound_nonce(challenge)), **report)
    evidence = pb.NvidiaEvidence(report=signed, certificates=gpu.pem, developer_tools=developer_tools)
    return pb.Proof(challenge=challenge, nvidia=evidence)


async def attest(attestation, uuid="a", gpu=None, **options):
    """With a good shared-key proof as well, where that is due."""
    proofs = [
        proof_of(attestation, each, gpu or pki.gpu(), **options)
        if each.attestor == pb.ATTESTOR_NVIDIA_CC
        else attestation.proof(each, node(uuids=uuid, driver=pki.DRIVER))
        for each in await attestation.pull(confidential_device_uuids=[uuid])
        if each.device_uuid == uuid
    ]
    return (await attestation.submit(*reversed(proofs))).verdicts[0]


async def test_evidence_with_no_revocation_answer_is_undetermined_by_default(start, rims):
    attestation = start(nvidia=pki.ROOTS | {"rim_folder": rims})
    attestation.learn(node(uuids="ab", driver=pki.DRIVER))
    result = (await attest(attestation)).results[-1]
    assert (result.verdict, "revocation is unchecked" in result.reason) == (pb.VERDICT_UNDETERMINED, True)


async def test_on_an_air_gapped_site_good_evidence_passes_and_says_that_revocation_is_unchecked(start_with):
    attestation = start_with()
    verdict = await attest(attestation)
    assert (verdict.verdict, verdict.tier) == (pb.VERDICT_PASSED, TRUST_TIER_HARDWARE)
    assert "revocation unchecked" in verdict.results[-1].note
    (chip,) = (await attestation.call(pb.ListChipsRequest())).chips
    assert (chip.name, chip.device_uuid, chip.node) == ("TEST:GH100:A", "a", "n1")


async def test_a_replayed_report_fails_and_so_does_one_for_the_bare_nonce(start_with):
    attestation = start_with()
    offer = {"confidential_device_uuids": ["a"], "without_shared_key": True}
    old = proof_of(attestation, *await attestation.pull(**offer), pki.gpu())
    await attestation.submit(old)
    assert await attestation.is_unjudged(old)
    for make in (
        lambda each: pb.Proof(challenge=each, nvidia=old.nvidia),
        lambda each: proof_of(attestation, each, pki.gpu(), nonce=each.nonce),
    ):
        attestation.clock.advance(1800)
        (verdict,) = (await attestation.submit(make(*await attestation.pull(**offer)))).verdicts
        assert (verdict.verdict, verdict.reason) == (pb.VERDICT_FAILED, "the report answers another nonce")


async def test_a_good_shared_key_never_shows_without_the_failure_that_came_with_it(start_with):
    attestation = start_with()
    await attest(attestation, measurements={1: bytes(47) + b"x"})
    history = await attestation.servicer.journal.records_after(0)
    assert [each.value.verdict for each in history if each.collection.name == "verdicts"] == [pb.VERDICT_FAILED] * 2


@pytest.mark.parametrize("fetching", [False, True], ids=["none-exists", "fetching-times-out"])
async def test_a_missing_reference_is_undetermined_never_eligible_and_named(start_with, rims, fetching):
    (rims / f"{pki.DRIVER_RIM}.xml").unlink()
    with VendorServices() as services:
        services.hangs = True
        attestation = start_with(
            **{"rim_service_url": services.rim_url, "fetch_timeout_seconds": 0.05} if fetching else {}
        )
        verdict = await attest(attestation)
        assert (verdict.verdict, verdict.tier) == (pb.VERDICT_UNDETERMINED, 0)
        assert f"the reference {pki.DRIVER_RIM} is missing" in verdict.reason
        assert ("no answer within 0.05 s" in verdict.reason) == fetching
        assert verdict.results[0].verdict == pb.VERDICT_PASSED
    pki.write_rims(rims)
    attestation.clock.advance(60)
    assert (await attest(attestation)).tier == TRUST_TIER_HARDWARE


async def test_debug_mode_is_not_eligible_by_default_and_is_allowed_gpu_by_gpu(start_with):
    attestation = start_with(developer_tools_allowed_on=["b"])
    refused = await attest(attestation, "a", developer_tools=True)
    assert (refused.verdict, "developer-tools mode" in refused.reason) == (pb.VERDICT_FAILED, True)
    allowed = await attest(attestation, "b", pki.gpu("B"), developer_tools=True)
    assert (allowed.tier, "developer-tools mode" in allowed.results[-1].note) == (TRUST_TIER_HARDWARE, True)


async def test_one_gpu_in_debug_mode_does_not_fail_its_neighbour(start_with):
    attestation = start_with()
    await attest(attestation, "a", developer_tools=True)
    await attest(attestation, "b", pki.gpu("B"))
    assert [each.verdict for each in await attestation.verdicts()] == [pb.VERDICT_FAILED, pb.VERDICT_PASSED]


async def test_one_chip_under_two_names_is_refused_until_it_is_forgotten(start_with):
    attestation = start_with()
    await attest(attestation, "a")
    await attestation.stop()
    attestation = start_with()
    new_firmware = {"gpu": pki.gpu(firmware_id=bytes(48)), "fields": {20: bytes(48)}}
    assert "already answers for another device" in (await attest(attestation, "b", **new_firmware)).reason
    assert (await attestation.verdict("a")).tier == TRUST_TIER_HARDWARE
    await attestation.call(pb.ForgetChipRequest(id="a"))
    assert (await attestation.verdict("a")).tier < TRUST_TIER_HARDWARE
    attestation.clock.advance(60)
    assert (await attest(attestation, "b", **new_firmware)).tier == TRUST_TIER_HARDWARE
    with pytest.raises(NotFoundError, match="no chip"):
        await attestation.call(pb.ForgetChipRequest(id="a"))


async def test_one_chip_under_two_names_in_one_call_passes_once(start_with):
    attestation = start_with()
    challenges = await attestation.pull(confidential_device_uuids="ab", without_shared_key=True)
    response = await attestation.submit(*(proof_of(attestation, each, pki.gpu()) for each in challenges))
    assert sorted(each.verdict for each in response.verdicts) == [pb.VERDICT_PASSED, pb.VERDICT_FAILED]


async def test_another_chip_under_a_known_name_or_another_driver_than_reported_fails(start_with):
    attestation = start_with()
    await attest(attestation)
    attestation.clock.advance(1800)
    assert "was the chip TEST:GH100:A, and is now TEST:GH100:B" in (await attest(attestation, gpu=pki.gpu("B"))).reason
    assert "runs driver 1.2" in (await attest(attestation, "b", pki.gpu("B"), fields={3: b"1.2"})).reason


async def test_forged_evidence_enrols_no_chip(start_with):
    attestation = start_with(device_roots=["00" * 32])
    assert "not pinned" in (await attest(attestation)).reason
    assert not (await attestation.call(pb.ListChipsRequest())).chips


def test_a_folder_of_references_that_is_absent_stops_the_start(start_with):
    with pytest.raises(StartupError, match="not a folder"):
        start_with(rim_folder="absent")
