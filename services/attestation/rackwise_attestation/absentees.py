"""Withdraws the pass of a free card that sat out its node's round.

Otherwise a host could list eight cards, own one, and prove each in turn while calling the others busy.
"""

from dataclasses import dataclass

from rackwise.errors import RackwiseError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.attestation_pb2 import ATTESTOR_PROOF_OF_GPU, VERDICT_PASSED
from rackwise_attestation.bookings import Bookings
from rackwise_attestation.rounds import Round, Rounds
from rackwise_attestation.subjects import Subjects
from rackwise_attestation.verdict_book import VerdictBook


@dataclass(frozen=True, slots=True)
class Absentees:
    rounds: Rounds
    subjects: Subjects
    book: VerdictBook
    bookings: Bookings
    clock: Clock
    outage: OutageLog

    async def settle_rounds(self) -> None:
        for ended in self.rounds.ended(self.clock.monotonic()):
            if self._of(ended):
                try:
                    held = await self.bookings.devices_held_on(ended.node)
                except RackwiseError as error:
                    self.outage.failed(error)
                    return
                self.outage.worked()
                for uuid in self._of(ended) - held:
                    self.book.withdraw(uuid, lambda result: result.attestor == ATTESTOR_PROOF_OF_GPU)
            self.rounds.settle(ended)

    def _of(self, ended: Round) -> set[str]:
        uuids = [subject.snapshot.uuid for subject in self.subjects.by_node.get(ended.node, ())]
        return {
            uuid
            for uuid in uuids
            if (result := self.book.result_of(uuid, ATTESTOR_PROOF_OF_GPU))
            and result.verdict == VERDICT_PASSED
            and result.judge_time.ToNanoseconds() < ended.began_ns
        }
