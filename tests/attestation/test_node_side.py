"""A node service gathers each kind of proof, and the scheduler grants by it."""

import sys
from pathlib import Path

import psutil
import pynvml
import pytest

from rackwise import RefusedError, job
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE, TRUST_TIER_PROOF_OF_GPU, TRUST_TIER_SHARED_KEY
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Sample
from rackwise_node.proofs import confidential, measuring
from rackwise_node.proofs.hardware import HardwareProver
from rackwise_node.proofs.work_round import WorkProver
from rackwise_node.uplink import attestation as uplink
from tests.attestation import nvidia_pki as pki
from tests.attestation.in_process import suite_with, until
from tests.attestation.nvml_stand_in import ConfidentialHost
from tests.node.fake_node import FakeNode, shard


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [sys.executable, str(Path(__file__).with_name("reference_worker.py")), str(tmp_path)]
    monkeypatch.setattr(uplink, "cupy_worker", lambda: command)
    return command


async def test_idle_cards_prove_themselves_and_one_that_a_job_gets_gives_way(monkeypatch, tmp_path, worker):
    hang = tmp_path / "GPU-wanted"
    hang.touch()
    deadlines = [{"model": "Tiny", "memory_mib": 1, "seconds": 100}]
    uuids = ["GPU-idle", "GPU-wanted", "GPU-full"]
    async with suite_with(monkeypatch, tmp_path / "state", uuids, gpu_proof_deadlines=deadlines) as suite:
        pid = int(await until(hang.read_text))
        await suite.client.allocate(job("arrives", uuids="GPU-wanted", external=True))
        await until(lambda: not psutil.pid_exists(pid))

        await suite.verdict("GPU-idle", lambda each: each.tier == TRUST_TIER_PROOF_OF_GPU)
        full = await suite.verdict("GPU-full", lambda each: len(each.results) == 2)
        assert (full.tier, full.results[1].verdict) == (TRUST_TIER_SHARED_KEY, pb.VERDICT_UNDETERMINED)
        assert "out of memory" in full.results[1].reason
        assert [each.verdict for each in (await suite.verdict("GPU-wanted")).results] == [pb.VERDICT_PASSED]

        grant = await suite.client.allocate(job("demands", models="Tiny", trust="proof-of-gpu"))
        assert grant.allocation.shards[0].devices[0].uuid == "GPU-idle"
        with pytest.raises(RefusedError):
            await suite.client.allocate(job("too", models="Tiny", trust="proof-of-gpu"))


async def test_only_a_card_that_nobody_holds_or_uses_is_offered(tmp_path):
    node = await FakeNode(tmp_path, simulated=False).start()
    prover = WorkProver(node.agent, None, None, [], node.clock)
    assert prover.offered() == []
    node.assign()
    assert prover.offered() == ["GPU-a", "GPU-b"]
    node.assign(shard("holder", "GPU-b"))
    assert prover.offered() == ["GPU-a"]
    await node.read(Sample(processes=(GpuProcess(1, 100),)))
    assert prover.offered() == []


async def test_measuring_checks_every_run_and_allows_for_the_slowest(worker):
    (found,) = await measuring.measure([DeviceFacts("GPU-a", "nvidia", "Tiny", memory_mib=1)], 2, worker)
    assert len(found.run_seconds) == 2
    assert found.deadline_seconds == pytest.approx(max(found.run_seconds) * 1.3 + 0.25, abs=0.011)


async def test_confidential_gpus_pass_without_a_shared_key_and_are_renewed_on_request(monkeypatch, tmp_path, rims):
    host = ConfidentialHost(monkeypatch, {"GPU-a": pki.gpu("A"), "GPU-b": pki.gpu("B")})
    host.developer_tools = 1
    nvidia = pki.ROOTS | {
        "rim_folder": rims,
        "developer_tools_allowed_on": ["GPU-a"],
        "require_revocation_check": False,
    }
    async with suite_with(monkeypatch, tmp_path / "state", host.gpus, nvidia=nvidia, set_gpus_ready=True) as suite:
        assert (await suite.verdict("GPU-a")).tier == TRUST_TIER_HARDWARE
        assert ((await suite.verdict("GPU-b")).verdict, host.ready) == (pb.VERDICT_FAILED, 0)
        with pytest.raises(RefusedError) as refused:
            await suite.client.allocate(job("both", gpus=2, models="Tiny", external=True))
        assert refused.value.reason == "NOT_ATTESTED"

        (tmp_path / "state/shared.key").unlink()
        host.developer_tools = 0
        await suite.client.renew_verdicts(nodes="n1", discard=True)
        await until(lambda: host.ready)
        assert [each.tier for each in (await suite.verdict("GPU-b")).results] == [TRUST_TIER_HARDWARE]
        await suite.client.allocate(job("both", gpus=2, models="Tiny", trust="hardware"))

        host.report_status = pynvml.NVML_ERROR_NO_PERMISSION
        await suite.client.renew_verdicts(uuids="GPU-a")
        assert (
            "needs root" in (await suite.verdict("GPU-a", lambda each: each.verdict == pb.VERDICT_UNDETERMINED)).reason
        )


@pytest.mark.parametrize(("feature", "multi_gpu", "expected"), [(0, 0, False), (1, 0, True), (0, 1, True)])
def test_evidence_is_on_offer_in_confidential_and_protected_pcie_modes(monkeypatch, feature, multi_gpu, expected):
    host = ConfidentialHost(monkeypatch, {})
    host.feature, host.multi_gpu = feature, multi_gpu
    assert confidential.is_confidential() == expected


@pytest.mark.parametrize(
    ("multi_gpu", "status", "refusal"),
    [
        (0, pynvml.NVML_SUCCESS, ""),
        (0, pynvml.NVML_ERROR_NOT_SUPPORTED, ""),
        (1, pynvml.NVML_SUCCESS, "the NVSwitches must pass too"),
        (1, pynvml.NVML_ERROR_UNKNOWN, "Unknown Error"),
    ],
)
async def test_gpus_whose_switches_need_verifying_are_not_set_ready(
    monkeypatch, tmp_path, caplog, multi_gpu, status, refusal
):
    host = ConfidentialHost(monkeypatch, {})
    host.multi_gpu, host.settings_status = multi_gpu, status
    node = await FakeNode(tmp_path, simulated=False).start()
    prover = HardwareProver(node.monitor, sets_ready=True)
    for _ in range(2):
        await prover.hear([pb.DeviceVerdict(device_uuid=uuid, tier=TRUST_TIER_HARDWARE) for uuid in node.monitor.cards])
    causes = [each.cause for each in caplog.records if "set ready" in each.message]
    assert (host.ready, [refusal in each for each in causes]) == ((0, [True]) if refusal else (1, []))
