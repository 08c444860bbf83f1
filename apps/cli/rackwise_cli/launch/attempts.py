"""Submits one job and stays with it: until it has started, or through every attempt to its end."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from rackwise import (
    Allocation,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    Grant,
    NotFoundError,
    RackwiseError,
    RefusedError,
    Submission,
    UnavailableError,
    Workload,
)
from rackwise.facts.workloads import MAIN_EXECUTION
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.execute_pb2 import ShardStart
from rackwise_cli.launch import remote
from rackwise_cli.launch.holding import give_back, kept, say
from rackwise_cli.launch.signals import Aside, each_aside, leaving_in_order
from rackwise_cli.submitted import Submitted

_AGAIN_SECONDS = 0.05
_LOST_STATUS = 125


@dataclass(frozen=True, slots=True)
class RemoteRun:
    """One submitted job whose caller stays. Its secrets are sealed to each attempt's nodes once they are known."""

    client: Client
    workload: Workload
    secrets: Mapping[str, str]
    submit: Callable[[], Submission]

    def attend(self) -> int:
        """Renews each attempt's lease, and carries its input, output and signals. Returns the last one's status."""
        with self._submitted() as submitted:
            status, has_started = None, False
            try:
                for granted in self._grants(submitted):
                    with kept(self.client, Grant(self.client, granted)):
                        has_started = bool(started := self._start(granted))
                        status = remote.attend(self.client, started, self._execution(started)) if started else None
                        # A release that came before its nodes' word would be recorded as a cancellation.
                        self._once(granted, _has_stopped)
                    give_back(self.client, granted)
            except NotFoundError:  # The scheduler was restored from a backup that is older than the job.
                if status is None:
                    raise
            if not has_started:
                raise self._failure(submitted)
            if status is not None:
                return status
            job = Aside(partial(submitted.job, self.client)).result()
            say(f"{job.id} has ended" + f": {job.message}" * bool(job.message))
            return job.exit_status if job.HasField("exit_status") else _LOST_STATUS

    def detach(self) -> int:
        """Returns 0 once its workload has started, or exits with the status of its failure to."""
        with self._submitted() as submitted:
            for granted in self._grants(submitted):
                if not (started := self._start(granted)):
                    continue
                if status := self._execution(started).report_failures():
                    self._once(started, _has_stopped)
                    raise SystemExit(status)
                nodes = ", ".join(shard.node for shard in started.shards)
                say(f"it runs on {nodes}; see `rackwise logs` and `rackwise stop`")
                print(submitted.submission.job.id)
                return 0
            raise self._failure(submitted)

    @contextmanager
    def _submitted(self) -> Iterator[Submitted]:
        """A signal or an error leaves nothing queued or booked, even while the request is on its way."""
        with leaving_in_order():
            storing = Aside(self.submit)
            try:
                yield Submitted.whole(storing.result())
            except BaseException:
                with suppress(RackwiseError):
                    Aside(partial(self._cancel, storing.result())).result()
                raise

    def _cancel(self, submission: Submission) -> None:
        self.client.stop_submission(submission, grace=0)
        job = Submitted.whole(submission).job(self.client)
        if last := job.allocation_id or (job.history[-1].allocation_id if job.history else ""):
            give_back(self.client, last)

    def _grants(self, submitted: Submitted) -> Iterator[Allocation]:
        """Each attempt that was granted, until the job has ended. A short one may be over already."""
        seen: set[str] = set()
        for job in each_aside(submitted.changes(self.client)):
            for allocation_id in (*(each.allocation_id for each in job.history), job.allocation_id):
                if not allocation_id or allocation_id in seen:
                    continue
                allocation = self._once(allocation_id, lambda _: True)
                if seen or allocation.state == pb.ALLOCATION_STATE_PENDING:
                    say(f"{job.id} waits in the queue{' again' * bool(seen)}")
                seen.add(allocation_id)
                if allocation.state == pb.ALLOCATION_STATE_PENDING:
                    allocation = self._once(allocation_id, lambda now: now.state != pb.ALLOCATION_STATE_PENDING)
                if allocation.shards:
                    yield allocation

    def _start(self, granted: Allocation) -> Allocation | None:
        """As it is once every shard has been started, or has failed to be. None if it ended before that."""
        if self.secrets and granted.state == pb.ALLOCATION_STATE_ACTIVE:
            from rackwise.job_secrets import hand_over

            Aside(partial(hand_over, self.client, granted.id, self.secrets)).result()
        now = self._once(granted, lambda now: _has_stopped(now) or _has_begun(now))
        return now if now.attempt.HasField("start") else None

    def _execution(self, started: Allocation) -> remote.Started:
        return remote.Started.of(MAIN_EXECUTION, self.workload, _starts(started))

    def _once(self, allocation: Allocation | str, is_so: Callable[[Allocation], bool]) -> Allocation:
        """It outlasts an outage, as the job does."""

        def wait() -> Allocation:
            while True:
                with suppress(UnavailableError, DeadlineExceededError):
                    if is_so(now := self.client.get_allocation(allocation)):
                        return now
                    with closing(self.client.watch_allocations(allocation_id=now.id)) as updates:
                        # A snapshot leaves out an allocation that was released before it.
                        while (changes := next(updates).changes) and not is_so(changes[-1].allocation):
                            pass
                        if changes:
                            return changes[-1].allocation
                time.sleep(_AGAIN_SECONDS)

        return Aside(wait).result()

    def _failure(self, submitted: Submitted) -> RackwiseError:
        """For a job whose last attempt ended before its workload was started."""
        job = Aside(partial(submitted.job, self.client)).result()
        message = f"job {job.id!r} ended before it could start: {job.message}"
        if job.history and (last := give_back(self.client, job.history[-1].allocation_id)):
            if last.end_reason == pb.END_REASON_QUEUE_TIMEOUT:
                return RefusedError(message, reason="QUEUE_TIMEOUT")
            if failures := [each for each in _starts(last) if each.exit_status]:
                message = f"node {failures[0].node}: {failures[0].message}"
        return FailedPreconditionError(message, reason="ALLOCATION_ENDED")


def _has_stopped(allocation: Allocation) -> bool:
    return allocation.state > pb.ALLOCATION_STATE_EVICTING


def _has_begun(allocation: Allocation) -> bool:
    return allocation.attempt.HasField("start") and all(
        shard.run.state >= pb.RUN_STATE_STARTED for shard in allocation.shards
    )


def _starts(allocation: Allocation) -> list[ShardStart]:
    """As Execute would have answered."""
    return [
        ShardStart(
            node=shard.node,
            exit_status=shard.run.exit_status * (shard.run.cause == pb.END_CAUSE_NOT_STARTED),
            message=shard.run.message,
            fallback_directory=shard.run.fallback_directory,
        )
        for shard in allocation.shards
    ]
