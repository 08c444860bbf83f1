"""Tier 2: the card did a timed computation that filled its memory.

A challenge only invites a card, so that its node can take the memory and compile before any clock runs. Then
`start` gives a round's seeds, `commit` takes a card's root and picks the samples, and `judge` checks those rows.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from rackwise.facts.proofs import Snapshot
from rackwise.gpu_work.checking import WrongWorkError, check_work, pick_samples
from rackwise.gpu_work.rows import Shape
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TRUST_TIER_PROOF_OF_GPU
from rackwise_attestation.attestors.interface import Attestor, Finding, Terms
from rackwise_attestation.nonces import Question
from rackwise_attestation.rounds import Rounds
from rackwise_attestation.settings import WorkDeadline
from rackwise_attestation.subjects import Subject

_UNMEASURED = "no deadline is set for"
_SEED_BYTES = 32
_STALL_STEP_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class _Attempt(Question):
    """A question whose clock has been started."""

    seed: bytes
    deadline_seconds: float
    started_at: float
    stalled_before: float
    took_seconds: float = 0.0
    root: bytes = b""
    sampled: Sequence[int] = ()

    @property
    def shape(self) -> Shape:
        return Shape.filling(self.snapshot.memory_mib or 0)

    @property
    def timing(self) -> str:
        return f"took {self.took_seconds:.2f} s of {self.deadline_seconds:g} s allowed"


@dataclass(frozen=True, slots=True)
class Late:
    question: Question
    finding: Finding


class GpuWorkAttestor(Attestor):
    kind = pb.ATTESTOR_PROOF_OF_GPU
    tier = TRUST_TIER_PROOF_OF_GPU

    def __init__(self, terms: Terms, clock: Clock, deadlines: Iterable[WorkDeadline], rounds: Rounds) -> None:
        super().__init__(terms, clock)
        self.stalled_seconds = 0.0
        """For how long in all this process has been unable to read a call."""
        self._deadlines: dict[tuple[str, int | None], float] = {
            (each.model.casefold(), each.memory_mib): each.seconds for each in deadlines
        }
        self.rounds = rounds
        self._attempts: dict[str, _Attempt] = {}

    async def keep_timing_stalls(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            before = loop.time()
            await asyncio.sleep(_STALL_STEP_SECONDS)
            if (gap_seconds := loop.time() - before) > 2 * _STALL_STEP_SECONDS:
                self.stalled_seconds += gap_seconds

    def offered_in(self, request: pb.PullChallengesRequest) -> Callable[[str], bool]:
        return set(request.idle_device_uuids).__contains__

    def obstacle(self, snapshot: Snapshot) -> str:
        if (snapshot.model.casefold(), snapshot.memory_mib) in self._deadlines:
            return ""
        return f"{_UNMEASURED} {snapshot.model} with {snapshot.memory_mib} MiB; see `rackwise attest measure`"

    def is_due(self, result: pb.ProofResult) -> bool:
        return result.reason.startswith(_UNMEASURED) or super().is_due(result)

    def to_challenge(self, offered: Sequence[Subject], due: Sequence[Subject]) -> Sequence[Subject]:
        """All of them, so that one card cannot answer for several."""
        return offered if self.rounds.may_begin(offered[0].snapshot.node, self._clock.monotonic()) else ()

    def ask_afresh(self, snapshot: Snapshot) -> None:
        super().ask_afresh(snapshot)
        self._attempts.pop(snapshot.uuid, None)
        self.rounds.allow(snapshot.node)

    def start(self, node: str, challenges: Iterable[pb.Challenge]) -> dict[str, bytes]:
        now, started = self._clock.monotonic(), {}
        if not self.rounds.may_begin(node, now):  # Or a node could start its cards one by one.
            return {}
        for question in filter(None, map(super().redeem, challenges)):
            snapshot, seed = question.snapshot, secrets.token_bytes(_SEED_BYTES)
            deadline = self._deadlines[snapshot.model.casefold(), snapshot.memory_mib]
            started[snapshot.uuid] = _Attempt(
                question.nonce, snapshot, question.sealing_key_digest, seed, deadline, now, self.stalled_seconds
            )
        if started:
            self._attempts |= started
            longest = max(attempt.deadline_seconds for attempt in started.values())
            self.rounds.begin(node, longest, now, self._clock.now_ns())
        return {uuid: attempt.seed for uuid, attempt in started.items()}

    def commit(self, challenge: pb.Challenge, root: bytes) -> Sequence[int] | Late:
        attempt = self._attempt(challenge)
        if attempt is None or attempt.sampled:
            return ()
        attempt = replace(attempt, took_seconds=self._clock.monotonic() - attempt.started_at, root=root)
        late_seconds = attempt.took_seconds - attempt.deadline_seconds
        if late_seconds <= 0:
            attempt = self._attempts[challenge.device_uuid] = replace(attempt, sampled=pick_samples(attempt.shape))
            return attempt.sampled
        del self._attempts[challenge.device_uuid]
        if late_seconds <= self.stalled_seconds - attempt.stalled_before:
            return ()  # The delay may be this service's own, so the card neither passes nor fails.
        return Late(attempt, Finding(pb.VERDICT_FAILED, f"the proof of GPU is late: it {attempt.timing}"))

    def redeem(self, challenge: pb.Challenge) -> Question | None:
        attempt = self._attempt(challenge)
        if attempt is None:
            return super().redeem(challenge)
        del self._attempts[challenge.device_uuid]
        expires_at = attempt.started_at + attempt.deadline_seconds + self.terms.nonce_seconds
        return attempt if self._clock.monotonic() <= expires_at else None

    async def judge(self, question: Question, proof: pb.Proof) -> Finding:
        if not (isinstance(question, _Attempt) and question.sampled):
            return Finding(pb.VERDICT_FAILED, "the proof of GPU came with no commitment before it")
        seed, opened = question.bound_nonce + question.seed, [(each.row, each.path) for each in proof.rows]
        try:
            await asyncio.to_thread(check_work, question.shape, seed, question.root, question.sampled, opened)
        except WrongWorkError as error:
            return Finding(pb.VERDICT_FAILED, f"the proof of GPU is wrong: {error}")
        return Finding(pb.VERDICT_PASSED, note=question.timing)

    def _attempt(self, challenge: pb.Challenge) -> _Attempt | None:
        attempt = self._attempts.get(challenge.device_uuid)
        return attempt if attempt and attempt.is_answered_by(challenge.node, challenge.nonce) else None
