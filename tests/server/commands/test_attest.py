import base64
import json
import textwrap

import pytest

from rackwise import job
from rackwise.facts.job_secrets import declaration
from rackwise_cli.files.secrets import read_secrets
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.proofs import worker_process
from rackwise_server.commands import attest
from tests.attestation import nvidia_pki as pki
from tests.attestation.nvml_stand_in import ConfidentialHost


@pytest.fixture
def verify(cli, tmp_path):
    pins = ("--device-root", pki.DEVICE_ROOT.root.upper(), "--rim-root", pki.RIM_ROOT.root)
    rims = pki.write_rims(tmp_path / "rims")
    return lambda path, *more: cli("attest", "verify", path, "--rims", rims, "--at", pki.NOW.isoformat(), *pins, *more)


def test_verify_gives_each_entry_its_verdict(verify, cli, tmp_path):
    good = pki.write_evidence(tmp_path / "good.json")
    (result,) = verify(good, "-o", "json").json()["results"]
    assert [result[key] for key in ("verdict", "driverVersion", "vbiosVersion")] == [
        "VERDICT_PASSED",
        pki.DRIVER,
        pki.VBIOS,
    ]
    mixed = pki.write_evidence(
        tmp_path / "mixed.json", pki.entry(), pki.entry(pki.gpu("B"), fields={3: b"999.1"}), pki.entry(nonce=bytes(32))
    )
    finished = verify(mixed, "-o", "json")
    verdicts = [each["verdict"] for each in json.loads(finished.out)["results"]]
    assert (finished.status, verdicts) == (1, ["VERDICT_PASSED", "VERDICT_UNDETERMINED", "VERDICT_FAILED"])
    assert "Entry 1: the report answers another nonce." in verify(good, "--nonce", "00" * 32).out
    assert "not pinned" in cli("attest", "verify", good).out


def test_evidence_without_the_verifiers_nonce_is_undetermined(verify, cli, tmp_path):
    pins = ("--device-root", pki.DEVICE_ROOT.root, "--rim-root", pki.RIM_ROOT.root, "--rims", tmp_path / "rims")
    good, doubt = pki.write_evidence(tmp_path / "good.json"), "the verifier gave no nonce"
    today = cli("attest", "verify", good, *pins)
    assert (today.status, "undetermined" in today.out, doubt in today.out) == (1, True, True)
    assert doubt not in cli("attest", "verify", good, *pins, "--nonce", pki.NONCE.hex()).out
    bare = pki.write_evidence(tmp_path / "bare.json", pki.entry() | {"nonce": None})
    assert (verify(bare).status, doubt in verify(bare).out) == (1, True)
    assert verify(bare, "--nonce", pki.NONCE.hex()).status == 0


@pytest.mark.parametrize("form", ["alone", "wrapped", "pem", "folded", "utf-16"])
def test_verify_reads_evidence_as_tools_and_people_save_it(verify, tmp_path, form):
    entry = pki.entry()
    if form == "pem":
        entry["certificate"] = base64.b64decode(entry["certificate"]).decode()
    if form == "folded":
        entry |= {"evidence": textwrap.fill(entry["evidence"].rstrip("=")), "nonce": "0x" + entry["nonce"].upper()}
    content = json.dumps({"alone": entry, "wrapped": {"evidences": [entry]}}.get(form, [entry]))
    (tmp_path / "gpu.json").write_text(content, "utf-16" if form == "utf-16" else "utf-8")
    assert verify(tmp_path / "gpu.json").rows()[1].startswith("1 passed TEST:GH100:A")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is not JSON"),
        ("[]", "has 0 entries"),
        ("[1]", "must be a list of"),
        ("[" * 100_000, "must be a list of"),
        ({"nonce": "12"}, "entry 1: a nonce must be 64 hex digits"),
        ({"evidence": "?"}, '"evidence" is not base64'),
        ({"certificate": None}, '"certificate" is missing'),
    ],
    ids=["empty", "none", "number", "deep", "nonce", "base64", "missing"],
)
def test_verify_names_what_is_wrong_with_a_file(verify, tmp_path, content, words):
    (tmp_path / "gpu.json").write_text(content if isinstance(content, str) else json.dumps([pki.entry() | content]))
    finished = verify(tmp_path / "gpu.json")
    assert (finished.status, words in finished.err) == (2, True), finished.err


@pytest.mark.parametrize("flag", ["--rims", "--at", "--nonce", "--ocsp", "--rim-service", "--device-root"])
def test_verify_refuses_a_bad_option(verify, tmp_path, flag):
    finished = verify(pki.write_evidence(tmp_path / "gpu.json"), flag, "wrong")
    assert (finished.status, flag in finished.err or "not a folder" in finished.err) == (2, True), finished.err


def test_what_collect_prints_verifies_and_keeps_developer_tools_mode(cli, verify, monkeypatch, tmp_path):
    host = ConfidentialHost(monkeypatch, {"GPU-a": pki.gpu()})
    monkeypatch.setattr(attest, "_nvidia_cards", lambda: (None, [DeviceFacts("GPU-a", "nvidia", "H100", "Hopper")]))
    host.developer_tools = 1
    (tmp_path / "gpu.json").write_text(cli("attest", "collect", "--nonce", "ab" * 32).out)
    assert "developer-tools mode" in verify(tmp_path / "gpu.json").out
    assert verify(tmp_path / "gpu.json", "--nonce", "ab" * 32, "--allow-developer-tools").status == 0
    host.feature = 0
    assert "not in confidential mode" in cli("attest", "collect").err


def test_measure_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(worker_process, "cupy_worker", lambda: None)
    finished = cli("attest", "measure")
    assert (finished.status, "needs CuPy" in finished.err) == (1, True)


def test_list_tells_passed_from_never_attested(cli, suite):
    assert all(" h1 passed shared-key " in row for row in cli("attest", "list", "--node", "h1").rows()[1:])
    assert sum(" edge never attested " in row for row in cli("attest", "list").rows()) == 2
    assert (cli("attest", "chips").rows(), cli("attest", "forget", "x").status) == (["No chips."], 1)


def test_renew_waits_for_the_new_verdicts(cli, suite):
    (before, *_) = cli("attest", "list", "--node", "h1", "-o", "json").json()["verdicts"]
    (after,) = cli("attest", "renew", before["deviceUuid"], "--wait-timeout", "20s", "-o", "json").json()["verdicts"]
    assert (after["verdict"], after["judgeTime"] > before["judgeTime"]) == ("VERDICT_PASSED", True)
    silent = cli("attest", "renew", "edge", "--wait-timeout", "1ms")
    assert (silent.status, "came in time" in silent.err) == (1, True)
    assert "did you mean" in cli("attest", "renew", "edgy").err


def test_secret_seals_to_the_fingerprint_that_the_node_prints(cli, suite, tmp_path):
    (tmp_path / "token").write_text("hunter2\n")
    with suite.client() as client:
        client.allocate(job("private", nodes=2, models="H100", external=True, annotations=declaration("TOKEN")))
    (fingerprint,) = cli("attest", "fingerprint", "--state", suite.state).rows()
    finished = cli("attest", "secret", "private", f"TOKEN={tmp_path / 'token'}", "--fingerprint", fingerprint)
    assert sorted(finished.rows()[1:]) == [f"{node} shared-key {fingerprint}" for node in ("h1", "h2")]
    for mistake in ("hunter2", "TOKEN=hunter2", "hunter2!=x"):
        finished = cli("attest", "secret", "private", mistake)
        assert (finished.status, "hunter2" in finished.err) == (2, False)


@pytest.mark.parametrize(
    "saved", [b"a\nb", b"a\nb\n", b"a\nb\r\n", b"\xef\xbb\xbfa\nb", "a\nb\r\n".encode("utf-16")], ids=repr
)
def test_a_secrets_file_loses_only_what_its_editor_added(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert read_secrets([f"TOKEN={tmp_path / 'token'}"]) == {"TOKEN": "a\nb"}


def test_a_proof_of_a_pool_shows_how_it_stood_and_cannot_be_altered(cli, suite, tmp_path):
    path, offline = tmp_path / "proof.json", ("--key", suite.state / "shared.key")
    proof = cli("attest", "prove-pool", "--challenge", "audit 7").json()
    path.write_text(json.dumps(proof))
    assert cli("attest", "verify-pool", path, "--challenge", "audit 7").rows()[0].endswith("and still does.")
    assert cli("attest", "verify-pool", path, "--challenge", "audit 8").status == 1
    with suite.client() as client:
        client.allocate(job("later", gpus=2))
    later = cli("attest", "prove-pool").json()
    assert cli("attest", "verify-pool", path).rows()[0].endswith("has changed since.")
    assert cli("attest", "verify-pool", path, *offline).rows()[2] == "interactive 0 0 14"
    for field, other in (later | {"pool": "other", "challenge": ""}).items():
        path.write_text(json.dumps(proof | {field: other}))
        assert [cli("attest", "verify-pool", path, *how).status for how in ((), offline)] == [1, 1], field
    path.write_text("[")
    assert (cli("attest", "verify-pool", path).status, cli("attest", "prove-pool", "absent").status) == (2, 1)
