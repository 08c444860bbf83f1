"""Tells the name of a submission, or of one of its jobs, from that of a plain allocation."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from rackwise import (
    Allocation,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    JobRecord,
    NotFoundError,
    Submission,
    UnavailableError,
    UnimplementedError,
)
from rackwise.errors import missing
from rackwise.facts.names import quoted
from rackwise.v1.submission_pb2 import JOB_STATE_RUNNING, JOB_STATE_WAITING
from rackwise_cli.lookup import TENANT_AND_JOB, find_job
from rackwise_cli.output import printable

_NAME_AND_INDEX = re.compile(r"(.+)\.(0|[1-9][0-9]{0,9})")
_LIVE = (JOB_STATE_WAITING, JOB_STATE_RUNNING)
_PAUSE_SECONDS = 0.2  # Each change to any job of an array would otherwise cost a call.


@dataclass(frozen=True, slots=True)
class Submitted:
    """What a name stands for: one job of a submission or, without an index, a whole array or service."""

    submission: Submission
    index: int | None

    @classmethod
    def whole(cls, submission: Submission) -> "Submitted":
        return cls(submission, None if _has_many(submission) else 0)

    @property
    def is_part(self) -> bool:
        return self.index is not None and _has_many(self.submission)

    def job(self, client: Client) -> JobRecord:
        assert self.index is not None
        if (job := next(client.list_jobs(self.submission, index=self.index), None)) is None:
            raise missing("submitted job", f"{quoted(self.submission.job.id)} has no job {self.index}")
        return job

    def changes(self, client: Client) -> Iterator[JobRecord]:
        """Its one job, now and after each change, until that has ended. A lone job's name is then free."""
        with closing(client.watch_submission(self.submission)) as updates:
            for _ in updates:
                job, is_over = self._now(client)
                if is_over or job.state in _LIVE:
                    yield job
                if is_over:
                    return
                time.sleep(_PAUSE_SECONDS * self.is_part)

    def _now(self, client: Client) -> tuple[JobRecord, bool]:
        """With whether it is over. It waits out an outage, as a watch does."""
        while True:
            with suppress(UnavailableError, DeadlineExceededError):
                if (job := self.job(client)).state in _LIVE:
                    return job, False
                return job, self.is_part or client.get_submission(self.submission).HasField("end_time")
            time.sleep(_PAUSE_SECONDS)


def find_submitted(client: Client, name: str, tenant: str) -> Submitted:
    """From [TENANT/]NAME[.INDEX], or a submission's id. A name that exists as it is written comes first."""
    try:
        return _by_name(client, name, tenant)
    except NotFoundError:
        if tenant or not (parts := TENANT_AND_JOB.fullmatch(name)):
            raise
    return _by_name(client, parts[2], parts[1])


def find_any(client: Client, name: str, tenant: str, *, prefer_own: bool = True) -> Submitted | Allocation:
    """Of the things that have had a name, the caller's own comes first, then a live one, then the last to end."""
    found: list[Submitted | Allocation] = []
    with suppress(NotFoundError, UnimplementedError):  # An older scheduler has only allocations.
        found.append(find_submitted(client, name, tenant))
    try:
        allocation = find_job(client, name, tenant, prefer_own=prefer_own)
    except NotFoundError as error:
        if not found:
            raise missing("job or allocation", error.message) from None
        return found[0]
    if allocation.id == name:
        return allocation
    if not allocation.HasField("attempt"):
        found.append(allocation)
    elif not any(
        isinstance(each, Submitted) and each.submission.id == allocation.attempt.submission_id for each in found
    ):
        found.append(job_of(client, allocation))
    own_user = client.who_am_i().holder.rpartition("/")[2] if prefer_own and len(found) > 1 else None

    def rank(each: Submitted | Allocation) -> tuple[bool, bool, int]:
        record = each.submission if isinstance(each, Submitted) else each
        return record.job.user == own_user, not record.HasField("end_time"), record.end_time.ToNanoseconds()

    return max(found, key=rank)


def job_of(client: Client, attempt: Allocation) -> Submitted:
    return Submitted(client.get_submission(attempt.attempt.submission_id), attempt.attempt.index)


def find_place(client: Client, name: str, tenant: str) -> Allocation:
    """Where a job runs, or last ran. For an array or a service, where the first of its running jobs does."""
    if isinstance(found := find_any(client, name, tenant), Allocation):
        return found
    if found.index is None:
        running = client.list_jobs(found.submission, states=[JOB_STATE_RUNNING])
        if (job := min(running, key=lambda each: (each.stopping, not each.ready), default=None)) is None:
            raise FailedPreconditionError(f"no job of {quoted(found.submission.job.id)} is running")
        print(printable(f"rackwise: this is {job.id}"), file=sys.stderr)
    elif (job := found.job(client)).state == JOB_STATE_WAITING or not job.history:
        raise FailedPreconditionError(f"job {quoted(job.id)} is not running: {job.message}")
    return client.get_allocation(job.history[-1].allocation_id)


def _by_name(client: Client, name: str, tenant: str) -> Submitted:
    try:
        return Submitted.whole(client.get_submission(name, tenant=tenant))
    except NotFoundError as error:
        if (parts := _NAME_AND_INDEX.fullmatch(name)) and int(parts[2]) < 2**31:
            with suppress(NotFoundError):
                if _has_many(submission := client.get_submission(parts[1], tenant=tenant)):
                    return Submitted(submission, int(parts[2]))
        raise missing("submitted job", error.message) from None


def _has_many(submission: Submission) -> bool:
    return submission.HasField("array") or submission.HasField("service")
