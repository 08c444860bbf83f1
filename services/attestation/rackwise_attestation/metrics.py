"""Attestation's metrics: the proofs that it judges, and the verdict on each GPU now."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping

from rackwise.runtime.telemetry.metrics.gauges import Gauge, Sample, flag, in_turns, word
from rackwise.runtime.telemetry.metrics.instruments import are_metrics_on, meter
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_attestation.subjects import Subjects

VERDICTS = Gauge("rackwise.verdicts", "GPUs by their verdict now. Only a pass has a tier.")
_proofs = meter.create_counter("rackwise.proofs", description="Proofs that were judged.")


def count_proof(result: pb.ProofResult, *, simulated: bool) -> None:
    if are_metrics_on():
        attestor = word(pb.Attestor.Name(result.attestor), "ATTESTOR_")
        _proofs.add(1, {"attestor": attestor, "verdict": _verdict(result.verdict), "simulated": flag(simulated)})


async def verdict_gauges(
    subjects: Subjects, verdicts: Mapping[str, pb.DeviceVerdict], clock: Clock
) -> AsyncIterator[Sample]:
    counts: Counter[tuple[str, str, bool]] = Counter()
    async for subject in in_turns(subjects.by_uuid.values()):
        found = verdicts.get(subject.snapshot.uuid)
        counts[*_standing(found, subject.digest, clock.now_ns()), subject.snapshot.simulated] += 1
    for (verdict, tier, simulated), count in counts.items():
        yield VERDICTS, count, {"verdict": verdict, "tier": tier, "simulated": flag(simulated)}


def _standing(found: pb.DeviceVerdict | None, digest: bytes, now_ns: int) -> tuple[str, str]:
    if found is None:
        return "none", "none"
    has_passed = found.verdict == pb.VERDICT_PASSED
    # A pass on other facts than the card's present ones counts for nothing.
    if found.expire_time.ToNanoseconds() <= now_ns or (has_passed and found.snapshot_digest != digest):
        return "expired", "none"
    return _verdict(found.verdict), word(TrustTier.Name(found.tier), "TRUST_TIER_") if has_passed else "none"


def _verdict(verdict: "pb.Verdict.ValueType") -> str:
    return word(pb.Verdict.Name(verdict), "VERDICT_")
