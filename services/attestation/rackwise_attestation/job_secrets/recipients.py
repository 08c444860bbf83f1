"""Which key a shard's secrets may be sealed to: the one that all its devices' passes cover."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, UnavailableError
from rackwise.facts.proofs import key_digest
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.attestation_pb2 import VERDICT_PASSED, DeviceVerdict
from rackwise.v1.secret_pb2 import SealingKey
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_attestation.gate import Gate
from rackwise_attestation.subjects import Subjects
from rackwise_attestation.verdict_book import VerdictBook


@dataclass(frozen=True, slots=True)
class Recipients:
    gate: Gate
    book: VerdictBook
    subjects: Subjects
    clock: Clock

    def key_of(self, shard: Shard, least_tier: "TrustTier.ValueType") -> SealingKey:
        if not shard.devices:
            raise _not_attested(f"the job has no device on node {shard.node}, so no proof covers that node's key")
        verdicts = [self._pass_of(grant.uuid, shard.node, least_tier) for grant in shard.devices]
        key = self.own_key_of(shard.node).key
        for verdict in verdicts:
            deciding = next(result for result in verdict.results if result.attestor == verdict.attestor)
            if not key or deciding.sealing_key_digest != key_digest(key):
                raise _not_attested(f"the proof of {verdict.device_uuid} does not cover the key of node {shard.node}")
        return SealingKey(node=shard.node, key=key, tier=min(verdict.tier for verdict in verdicts))

    def own_key_of(self, node: str) -> SealingKey:
        """As the node gave it, whether or not a proof covers it."""
        if (key := self.gate.sealing_keys.get(node)) is None:
            raise UnavailableError(f"node {node} has not called since attestation started")
        return SealingKey(node=node, key=key)

    def _pass_of(self, uuid: str, node: str, least_tier: "TrustTier.ValueType") -> DeviceVerdict:
        verdict, subject = self.book.verdicts.committed.get(uuid), self.subjects.by_uuid.get(uuid)
        if not (
            verdict
            and subject
            and verdict.results
            and (verdict.verdict, verdict.node, verdict.snapshot_digest) == (VERDICT_PASSED, node, subject.digest)
            and self.clock.now_ns() < verdict.expire_time.ToNanoseconds()
        ):
            raise _not_attested(f"{uuid} has no fresh passing verdict")
        if verdict.tier < least_tier:
            raise _not_attested(f"{uuid} has {TrustTier.Name(verdict.tier)}, and needs {TrustTier.Name(least_tier)}")
        return verdict


def _not_attested(why: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"a secret goes only to an attested node: {why}", reason="NOT_ATTESTED")
