"""Finds the submission that a caller names. Another tenant's is not found."""

from dataclasses import dataclass

from rackwise.errors import NotFoundError
from rackwise.facts.names import check_id, check_name, nearest, quoted
from rackwise.runtime.access.callers import may_see, own_tenant, own_user, owns
from rackwise.runtime.telemetry.tracing import tag_span
from rackwise.v1.submission_pb2 import Submission
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.submissions import SubmissionArchive

_MOST_COMPARED = 1000


def is_callers(submission: Submission) -> bool:
    return owns(submission.job.user, asked_by_tenant=submission.asked_by_tenant)


@dataclass(frozen=True, slots=True)
class SubmissionLookup:
    """Finds a submission, live or ended. What it returns is current until its caller next waits."""

    state: State
    archive: SubmissionArchive

    async def named(self, tenant: str, name: str) -> Submission:
        if (found := await self.find(tenant, name)) is None:
            tenant, live = own_tenant(tenant) or DEFAULT_TENANT, self.state.submissions.all.latest
            names = [each.job.id for each in live.values() if each.job.tenant == tenant][-_MOST_COMPARED:]
            raise NotFoundError(f"tenant {tenant} has no submission named {quoted(name)}{nearest(name, names)}")
        return found

    async def find(self, tenant: str, name: str) -> Submission | None:
        check_id("name", name)
        if tenant:
            check_name("tenant", tenant)
        submissions, named = self.state.submissions, own_tenant(tenant) or DEFAULT_TENANT
        while True:
            found = submissions.all.latest.get(name) or submissions.named(named, name)
            if found is None or not (found.id == name or is_callers(found)):
                await self.state.commits.settled()
                own = await self.archive.newest(named, name, own_user())
                found = own if own and is_callers(own) else found
                found = found or await self.archive.by_id(name) or await self.archive.newest(named, name)
            if found is None or not may_see(found.job.tenant):
                return None
            if found.HasField("end_time") or (found := submissions.all.latest.get(found.id)):
                tag_span(submission_id=found.id, job_id=found.job.id, tenant=found.job.tenant)
                return found
            # It ended while the database was read.

    async def stored_by(self, request_id: str, tenant: str, name: str) -> Submission | None:
        check_id("name", name)
        if tenant:
            check_name("tenant", tenant)
        await self.state.commits.settled()
        found = await self.archive.stored_by(request_id, own_tenant(tenant) or DEFAULT_TENANT, name)
        return await self.again(found) if found and may_see(found.job.tenant) else None

    async def again(self, submission: Submission) -> Submission:
        """As it is now."""
        if submission.HasField("end_time"):
            return submission
        if (live := self.state.submissions.all.latest.get(submission.id)) is not None:
            return live
        await self.state.commits.settled()
        return await self.archive.by_id(submission.id) or submission
