"""The one place where verdicts change."""

from collections.abc import Callable, Sequence

from rackwise.facts.names import clipped
from rackwise.facts.proofs import Snapshot
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import attestation_pb2 as pb
from rackwise_attestation import verdicts as rules
from rackwise_attestation.attestors.interface import Attestor, Finding
from rackwise_attestation.metrics import count_proof


class VerdictBook:
    def __init__(self, journal: Journal, verdicts: Collection[pb.DeviceVerdict], clock: Clock) -> None:
        self.verdicts = verdicts
        self._journal, self._clock = journal, clock
        self._changes = Timers()
        verdicts.observe(self._note_change)

    def result_of(self, uuid: str, kind: int) -> pb.ProofResult | None:
        verdict = self.verdicts.latest.get(uuid)
        return next((result for result in verdict.results if result.attestor == kind), None) if verdict else None

    def record(self, attestor: Attestor, snapshot: Snapshot, sealing_key_digest: bytes, finding: Finding) -> None:
        now_ns, terms = self._clock.now_ns(), attestor.terms
        seconds = terms.pass_seconds if finding.verdict == pb.VERDICT_PASSED else terms.failure_seconds
        result = pb.ProofResult(
            attestor=attestor.kind,
            tier=attestor.tier,
            verdict=finding.verdict,
            reason=clipped(finding.reason),
            note=clipped(finding.note),
            judge_time=timestamp(now_ns),
            expire_time=timestamp(now_ns + int(seconds * NS_PER_SECOND)),
            snapshot_digest=snapshot.digest(),
            sealing_key_digest=sealing_key_digest,
        )
        about = pb.DeviceVerdict(
            device_uuid=snapshot.uuid,
            node=snapshot.node,
            snapshot_digest=result.snapshot_digest,
            simulated=snapshot.simulated,
        )
        count_proof(result, simulated=snapshot.simulated)
        before = self.verdicts.latest.get(snapshot.uuid)
        word = pb.Verdict.Name(finding.verdict).removeprefix("VERDICT_").lower()
        self._put(about, rules.merged(before.results if before else (), result), f"verdict.{word}")

    def request_renewal(self, uuid: str) -> None:
        if verdict := self.verdicts.latest.get(uuid):
            results = list(map(copy_of, verdict.results))
            for result in results:
                result.renewal_requested = True
            self._put(verdict, results, "verdict.renewal_requested")

    def withdraw(self, uuid: str, which: Callable[[pb.ProofResult], bool] = lambda _: True) -> None:
        if verdict := self.verdicts.latest.get(uuid):
            self._put(verdict, [result for result in verdict.results if not which(result)], "verdict.withdrawn")

    def follow_time(self) -> None:
        """When the deciding result runs out, another takes over."""
        now_ns = self._clock.now_ns()
        for uuid in self._changes.pop_due(now_ns):
            verdict = self.verdicts.latest[uuid]
            self._set_timer(verdict, rules.next_change_ns(verdict, now_ns))
            self._put(verdict, verdict.results, "verdict.lapsed")

    def _put(self, about: pb.DeviceVerdict, results: Sequence[pb.ProofResult], action: str) -> None:
        if not results:
            self._journal.put(self.verdicts, about, action, removed=True)
            return
        verdict = rules.summarised(about, results, self._clock.now_ns())
        if verdict != self.verdicts.latest.get(about.device_uuid):
            self._journal.put(self.verdicts, verdict, action)

    def _note_change(self, before: pb.DeviceVerdict | None, after: pb.DeviceVerdict | None) -> None:
        if after is not None and len(after.results) > 1:
            # At once, since one that was loaded from disk, or put back by a failed commit, may be behind the time.
            self._set_timer(after, 0)
        elif before is not None:
            self._set_timer(before, None)

    def _set_timer(self, verdict: pb.DeviceVerdict, due_ns: int | None) -> None:
        if due_ns is None:
            self._changes.cancel(verdict.device_uuid)
        else:
            self._changes.set(verdict.device_uuid, due_ns)
