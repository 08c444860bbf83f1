"""The servicer of AttestationService."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass

from rackwise.errors import invalid_field, missing
from rackwise.facts.names import check_count, check_id, nearest, quoted
from rackwise.gpu_work.tree import HASH_BYTES
from rackwise.limits import MAX_BATCH_SIZE, MAX_DEVICES_PER_NODE, MAX_NODES
from rackwise.runtime.access.callers import require_node
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.runtime.watch.mirror import Mirror
from rackwise.runtime.watch.watches import watch
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.inventory_pb2 import Node
from rackwise_attestation.attestors.gpu_work import GpuWorkAttestor, Late
from rackwise_attestation.chips import Chips
from rackwise_attestation.gate import Gate
from rackwise_attestation.nudges import Nudges
from rackwise_attestation.subjects import Subject, Subjects
from rackwise_attestation.verdict_book import VerdictBook

_CATCH_UP_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class AttestationServicer:
    journal: Journal
    enforcement: Enforcement
    nodes: Mirror[Node]
    subjects: Subjects
    book: VerdictBook
    gate: Gate
    work: GpuWorkAttestor
    chips: Chips
    nudges: Nudges

    async def PullChallenges(self, request: pb.PullChallengesRequest) -> pb.PullChallengesResponse:
        check_count("nodes", request.nodes, MAX_NODES)
        _require_nodes(request.nodes)
        await self.nodes.advanced.until(lambda: self.nodes.revision >= request.inventory_revision, _CATCH_UP_SECONDS)
        return pb.PullChallengesResponse(challenges=self.gate.challenges(request))

    async def WatchChallenges(self, request: pb.WatchChallengesRequest) -> AsyncGenerator[pb.WatchChallengesResponse]:
        check_count("nodes", request.nodes, MAX_NODES)
        _require_nodes(request.nodes)
        async with aclosing(self.nudges.of(set(request.nodes))) as nudges:
            async for _ in nudges:
                yield pb.WatchChallengesResponse()

    async def StartWork(self, request: pb.StartWorkRequest) -> pb.StartWorkResponse:
        check_count("challenges", request.challenges, MAX_DEVICES_PER_NODE)
        nodes = {challenge.node for challenge in request.challenges}
        _require_nodes(nodes)
        if len(nodes) != 1:
            raise invalid_field("challenges", f"must be of one node, and are of {len(nodes)}")
        return pb.StartWorkResponse(seeds=self.work.start(nodes.pop(), request.challenges))

    async def CommitWork(self, request: pb.CommitWorkRequest) -> pb.CommitWorkResponse:
        require_node(request.challenge.node)
        if len(request.root) != HASH_BYTES:
            raise invalid_field("root", f"has {len(request.root)} bytes, and must have {HASH_BYTES}")
        outcome = self.work.commit(request.challenge, request.root)
        if not isinstance(outcome, Late):
            return pb.CommitWorkResponse(sampled_rows=outcome)
        self.book.record(self.work, outcome.question.snapshot, outcome.question.sealing_key_digest, outcome.finding)
        await self.enforcement.commit()
        return pb.CommitWorkResponse()

    async def SubmitProofs(self, request: pb.SubmitProofsRequest) -> pb.SubmitProofsResponse:
        check_count("proofs", request.proofs, MAX_BATCH_SIZE)
        costly = [proof for proof in request.proofs if proof.challenge.attestor != pb.ATTESTOR_SHARED_KEY]
        check_count("proofs, of other kinds than the shared key,", costly, MAX_DEVICES_PER_NODE)
        _require_nodes(proof.challenge.node for proof in request.proofs)
        self.journal.check_capacity()
        response = await self.gate.judge(request.proofs)
        await self.enforcement.commit()
        return response

    async def ListVerdicts(self, request: pb.ListVerdictsRequest) -> pb.ListVerdictsResponse:
        verdicts, token = Pager(request).take_from(
            self.book.verdicts.committed, lambda verdict: request.node in ("", verdict.node)
        )
        return pb.ListVerdictsResponse(verdicts=verdicts, next_page_token=token)

    async def WatchVerdicts(self, request: pb.WatchVerdictsRequest) -> AsyncGenerator[pb.WatchVerdictsResponse]:
        async for position, changes in watch(self.journal, self.book.verdicts, request):
            yield pb.WatchVerdictsResponse(
                position=position,
                changes=[pb.VerdictChange(event=event, verdict=verdict) for event, verdict in changes],
            )

    async def AcknowledgeVerdicts(self, request: pb.AcknowledgeVerdictsRequest) -> pb.AcknowledgeVerdictsResponse:
        return pb.AcknowledgeVerdictsResponse(latest=self.enforcement.acknowledge(request.acknowledgement))

    async def RenewVerdicts(self, request: pb.RenewVerdictsRequest) -> pb.RenewVerdictsResponse:
        chosen = self._chosen(request)
        self.journal.check_capacity()
        for subject in chosen.values():
            self.gate.renew(subject, discard=request.discard)
        enforced = await self.enforcement.commit()
        self.nudges.send(subject.snapshot.node for subject in chosen.values())
        return pb.RenewVerdictsResponse(device_uuids=chosen, enforced=enforced)

    async def ListChips(self, request: pb.ListChipsRequest) -> pb.ListChipsResponse:
        chips, token = Pager(request).take_from(self.chips.collection.committed)
        return pb.ListChipsResponse(chips=chips, next_page_token=token)

    async def ForgetChip(self, request: pb.ForgetChipRequest) -> pb.ForgetChipResponse:
        check_id("id", request.id)
        chip = self.chips.forget(request.id)
        self.book.withdraw(chip.device_uuid, lambda result: result.attestor == pb.ATTESTOR_NVIDIA_CC)
        enforced = await self.enforcement.commit()
        if subject := self.subjects.by_uuid.get(chip.device_uuid):
            self.nudges.send([subject.snapshot.node])
        return pb.ForgetChipResponse(chip=chip, enforced=enforced)

    def _chosen(self, request: pb.RenewVerdictsRequest) -> dict[str, Subject]:
        names, by_node, by_uuid = [*request.nodes, *request.device_uuids], self.subjects.by_node, self.subjects.by_uuid
        check_count("nodes, with device_uuids,", names, MAX_BATCH_SIZE)
        if not names:
            raise invalid_field("nodes", "or device_uuids is required")
        for kind, asked, known in (("node", request.nodes, by_node), ("device", request.device_uuids, by_uuid)):
            for name in asked:
                if name not in known:
                    raise missing(kind, f"there is no {kind} {quoted(name)} in service{nearest(name, known)}")
        of_nodes = {subject.snapshot.uuid: subject for node in request.nodes for subject in by_node[node]}
        return of_nodes | {uuid: by_uuid[uuid] for uuid in request.device_uuids}


def _require_nodes(nodes: Iterable[str]) -> None:
    for node in nodes:
        require_node(node)
