"""Checks a submission against the fleet and against its dependencies, and stores it."""

import asyncio
import secrets
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from rackwise.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError, RefusedError, invalid_field
from rackwise.facts.annotations import EXECUTE_LABEL, SUBMISSIONS_LABEL
from rackwise.facts.names import check_text, quoted
from rackwise.limits import MAX_ID_BYTES
from rackwise.runtime.access.callers import caller_account, own_user
from rackwise.runtime.messages import copy_of
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise_scheduler.api.asks import read_ask
from rackwise_scheduler.api.submission_lookup import SubmissionLookup
from rackwise_scheduler.decisions.plans import Ask, Plans
from rackwise_scheduler.settings import SchedulerSettings
from rackwise_scheduler.spec.submission_terms import job_id_of, kind_of, read_submission, unmade
from rackwise_scheduler.spec.time_limits import time_limits
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.submissions import MOST_QUEUED, places_of
from rackwise_scheduler.writer.attachments import AttachmentWriter
from rackwise_scheduler.writer.submissions import SubmissionWriter, why_cancelled

_KEPT_BY_AN_UPDATE = ("id", "after", "counts", "create_time", "next_index", "waits_for")


@dataclass(frozen=True, slots=True)
class Submitting:
    """Answers Submit and ScaleSubmission. The workload is stored first, so that no submission is ever without one."""

    state: State
    lookup: SubmissionLookup
    plans: Plans
    writer: SubmissionWriter
    attachments: AttachmentWriter
    settings: SchedulerSettings
    _turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(default_factory=WeakValueDictionary)

    async def submit(self, request: pb.SubmitRequest) -> pb.Submission:
        """Copies of a request take turns, or a second could miss a first that was stored and ended meanwhile."""
        check_text("request_id", request.request_id, MAX_ID_BYTES)
        async with self._turns.setdefault((request.submission.job.id, request.request_id), asyncio.Lock()):
            return await self._submit(request)

    async def _submit(self, request: pb.SubmitRequest) -> pb.Submission:
        submission = read_submission(request.submission, request.workload)
        if request.update and not submission.HasField("service"):
            raise invalid_field("update", "is only for a service")
        if request.request_id:
            earlier = await self.lookup.stored_by(request.request_id, submission.job.tenant, submission.job.id)
            if earlier and earlier.job.user == (submission.job.user or own_user()):
                return earlier
        self.state.commits.check_capacity()
        ask = self._read_job(submission, request)
        live = self._replaced(submission, request)
        if live and live.request_id and live.request_id == request.request_id:
            return live
        self._require_room(submission, live)
        await self._require_nodes(ask, kind_of(request.workload))
        await self._dependencies(submission)
        if request.validate_only:
            return submission
        submission.id = live.id if live else self.writer.new_id()
        submission.workload_id = f"{submission.id}/{secrets.token_hex(4)}"
        async with self.attachments.storing(submission.workload_id, request.workload):
            return self._store(submission, request, await self._dependencies(submission), is_update=live is not None)

    def scale(self, live: pb.Submission, replicas: int) -> pb.Submission:
        """More replicas are a new request, on the terms that its tenant has now."""
        (scaled := copy_of(live)).service.replicas = replicas
        if replicas > live.service.replicas:
            # Its max_duration may be a greatest that has since been lowered, and a scale cannot give another.
            job, state = scaled.job, self.state
            allowed = time_limits(
                state.sharing.pools.latest.get(job.pool), state.tenancy.tenants.latest.get(job.tenant)
            )
            allowed.shorten(job)
            ask = read_ask(state, AllocateRequest(job=job), may_be_retry=False, submission=live)
            scaled.job.CopyFrom(ask.job)
            self._require_room(scaled, live)
        return self.writer.put(scaled, "submission.scaled")

    def _read_job(self, submission: pb.Submission, request: pb.SubmitRequest) -> Ask:
        asked = AllocateRequest(
            job=submission.job, queue=not request.only_if_free, allowed_nodes=submission.allowed_nodes
        )
        ask = read_ask(self.state, asked, may_be_retry=False, submission=submission)
        submission.job.CopyFrom(ask.job)
        submission.asked_by_tenant, submission.power_trusted = ask.by_tenant, ask.demand.power.trusted
        submission.request_id, submission.version, submission.next_index = request.request_id, 1, submission.array.first
        submission.state = pb.JOB_STATE_WAITING
        return ask

    def _replaced(self, submission: pb.Submission, request: pb.SubmitRequest) -> pb.Submission | None:
        """The live one of its name, which it updates or repeats. Raises if the name is not its to take."""
        job, state = submission.job, self.state
        if (live := state.submissions.named(job.tenant, job.id)) is None:
            if taken := state.bookings.of_job(job.tenant, job_id_of(submission, submission.next_index)):
                raise AlreadyExistsError(f"job {quoted(taken.job.id)} of tenant {job.tenant} is live as {taken.id}")
            return None
        is_repeat = bool(request.request_id) and live.request_id == request.request_id
        # Whoever may submit for a user may also repeat and update what they so submitted.
        is_own = (live.job.user, live.asked_by_tenant) == (job.user, submission.asked_by_tenant)
        if is_own and (is_repeat or (request.update and live.HasField("service") and not live.stopping)):
            return live
        how = "submit it as an update" if live.HasField("service") and is_own else "stop it"
        raise AlreadyExistsError(
            f"tenant {job.tenant} has a live submission named {quoted(job.id)}; {how}, or use another name",
            metadata={"submission_id": live.id},
        )

    def _require_room(self, submission: pb.Submission, replaced: pb.Submission | None) -> None:
        """Its attempts are queued with no further check, so one tenant's could otherwise fill everybody's queue."""
        submissions, settings, tenant = self.state.submissions, self.settings, submission.job.tenant
        more = places_of(submission) - (places_of(replaced) if replaced else 0)
        for whose, count, most in (
            ("the scheduler", submissions.places, settings.max_queued_jobs),
            (f"tenant {tenant}", submissions.places_of_tenant[tenant], settings.max_queued_jobs_per_tenant),
        ):
            if more > 0 and count + more > most:
                raise RefusedError(
                    f"{whose} has {count:,} live submitted jobs, and {more:,} more would pass its limit of {most:,}; "
                    f"each replica counts, and up to {MOST_QUEUED} jobs of an array",
                    reason="QUEUE_FULL",
                )

    async def _require_nodes(self, ask: Ask, kind: str) -> None:
        try:
            await self.state.slices.run(caller_account(ask.job.tenant), self.plans.dry_run(ask))
        except RefusedError:
            if self._has_node_for(SUBMISSIONS_LABEL, kind):
                raise
            if self._has_node_for(EXECUTE_LABEL, kind):
                raise FailedPreconditionError(
                    f"the nodes that run {kind} are too old to run submitted ones. Their operator must upgrade them; "
                    "`rackwise nodes` shows their versions",
                    reason="EXECUTE_OFF",
                ) from None
            raise FailedPreconditionError(
                f"no node runs submitted {kind}. Its operator turns that on with the settings `execute: [{kind}]` and "
                "`execute_user`, which names the host's user that jobs run as",
                reason="EXECUTE_OFF",
            ) from None

    def _has_node_for(self, label: str, kind: str) -> bool:
        return any(kind in node.labels.get(label, "").split(",") for node in self.state.views.nodes.items.values())

    async def _named_by(self, submission: pb.Submission, name: str) -> pb.Submission:
        try:
            return await self.lookup.named(submission.job.tenant, name)
        except NotFoundError:
            array, _, index = name.rpartition(".")
            if array and index.isdecimal() and await self.lookup.find(submission.job.tenant, array):
                raise invalid_field(
                    "submission.after", f"names the job {quoted(name)}; it can only wait for all of {quoted(array)}"
                ) from None
            raise

    async def _dependencies(self, submission: pb.Submission) -> list[pb.Submission]:
        """As they are at the moment that this returns."""
        while True:
            found = []
            for dependency in submission.after:
                found.append(earlier := await self._named_by(submission, dependency.name))
                if earlier.job.tenant != submission.job.tenant:
                    raise invalid_field(
                        "submission.after", f"names {quoted(dependency.name)}, which is another tenant's"
                    )
                if earlier.HasField("service") and not dependency.after_any_end:
                    raise invalid_field(
                        "submission.after", f"names the service {quoted(dependency.name)}, which never succeeds"
                    )
                dependency.submission_id = earlier.id
            live = self.state.submissions.all.latest
            if all(each.HasField("end_time") or each.id in live for each in found):
                return [live.get(each.id, each) for each in found]

    def _store(
        self, submission: pb.Submission, request: pb.SubmitRequest, earlier: list[pb.Submission], *, is_update: bool
    ) -> pb.Submission:
        live = self._replaced(submission, request)
        if live and request.request_id and live.request_id == request.request_id:
            return live
        if (live or is_update) and (live is None or live.id != submission.id):
            raise FailedPreconditionError(f"{quoted(submission.job.id)} changed while it was being updated; try again")
        self._require_room(submission, live)  # Others may have been stored while its workload was.
        if live:
            asked = {each.name: value for each, value in submission.ListFields() if each.name != "after"}
            kept = {each.name: value for each, value in live.ListFields() if each.name in _KEPT_BY_AN_UPDATE}
            updated = pb.Submission(**asked | kept)
            updated.version = live.version + 1
            return self.writer.put(updated, "submission.updated")
        submission.create_time.FromNanoseconds(self.state.clock.now_ns())
        submission.waits_for.extend(dict.fromkeys(each.id for each in earlier if not each.HasField("end_time")))
        if unmade(submission):
            self.writer.make_job(submission, "submission.stored")
        else:
            self.writer.put(submission, "submission.stored")
        stored = self.state.submissions.all.latest[submission.id]
        why = next(filter(None, (why_cancelled(submission, each) for each in earlier)), "")
        return self.writer.stop(stored, why, by_dependency=True) if why else stored
