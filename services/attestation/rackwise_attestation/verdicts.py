"""Pure rules: judging a shared-key proof, and when a device is due for another."""

import hmac
from dataclasses import dataclass

from rackwise.facts.proofs import Snapshot, shared_key_proof
from rackwise.v1.attestation_pb2 import ATTESTOR_SHARED_KEY, VERDICT_FAILED, VERDICT_PASSED, DeviceVerdict


@dataclass(frozen=True, slots=True)
class Judge:
    key: bytes
    verdict_ns: int
    failed_retry_ns: int

    def __repr__(self) -> str:
        return "Judge(...)"  # Keeps the key out of logs.

    def judge(self, snapshot: Snapshot, nonce: bytes, evidence: bytes, now_ns: int) -> DeviceVerdict:
        passed = hmac.compare_digest(shared_key_proof(self.key, nonce, snapshot), evidence)
        verdict = DeviceVerdict(
            device_uuid=snapshot.uuid,
            node=snapshot.node,
            verdict=VERDICT_PASSED if passed else VERDICT_FAILED,
            reason="" if passed else "the proof is wrong: the node has another key, or other facts than inventory",
            attestor=ATTESTOR_SHARED_KEY,
            snapshot_digest=snapshot.digest(),
            simulated=snapshot.simulated,
        )
        verdict.judge_time.FromNanoseconds(now_ns)
        verdict.expire_time.FromNanoseconds(now_ns + self.verdict_ns)
        return verdict

    def is_due(self, verdict: DeviceVerdict | None, digest: bytes, now_ns: int) -> bool:
        """A pass is renewed halfway through its life, so that one late proof leaves no gap."""
        if verdict is None or verdict.snapshot_digest != digest:
            return True
        judged_ns = verdict.judge_time.ToNanoseconds()
        if verdict.verdict != VERDICT_PASSED:
            return now_ns >= judged_ns + self.failed_retry_ns
        return now_ns >= (judged_ns + verdict.expire_time.ToNanoseconds()) // 2
