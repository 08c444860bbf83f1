"""Decides which challenges a node gets, and turns its proofs into verdicts."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rackwise.errors import invalid_field
from rackwise.facts.proofs import key_digest
from rackwise.limits import MAX_BATCH_SIZE
from rackwise.runtime.timing.clock import Clock
from rackwise.sealing import RecipientKey, SealError
from rackwise.v1 import attestation_pb2 as pb
from rackwise_attestation.attestors.interface import Attestor, Finding
from rackwise_attestation.nonces import Question
from rackwise_attestation.subjects import Subject, Subjects
from rackwise_attestation.verdict_book import VerdictBook
from rackwise_attestation.verdicts import covers


class Gate:
    def __init__(self, attestors: Iterable[Attestor], subjects: Subjects, book: VerdictBook, clock: Clock) -> None:
        self.sealing_keys: dict[str, bytes] = {}
        """Each node's, as it last gave it. A key counts only where a result has its digest."""
        self._attestors = {each.kind: each for each in sorted(attestors, key=lambda each: -each.tier)}
        self._subjects, self._book, self._clock = subjects, book, clock

    def challenges(self, request: pb.PullChallengesRequest) -> list[pb.Challenge]:
        nodes, key = (
            [node for node in dict.fromkeys(request.nodes) if node in self._subjects.by_node],
            request.sealing_key,
        )
        if key and any(self.sealing_keys.get(node) != key for node in nodes):
            try:
                RecipientKey(key)
            except SealError as error:
                raise invalid_field("sealing_key", f"cannot be used: {error.message}") from None
        self.sealing_keys |= dict.fromkeys(nodes, key)
        return list(islice(self._challenges(request, nodes, key_digest(key)), MAX_BATCH_SIZE))

    async def judge(self, proofs: Sequence[pb.Proof]) -> pb.SubmitProofsResponse:
        response, answered = pb.SubmitProofsResponse(), []
        for proof in proofs:
            attestor = self._attestors.get(proof.challenge.attestor)
            if attestor and (question := attestor.redeem(proof.challenge)):
                answered.append((attestor, question, proof))
            else:
                response.unjudged_device_uuids.append(proof.challenge.device_uuid)
        # Strongest first, and all at once, so that a weaker pass is never seen without the failure that came with it.
        answered.sort(key=lambda each: -each[0].tier)
        findings = await asyncio.gather(*(_finding(*each) for each in answered))
        for (attestor, question, _), finding in zip(answered, findings, strict=True):
            self._book.record(attestor, question.snapshot, question.sealing_key_digest, finding)
        uuids = dict.fromkeys(question.snapshot.uuid for _, question, _ in answered)
        response.verdicts.extend(self._book.verdicts.latest[uuid] for uuid in uuids)
        return response

    def renew(self, subject: Subject, *, discard: bool) -> None:
        for attestor in self._attestors.values():
            attestor.ask_afresh(subject.snapshot)
        if discard:
            self._book.withdraw(subject.snapshot.uuid)
        else:
            self._book.request_renewal(subject.snapshot.uuid)

    def _challenges(self, request: pb.PullChallengesRequest, nodes: list[str], key: bytes) -> Iterator[pb.Challenge]:
        offers = [(attestor, attestor.offered_in(request)) for attestor in self._attestors.values()]
        for node in nodes:
            for attestor, is_offered in offers:
                offered = [
                    subject
                    for subject in self._subjects.by_node[node]
                    if is_offered(subject.snapshot.uuid) and not self._is_blocked(attestor, subject, key)
                ]
                if due := [subject for subject in offered if self._is_due(attestor, subject, key)]:
                    yield from (attestor.issue(each.snapshot, key) for each in attestor.to_challenge(offered, due))

    def _is_due(self, attestor: Attestor, subject: Subject, key: bytes) -> bool:
        result = self._book.result_of(subject.snapshot.uuid, attestor.kind)
        return result is None or not covers(result, subject.digest, key) or attestor.is_due(result)

    def _is_blocked(self, attestor: Attestor, subject: Subject, key: bytes) -> bool:
        """If so, the result says why. It is written again only when it has run out, since nothing new is known."""
        if not (obstacle := attestor.obstacle(subject.snapshot)):
            return False
        said = self._book.result_of(subject.snapshot.uuid, attestor.kind) or pb.ProofResult()
        is_fresh = self._clock.now_ns() < said.expire_time.ToNanoseconds() and not said.renewal_requested
        if not (is_fresh and said.reason == obstacle and covers(said, subject.digest, key)):
            self._book.record(attestor, subject.snapshot, key, Finding(pb.VERDICT_UNDETERMINED, obstacle))
        return True


async def _finding(attestor: Attestor, question: Question, proof: pb.Proof) -> Finding:
    if proof.error:
        return Finding(pb.VERDICT_UNDETERMINED, f"the node could not give the proof: {proof.error}")
    return await attestor.judge(question, proof)
