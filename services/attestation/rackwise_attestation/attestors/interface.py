"""What the gate needs of a kind of proof."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rackwise.facts.proofs import Snapshot
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_attestation import verdicts
from rackwise_attestation.nonces import Nonces, Question
from rackwise_attestation.subjects import Subject


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: "pb.Verdict.ValueType"
    reason: str = ""
    note: str = ""


@dataclass(frozen=True, slots=True)
class Terms:
    pass_seconds: float
    failure_seconds: float
    """How long any other result stands, unless a new proof replaces it."""
    retry_seconds: float
    nonce_seconds: float


class Attestor(ABC):
    kind: ClassVar["pb.Attestor.ValueType"]
    tier: ClassVar["TrustTier.ValueType"]

    def __init__(self, terms: Terms, clock: Clock) -> None:
        self.terms = terms
        self._clock = clock
        self._nonces = Nonces(terms.nonce_seconds)

    @abstractmethod
    def offered_in(self, request: pb.PullChallengesRequest) -> Callable[[str], bool]:
        """Whether the caller can give this proof for a device."""

    @abstractmethod
    async def judge(self, question: Question, proof: pb.Proof) -> Finding:
        """Anything may be in the proof."""

    def obstacle(self, snapshot: Snapshot) -> str:
        """Why no proof of this device could be judged, so that none is asked for."""
        return ""

    def is_due(self, result: pb.ProofResult) -> bool:
        return verdicts.is_due(result, int(self.terms.retry_seconds * NS_PER_SECOND), self._clock.now_ns())

    def to_challenge(self, offered: Sequence[Subject], due: Sequence[Subject]) -> Sequence[Subject]:
        """Of one node's devices, at least one of which is due."""
        return due

    def issue(self, snapshot: Snapshot, sealing_key_digest: bytes) -> pb.Challenge:
        nonce = self._nonces.issue(snapshot, sealing_key_digest, self._clock.monotonic())
        return pb.Challenge(node=snapshot.node, device_uuid=snapshot.uuid, nonce=nonce, attestor=self.kind)

    def redeem(self, challenge: pb.Challenge) -> Question | None:
        return self._nonces.redeem(challenge.node, challenge.device_uuid, challenge.nonce, self._clock.monotonic())

    def ask_afresh(self, snapshot: Snapshot) -> None:
        """An operator wants a new proof, which an answer to an earlier challenge is not."""
        self._nonces.cancel(snapshot.uuid)
