"""Reports of real Hopper and Blackwell GPUs, with NVIDIA's own references and OCSP answers."""

import base64
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from cryptography import x509

from rackwise.v1.attestation_pb2 import VERDICT_FAILED
from rackwise.v1.evidence_pb2 import REVOCATION_GOOD
from rackwise_attestation.nvidia.chains import RIM_ROOT
from rackwise_attestation.nvidia.errors import NotGenuineError
from rackwise_attestation.nvidia.revocation import read_answer
from rackwise_attestation.nvidia.rim_xml import parse_rim
from rackwise_attestation.nvidia.settings import NvidiaSettings
from rackwise_attestation.nvidia.verifier import Verifier
from rackwise_attestation.nvidia.web import Web
from rackwise_server.files.evidence import read_evidence
from tests.attestation.nvidia_pki import write_evidence
from tests.public_data import public_data

VERDICTS = {"hopper_go": "PASSED", "hopper_trustee": "FAILED", "hopper_sdk_a": "FAILED", "hopper_sdk_d": "FAILED"}


@pytest.fixture
def data():
    return public_data("evidence")


def test_every_sample_agrees_with_what_is_known_of_it(cli, data, tmp_path):
    expected = json.loads((data / "expected.json").read_text())["samples"]
    entries = [json.loads((data / f"samples/{name}.json").read_text())[0] for name in expected]
    path = write_evidence(tmp_path / "all.json", *entries)
    finished = cli("attest", "verify", path, "--rims", data / "rims", "--at", "2025-09-01T00:00:00Z", "-o", "json")
    assert (finished.status, "are one chip" in finished.err, len(expected)) == (1, True, 16)
    for (name, known), result in zip(expected.items(), json.loads(finished.out)["results"], strict=True):
        assert result["verdict"] == f"VERDICT_{VERDICTS.get(name, 'UNDETERMINED')}", name
        found = [
            result.get(key)
            for key in ("genuine", "driverVersion", "vbiosVersion", "chipName", "chipId", "firmwareIdChecked")
        ]
        assert found == [True, *(known[key] for key in ("driver", "vbios", "chip_id", "device_key_sha256", "fwid_ok"))]
        # Where a Blackwell does not name its chip, its certificate does.
        names = [known["driver_rim_id"].replace("None", "GB100"), known["vbios_rim_id"]]
        assert [each["id"] for each in result["references"]] == names
        compared = [each for each in result["references"] if "is missing" not in each.get("reason", "")]
        assert [each.get("mismatchedIndexes", []) for each in compared] == list(
            known["rim_mismatched_indexes"].values()
        )


@pytest.mark.parametrize(("at", "status"), [("2025-09-01", 0), ("2024-01-01", 1), ("2026-03-01", 1)])
def test_a_pass_lasts_as_long_as_its_references(cli, data, at, status):
    finished = cli("attest", "verify", data / "samples/hopper_go.json", "--rims", data / "rims", "--at", at)
    assert (finished.status, "undetermined" in finished.out) == (status, bool(status))


async def test_a_changed_byte_fails_a_real_report(data, tmp_path):
    (good,) = read_evidence(data / "samples/hopper_go.json")
    verifier = Verifier.following(NvidiaSettings(rim_folder=data / "rims"), tmp_path, Web(1))
    for at in range(0, len(good.report), 41):
        damaged = good.report[:at] + bytes([good.report[at] ^ 1]) + good.report[at + 1 :]
        result = await verifier.verify(replace(good, report=damaged), datetime(2025, 9, 1, tzinfo=UTC))
        assert (result.verdict, result.genuine) == (VERDICT_FAILED, False), at


def test_every_real_reference_is_read_as_it_is_known_to_be(data):
    for name, known in json.loads((data / "expected.json").read_text())["rims"].items():
        rim = parse_rim((data / "rims" / name).read_bytes(), frozenset({RIM_ROOT}))
        assert (rim.version, sorted(rim.allowed)) == (known["version"], known["active_indexes"])


@pytest.mark.parametrize("level", [2, 3, 4])
def test_nvidias_own_ocsp_answers_are_believed_while_in_date(data, level):
    chain = x509.load_pem_x509_certificates(read_evidence(data / "samples/hopper_go.json")[0].certificates)
    answer = base64.b64decode(
        (data / f"ocsp/test_gpu_certificate_l{level}_base64encoded_ocsp_response.dat").read_bytes()
    )
    issued = chain[5 - level], chain[6 - level]
    assert read_answer(answer, issued, b"", datetime(2025, 8, 21, 12, tzinfo=UTC)).revocation == REVOCATION_GOOD
    with pytest.raises(NotGenuineError, match="out of date"):
        read_answer(answer, issued, b"", datetime(2025, 8, 23, tzinfo=UTC))
