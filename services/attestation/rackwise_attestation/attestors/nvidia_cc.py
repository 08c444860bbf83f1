"""Tier 3: an NVIDIA chip in confidential mode signed a report of its firmware."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.evidence_pb2 import REVOCATION_UNCHECKED
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE
from rackwise_attestation.attestors.interface import Attestor, Finding, Terms
from rackwise_attestation.chips import Chips
from rackwise_attestation.nonces import Question
from rackwise_attestation.nvidia.verifier import Evidence, Verifier


class NvidiaAttestor(Attestor):
    kind = pb.ATTESTOR_NVIDIA_CC
    tier = TRUST_TIER_HARDWARE

    def __init__(
        self, terms: Terms, clock: Clock, verifier: Verifier, chips: Chips, developer_tools_allowed_on: Collection[str]
    ) -> None:
        super().__init__(terms, clock)
        self._verifier, self._chips = verifier, chips
        self._developer_tools_allowed_on = developer_tools_allowed_on

    def offered_in(self, request: pb.PullChallengesRequest) -> Callable[[str], bool]:
        return set(request.confidential_device_uuids).__contains__

    async def judge(self, question: Question, proof: pb.Proof) -> Finding:
        snapshot, given = question.snapshot, proof.nvidia
        result = await self._verifier.verify(
            Evidence(question.bound_nonce, given.report, given.certificates, developer_tools=given.developer_tools),
            datetime.fromtimestamp(self._clock.now_ns() / NS_PER_SECOND, UTC),
            allow_debug=snapshot.uuid in self._developer_tools_allowed_on,
        )
        if not result.genuine:
            return Finding(result.verdict, result.reason)
        if conflict := self._chips.enrol(result.chip_id, result.chip_name, snapshot):
            return Finding(pb.VERDICT_FAILED, conflict)
        if result.driver_version != snapshot.driver_version:
            versions = f"{result.driver_version}, and its node reports {snapshot.driver_version or 'none'}"
            return Finding(pb.VERDICT_FAILED, f"the chip runs driver {versions}")
        notes = [f"{result.chip_name}, VBIOS {result.vbios_version}"]
        if result.debug or given.developer_tools:
            notes.append("developer-tools mode")
        if result.revocation == REVOCATION_UNCHECKED:
            notes.append(f"revocation unchecked: {result.revocation_note}")
        return Finding(result.verdict, result.reason, "; ".join(notes))
