"""Brings each submission that something has happened to one step further."""

import asyncio
import logging
from collections.abc import Iterator
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import SLICE_SECONDS, Steps
from rackwise.v1 import submission_pb2 as pb
from rackwise_scheduler.spec.submission_terms import unmade
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.submissions import MOST_QUEUED
from rackwise_scheduler.submissions import replicas
from rackwise_scheduler.submissions.jobs import Jobs
from rackwise_scheduler.writer.actor import as_scheduler
from rackwise_scheduler.writer.attachments import AttachmentWriter
from rackwise_scheduler.writer.grants import GrantWriter
from rackwise_scheduler.writer.submissions import SubmissionWriter

log = logging.getLogger(__name__)

MOST_WAITING = 1000
"""An array has no more jobs than this that wait, as for a retry, so one that always fails fills no memory."""
LEAVING_NS = 2 * NS_PER_SECOND
"""A ready replica is out of its service's endpoints for this long before it is told to stop."""

INLINE_SECONDS = 0.005
"""How long a caller's own call may spend here."""

_DROP_SECONDS, _DROPS_TO_A_FORGETTING = 60.0, 60


class SubmissionController:
    """Makes a submission's jobs as there is room for them, replaces its replicas, and ends it."""

    def __init__(self, state: State, writer: SubmissionWriter, grants: GrantWriter, jobs: Jobs) -> None:
        self._state, self._submissions = state, state.submissions
        self._writer, self._grants, self._jobs = writer, grants, jobs
        state.tenancy.removed.observe(lambda _, tenant: self._apply_removal(tenant.name) if tenant else None)

    def steps(self) -> Steps[None]:
        self._jobs.wake_due()
        while self.advance(SLICE_SECONDS):
            yield

    def advance(self, seconds: float) -> bool:
        """For about this long. Says whether it had to leave off."""
        submissions, state = self._submissions, self._state
        if not (submissions.changed_jobs or submissions.changed_submissions):
            return False
        if not state.commits.can_commit() or state.views.inventory.is_stale():
            return False
        until = state.clock.monotonic() + seconds
        with as_scheduler():
            for _ in self._steps():
                if state.clock.monotonic() > until:
                    return True
        return False

    def _steps(self) -> Iterator[None]:
        submissions = self._submissions
        while submissions.changed_jobs or submissions.changed_submissions:
            while submissions.changed_jobs:
                if job := submissions.jobs.latest.get(submissions.changed_jobs.popitem(last=False)[0]):
                    self._jobs.advance(job)
                    yield
            changed = submissions.changed_submissions
            if changed and (submission := submissions.all.latest.get(changed.popitem(last=False)[0])):
                self._advance(submission)
                yield
            if not (submissions.changed_jobs or submissions.changed_submissions):
                self._grants.start_what_was_freed()

    def _advance(self, submission: pb.Submission) -> None:
        submissions, is_service = self._submissions, submission.HasField("service")
        live = submissions.live_count(submission.id)
        if submission.job.tenant in self._state.tenancy.removed.latest and not submission.stopping:
            self._writer.stop(submission, "its tenant was removed")
        elif not live and (submission.stopping or not (is_service or unmade(submission))):
            self._writer.end(submission)
        elif submission.stopping or submission.waits_for:
            return
        elif is_service:
            self._replace(submission)
        elif unmade(submission) and live < (submission.array.most_at_once or live + 1):
            waiting = submissions.count(submission.id, pb.JOB_STATE_WAITING)
            if submissions.queued[submission.id] < MOST_QUEUED and waiting < MOST_WAITING:
                self._jobs.advance(self._writer.make_job(submission))

    def _replace(self, submission: pb.Submission) -> None:
        jobs = {job.index: job for job in self._submissions.jobs_of(submission.id) if not job.stopping}
        draining, service = self._submissions.draining, submission.service
        now = [
            replicas.Replica(
                job.index,
                is_ready=job.ready,
                is_running=job.state == pb.JOB_STATE_RUNNING,
                is_outdated=job.version != submission.version,
                is_draining=job.allocation_id in draining,
                was_ready=job.was_ready,
            )
            for job in jobs.values()
        ]
        more, stopping = replicas.plan(now, service.replicas, service.max_unavailable)
        for each in stopping:
            job, drain = jobs[each.index], draining.get(jobs[each.index].allocation_id)
            why = drain.message if drain else "an update replaced it" if each.is_outdated else "its service has enough"
            self._jobs.stop(job, why, delay_ns=LEAVING_NS if job.ready and job.address else 0)
        for _ in range(more):
            self._writer.make_job(self._submissions.all.latest[submission.id])

    def _apply_removal(self, tenant: str) -> None:
        own = (key for key, each in self._submissions.all.latest.items() if each.job.tenant == tenant)
        self._submissions.changed_submissions.update(dict.fromkeys(own))


async def keep_forgetting(state: State, attachments: AttachmentWriter, retention_ns: int) -> NoReturn:
    turn = 0
    while True:
        await asyncio.sleep(_DROP_SECONDS)
        try:
            await attachments.drop_unused_workloads(state.submissions.workloads_in_use)
            if (turn := turn + 1) % _DROPS_TO_A_FORGETTING == 0:
                await attachments.forget_before(state.clock.now_ns() - retention_ns)
        except UnavailableError as error:
            log.warning("old jobs could not be deleted, and will be tried again", extra={"cause": error.message})
