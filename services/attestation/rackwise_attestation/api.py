"""The servicer of AttestationService."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import islice

from rackwise.facts.names import check_count
from rackwise.limits import MAX_BATCH_SIZE, MAX_NODES
from rackwise.runtime.clock import Clock
from rackwise.runtime.enforcement import Enforcement
from rackwise.runtime.mirror import Mirror
from rackwise.runtime.paging import Pager
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watches import watch
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.inventory_pb2 import Node
from rackwise_attestation.nonces import Nonces
from rackwise_attestation.subjects import Subjects
from rackwise_attestation.verdicts import Judge

_CATCH_UP_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class AttestationServicer:
    journal: Journal
    verdicts: Collection[pb.DeviceVerdict]
    subjects: Subjects
    nonces: Nonces
    judge: Judge
    enforcement: Enforcement
    clock: Clock
    nodes: Mirror[Node]

    async def PullChallenges(self, request: pb.PullChallengesRequest) -> pb.PullChallengesResponse:
        check_count("nodes", request.nodes, MAX_NODES)
        await self.nodes.advanced.until(lambda: self.nodes.revision >= request.inventory_revision, _CATCH_UP_SECONDS)
        now_ns, now = self.clock.now_ns(), self.clock.monotonic()
        due = (
            snapshot
            for node in dict.fromkeys(request.nodes)
            for snapshot, digest in self.subjects.by_node.get(node, ())
            if self.judge.is_due(self.verdicts.latest.get(snapshot.uuid), digest, now_ns)
        )
        return pb.PullChallengesResponse(
            challenges=[
                pb.Challenge(
                    node=snapshot.node,
                    device_uuid=snapshot.uuid,
                    nonce=self.nonces.issue(snapshot, now),
                    attestor=pb.ATTESTOR_SHARED_KEY,
                )
                for snapshot in islice(due, MAX_BATCH_SIZE)
            ]
        )

    async def SubmitProofs(self, request: pb.SubmitProofsRequest) -> pb.SubmitProofsResponse:
        check_count("proofs", request.proofs, MAX_BATCH_SIZE)
        self.journal.check_capacity()
        response = pb.SubmitProofsResponse()
        for proof in request.proofs:
            challenge = proof.challenge
            snapshot = self.nonces.redeem(challenge.device_uuid, challenge.nonce, self.clock.monotonic())
            if snapshot is None:
                response.unjudged_device_uuids.append(challenge.device_uuid)
                continue
            verdict = self.judge.judge(snapshot, challenge.nonce, proof.evidence, self.clock.now_ns())
            passed = verdict.verdict == pb.VERDICT_PASSED
            self.journal.put(self.verdicts, verdict, "verdict.passed" if passed else "verdict.failed")
            response.verdicts.append(verdict)
        await self.enforcement.commit()
        return response

    async def ListVerdicts(self, request: pb.ListVerdictsRequest) -> pb.ListVerdictsResponse:
        verdicts, token = Pager(request).take_from(
            self.verdicts.committed, lambda verdict: request.node in ("", verdict.node)
        )
        return pb.ListVerdictsResponse(verdicts=verdicts, next_page_token=token)

    async def WatchVerdicts(self, request: pb.WatchVerdictsRequest) -> AsyncGenerator[pb.WatchVerdictsResponse]:
        async for position, changes in watch(self.journal, self.verdicts, request):
            yield pb.WatchVerdictsResponse(
                position=position,
                changes=[pb.VerdictChange(event=event, verdict=verdict) for event, verdict in changes],
            )

    async def AcknowledgeVerdicts(self, request: pb.AcknowledgeVerdictsRequest) -> pb.AcknowledgeVerdictsResponse:
        return pb.AcknowledgeVerdictsResponse(latest=self.enforcement.acknowledge(request.acknowledgement))
