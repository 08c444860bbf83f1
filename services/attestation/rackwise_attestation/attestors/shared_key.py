"""Tier 1: the node has the key, and vouches for the device's facts. The same key proves snapshots of pools."""

import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress

from google.protobuf.message import DecodeError

from rackwise.facts.proofs import pool_proof, shared_key_proof
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.capacity_pb2 import GetCapacityResponse
from rackwise.v1.trust_pb2 import TRUST_TIER_SHARED_KEY
from rackwise_attestation.attestors.interface import Attestor, Finding, Terms
from rackwise_attestation.nonces import NONCE_BYTES, Question


class SharedKeyAttestor(Attestor):
    kind = pb.ATTESTOR_SHARED_KEY
    tier = TRUST_TIER_SHARED_KEY

    def __init__(self, terms: Terms, clock: Clock, key: bytes) -> None:
        super().__init__(terms, clock)
        self._key = key

    def offered_in(self, request: pb.PullChallengesRequest) -> Callable[[str], bool]:
        return lambda _: not request.without_shared_key

    async def judge(self, question: Question, proof: pb.Proof) -> Finding:
        expected = shared_key_proof(self._key, question.nonce, question.snapshot, question.sealing_key_digest)
        if hmac.compare_digest(expected, proof.evidence):
            return Finding(pb.VERDICT_PASSED)
        return Finding(pb.VERDICT_FAILED, "the proof is wrong: the node has another key, or other facts than inventory")

    def prove_pool(self, pool: str, challenge: str, capacity: GetCapacityResponse) -> pb.PoolProof:
        proof = pb.PoolProof(
            pool=pool,
            nonce=secrets.token_bytes(NONCE_BYTES),
            challenge=challenge,
            time=timestamp(self._clock.now_ns()),
            snapshot=capacity.SerializeToString(),
        )
        proof.mac = _mac_of(self._key, proof)
        return proof

    def verify_pool(self, proof: pb.PoolProof) -> pb.VerifyPoolProofResponse:
        return verify_pool_proof(self._key, proof)


def verify_pool_proof(key: bytes, proof: pb.PoolProof) -> pb.VerifyPoolProofResponse:
    if hmac.compare_digest(_mac_of(key, proof), proof.mac):
        with suppress(DecodeError):
            snapshot = GetCapacityResponse.FromString(proof.snapshot)
            return pb.VerifyPoolProofResponse(verdict=pb.VERDICT_PASSED, snapshot=snapshot)
    return pb.VerifyPoolProofResponse(verdict=pb.VERDICT_FAILED)


def _mac_of(key: bytes, proof: pb.PoolProof) -> bytes:
    time_ns = proof.time.seconds * NS_PER_SECOND + proof.time.nanos  # ToNanoseconds raises for a time out of range.
    return pool_proof(key, proof.pool, proof.nonce, proof.challenge, time_ns, proof.snapshot)
