"""Takes one submitted job from attempt to attempt."""

from rackwise.limits import MAX_REQUEUES
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation, AttemptTerms
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, Node
from rackwise.v1.job_pb2 import LIFETIME_ATTEMPT
from rackwise_scheduler.idleness.rules import IDLE, notice
from rackwise_scheduler.spec.submission_terms import backoff_ns, job_of, replace_after_ns
from rackwise_scheduler.state.lifecycle import has_its_id, is_holding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import job_key
from rackwise_scheduler.submissions.outcomes import Verdict, attempt_of, judged
from rackwise_scheduler.submissions.runs import Runs
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.grants import GrantWriter
from rackwise_scheduler.writer.submissions import SubmissionWriter

MOST_ATTEMPTS_RECORDED = 20

_STEADY_NS = 60 * NS_PER_SECOND  # A replica that ran for this long starts again without a wait.
_LOOK_AGAIN_NS = NS_PER_SECOND


class Jobs:
    """Queues a job's attempts, keeps its record in step with each, and judges each one's end."""

    def __init__(
        self, state: State, writer: SubmissionWriter, grants: GrantWriter, allocations: AllocationWriter, runs: Runs
    ) -> None:
        self._state, self._submissions = state, state.submissions
        self._writer, self._grants, self._allocations, self._runs = writer, grants, allocations, runs
        self._timers = Timers()
        self._silent_since_ns: dict[str, int] = {}
        state.views.nodes.observe(self._apply_node)

    def wake_due(self) -> None:
        self._submissions.changed_jobs.update(dict.fromkeys(self._timers.pop_due(self._state.clock.now_ns())))

    def advance(self, job: pb.JobRecord) -> None:
        submission = self._submissions.all.latest[job.submission_id]
        if not job.allocation_id:
            self._between_attempts(submission, job)
        elif (allocation := self._submissions.allocation_of(job)) is None:
            return
        elif has_its_id(allocation):
            self._follow(submission, job, allocation)
        elif self._is_over(submission, job, allocation):
            self._judge(submission, job, self._state.allocations.latest.get(allocation.id, allocation))

    def stop(self, job: pb.JobRecord, message: str, grace_ns: int | None = None, *, delay_ns: int = 0) -> None:
        """With a delay, it first only leaves its service's endpoints."""
        after = copy_of(job)
        after.stopping, after.ready, after.message = True, False, job.message if job.stopping else message
        after.not_before_time.FromNanoseconds(self._state.clock.now_ns() + delay_ns)
        if not job.stopping:
            self._writer.put_job(after, "job.stopping")
        allocation = self._submissions.allocation_of(job)
        if allocation is not None and has_its_id(allocation) and not delay_ns:
            self._stop_attempt(after, allocation, grace_ns)

    def _stop_attempt(self, job: pb.JobRecord, allocation: Allocation, grace_ns: int | None = None) -> None:
        if drain := self._submissions.draining.get(allocation.id):
            grace_ns = self._state.bookings.grace_ns(allocation.job) if drain.grace_ns is None else drain.grace_ns
        self._runs.stop(
            allocation, states.END_REASON_DRAINED if drain else states.END_REASON_EVICTED, job.message, grace_ns
        )

    def _between_attempts(self, submission: pb.Submission, job: pb.JobRecord) -> None:
        now_ns = self._state.clock.now_ns()
        if job.stopping or submission.stopping:
            cause = states.END_CAUSE_DEPENDENCY if submission.cancelled_by_dependency else states.END_CAUSE_STOPPED
            message = job.message if job.stopping else submission.message
            self._writer.end_job(copy_of(job), pb.JOB_STATE_CANCELLED, cause, message)
        elif submission.waits_for or (job.version != submission.version and not job.was_ready):
            return
        elif job.not_before_time.ToNanoseconds() > now_ns:
            self._wake_at(job, job.not_before_time.ToNanoseconds())
        elif self._state.bookings.of_job(job.tenant, job.id):
            self._wake_at(job, now_ns + _LOOK_AGAIN_NS)
        else:
            after = copy_of(job)
            after.attempts += 1
            after.allocation_id = self._grants.enqueue(_next_attempt(submission, after, now_ns)).id
            after.ClearField("not_before_time")
            self._writer.put_job(after, "job.queued")

    def _follow(self, submission: pb.Submission, job: pb.JobRecord, allocation: Allocation) -> None:
        state, is_active = self._state, allocation.state == states.ALLOCATION_STATE_ACTIVE
        if is_holding(allocation) and (node := self._lost_node(submission, job, allocation)):
            self._allocations.end(
                state.allocations.latest[allocation.id], states.END_REASON_NODE_LOST, f"node {node} stayed silent"
            )
            return
        if submission.stopping and not job.stopping:
            self.stop(job, submission.message)
            return
        if job.stopping and allocation.state != states.ALLOCATION_STATE_EVICTING:
            if job.not_before_time.ToNanoseconds() <= state.clock.now_ns():
                self._stop_attempt(job, allocation)
                return
            self._wake_at(job, job.not_before_time.ToNanoseconds())
        if not allocation.attempt.HasField("start"):
            return
        after = copy_of(job)
        if job.state != pb.JOB_STATE_RUNNING:
            after.state = pb.JOB_STATE_RUNNING
            _record(after, attempt_of(allocation))
        if is_active and allocation.HasField("idle_warning"):
            after.message = notice(allocation.idle_warning)
        elif job.message.startswith(IDLE):
            after.message = ""
        if submission.HasField("service") and (
            first := state.allocations.latest.shard(allocation.id, allocation.shards[0].node)
        ):
            run, is_heard = first.shard.run, not self._silent_nodes(allocation)
            passes = run.state == states.RUN_STATE_STARTED and (run.ready or not allocation.attempt.has_check)
            after.ready = passes and is_active and is_heard and not job.stopping
            after.was_ready |= after.ready
            if run.service_port:
                after.address = f"{f'[{run.host}]' if ':' in run.host else run.host}:{run.service_port}"
        if after != job:
            self._writer.put_job(after, _action(job, after))

    def _is_over(self, submission: pb.Submission, job: pb.JobRecord, allocation: Allocation) -> bool:
        """For one that has ended. Until its nodes have said so, its processes may live, and no other attempt starts."""
        if job.ready:
            (after := copy_of(job)).ready = False
            self._writer.put_job(after, "job.unready")
            return False
        return (
            allocation.state == states.ALLOCATION_STATE_RELEASED
            or not allocation.attempt.HasField("start")
            or allocation.end_reason == states.END_REASON_NODE_LOST
            or self._submissions.all_reached(allocation, states.RUN_STATE_ENDED)
            or bool(self._lost_node(submission, job, allocation))
        )

    def _judge(self, submission: pb.Submission, job: pb.JobRecord, allocation: Allocation) -> None:
        now_ns, after, is_replica = self._state.clock.now_ns(), copy_of(job), submission.HasField("service")
        verdict, attempt = judged(allocation, now_ns, self._silent_since_ns)
        if allocation.end_reason == states.END_REASON_QUEUE_TIMEOUT:  # Its queue_time may be its submission's.
            attempt.message = f"it found no place within {submission.queue_timeout.ToSeconds()} s"
        _record(after, attempt)
        after.ClearField("exit_status")
        if attempt.HasField("exit_status"):
            after.exit_status = attempt.exit_status
        is_stopping = job.stopping or submission.stopping
        if verdict is Verdict.SUCCEEDED and not is_replica:
            self._writer.end_job(after, pb.JOB_STATE_SUCCEEDED, attempt.cause, "")
        elif verdict is Verdict.STOPPED or (is_stopping and (is_replica or verdict is Verdict.INTERRUPTED)):
            self._writer.end_job(after, pb.JOB_STATE_CANCELLED, attempt.cause, attempt.message)
        elif not is_replica and (is_stopping or not _may_go_on(submission, job, verdict)):
            self._writer.end_job(after, pb.JOB_STATE_FAILED, attempt.cause, attempt.message)
        else:
            if is_replica and 0 < attempt.start_time.ToNanoseconds() <= now_ns - _STEADY_NS:
                after.failures = 0
            after.failures += verdict is not Verdict.INTERRUPTED
            if verdict is not Verdict.INTERRUPTED:
                after.not_before_time.FromNanoseconds(now_ns + backoff_ns(submission, after.failures))
            elif not attempt.HasField(
                "start_time"
            ):  # Or a node that fails every set-up would use up its requeues at once.
                after.not_before_time.FromNanoseconds(now_ns + _LOOK_AGAIN_NS)
            after.state, after.cause, after.message = pb.JOB_STATE_WAITING, attempt.cause, attempt.message
            after.allocation_id = after.address = ""
            self._writer.put_job(after, "job.requeued" if verdict is Verdict.INTERRUPTED else "job.retrying")

    def _lost_node(self, submission: pb.Submission, job: pb.JobRecord, allocation: Allocation) -> str:
        """A silent node is not waited for if nothing was started there, or if nothing will be started in its place."""
        if not (silent := self._silent_nodes(allocation)):
            return ""
        node = min(silent, key=self._silent_since_ns.__getitem__)
        is_left = (job.stopping or submission.stopping) and not has_its_id(allocation)
        if is_left or not allocation.attempt.HasField("start"):
            return node
        if patience_ns := replace_after_ns(submission):
            if (due_ns := self._silent_since_ns[node] + patience_ns) <= self._state.clock.now_ns():
                return node
            self._wake_at(job, due_ns)
        return ""

    def _silent_nodes(self, allocation: Allocation) -> list[str]:
        silent = self._silent_since_ns
        return [shard.node for shard in allocation.shards if shard.node in silent] if silent else []

    def _wake_at(self, job: pb.JobRecord, time_ns: int) -> None:
        self._timers.set(job_key(job.submission_id, job.index), time_ns)

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        """Silence counts from when this scheduler heard of it, so no outage of its own replaces a job."""
        if (node := after or before) is None:
            return
        is_silent = after is not None and after.state != NODE_STATE_READY
        if is_silent != (node.name in self._silent_since_ns):
            if is_silent:
                self._silent_since_ns[node.name] = self._state.clock.now_ns()
            else:
                del self._silent_since_ns[node.name]
            for allocation in self._state.bookings.on_nodes([node.name]):
                self._submissions.touch(allocation)


def _action(before: pb.JobRecord, after: pb.JobRecord) -> str:
    if after.state != before.state:
        return "job.started"
    if after.message != before.message:
        return "job.idle" if after.message else "job.not_idle"
    return "job.ready" if after.ready else "job.unready"


def _may_go_on(submission: pb.Submission, job: pb.JobRecord, verdict: Verdict) -> bool:
    if verdict is Verdict.FAILED:
        return job.failures < submission.retries
    return not submission.no_requeue and job.attempts - job.failures <= MAX_REQUEUES


def _record(job: pb.JobRecord, attempt: pb.Attempt) -> None:
    if job.history and job.history[-1].allocation_id == attempt.allocation_id:
        del job.history[-1]
    job.history.append(attempt)
    del job.history[:-MOST_ATTEMPTS_RECORDED]


def _next_attempt(submission: pb.Submission, job: pb.JobRecord, now_ns: int) -> Allocation:
    readiness = submission.service.readiness
    allocation = Allocation(
        job=job_of(submission, job.index),
        allowed_nodes=submission.allowed_nodes,
        power_trusted=submission.power_trusted,
        asked_by_tenant=submission.asked_by_tenant,
        lease_declined=not submission.job.HasField("lease"),
        requeues=max(job.attempts - 1 - job.failures, 0),
        attempt=AttemptTerms(
            submission_id=submission.id,
            name=job.name,
            index=job.index,
            number=job.attempts,
            workload_id=job.workload_id,
            timeout=submission.timeout if submission.timeout.ToNanoseconds() else None,
            in_array=submission.HasField("array"),
            is_replica=submission.HasField("service"),
            has_check=submission.service.HasField("readiness"),
            check_port=readiness.port,
            check_path=readiness.http_path,
        ),
    )
    allocation.job.lifetime = LIFETIME_ATTEMPT
    # A batch job is as old as its submission, however late it was made. A retry joins the back of the queue.
    is_new = submission.after or submission.HasField("service") or job.failures
    allocation.queue_time.FromNanoseconds(now_ns if is_new else submission.create_time.ToNanoseconds())
    if timeout_ns := submission.queue_timeout.ToNanoseconds():
        allocation.queue_deadline.FromNanoseconds(now_ns + timeout_ns)
    return allocation
