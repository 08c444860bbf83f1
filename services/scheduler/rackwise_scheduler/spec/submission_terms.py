"""Reads and checks a submission, and the pure rules that follow from it alone."""

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.annotations import COMMANDS, IMAGES, SUBMISSIONS_LABEL
from rackwise.facts.job_secrets import declared
from rackwise.facts.names import check_count, check_id, check_range, check_text, clipped, quoted
from rackwise.facts.workloads import LAST_PORT, check_workload
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.job_pb2 import Job
from rackwise_scheduler.spec.time_limits import TimeLimits

_LAST_ASKED_FIELD = pb.Submission.QUEUE_TIMEOUT_FIELD_NUMBER
_INDEX_BYTES = len(f".{2**31}")
_BACKOFF_NS, _MOST_BACKOFF_NS = NS_PER_SECOND, 300 * NS_PER_SECOND
_REPLACE_A_REPLICA_AFTER_NS = 30 * NS_PER_SECOND
# A timeout counts from the start and max_duration from the grant, so it allows this long for the preparation.
_PREPARING_NS = {COMMANDS: 30 * NS_PER_SECOND, IMAGES: 600 * NS_PER_SECOND}


def kind_of(workload: Workload) -> str:
    return IMAGES if workload.image else COMMANDS


def read_submission(given: pb.Submission, workload: Workload) -> pb.Submission:
    """Only what a caller may set. Its job is still to be read as any other."""
    asked = {field.name: value for field, value in given.ListFields() if field.number <= _LAST_ASKED_FIELD}
    submission = pb.Submission(**asked)
    submission.DiscardUnknownFields()
    check_id("submission.job.id", submission.job.id)
    check_text("submission.job.id", submission.job.id, limits.MAX_ID_BYTES - _INDEX_BYTES)
    check_workload(workload, submission.job.nodes, is_submitted=True)
    check_range("submission.retries", submission.retries, limits.MAX_RETRIES)
    for field in ("backoff", "replace_after", "timeout", "queue_timeout"):
        duration_ns(f"submission.{field}", getattr(submission, field))
    _check_dependencies(submission)
    if submission.HasField("array"):
        _check_array(submission.array)
    if submission.HasField("service"):
        _check_service(submission)
    is_attached = submission.job.HasField("lease")  # With one of zero a caller is there too, but may leave.
    if submission.job.lease.ToNanoseconds() and (submission.HasField("array") or submission.HasField("service")):
        raise invalid_field("submission.job.lease", "needs a caller that stays, so it is only for a lone job")
    if (workload.standard_input or workload.HasField("terminal")) and not is_attached:
        raise invalid_field("submission.job.lease", "is required for input or a terminal, which need a caller")
    if submission.job.lifetime:
        raise invalid_field("submission.job.lifetime", "is set by the scheduler")
    names = declared(submission.job.annotations)
    if (workload.escrowed_secrets or not is_attached) and (lacking := set(names).difference(workload.escrowed_secrets)):
        raise invalid_field("workload.escrowed_secrets", f"lacks {quoted(min(lacking))}, which the job declares")
    if unlisted := set(workload.escrowed_secrets).difference(names):
        raise invalid_field("workload.escrowed_secrets", f"has {quoted(min(unlisted))}, which the job does not declare")
    _fill_job(submission, workload)
    submission.program = clipped(workload.image or workload.command[workload.script_position])
    return submission


def limit_submission(submission: pb.Submission, job: Job, allowed: TimeLimits) -> None:
    """A timeout may be as long as the greatest max_duration, which then has to hold the preparation too."""
    timeout_ns = submission.timeout.ToNanoseconds()
    if timeout_ns and allowed.most_ns and job.max_duration.ToNanoseconds() - timeout_ns in _PREPARING_NS.values():
        allowed.check("timeout", timeout_ns)
        allowed.shorten(job)
    allowed.apply(job, is_replica=submission.HasField("service"))


def job_of(submission: pb.Submission, index: int) -> Job:
    job = copy_of(submission.job)
    job.id = job_id_of(submission, index)
    return job


def job_id_of(submission: pb.Submission, index: int) -> str:
    is_lone = not (submission.HasField("array") or submission.HasField("service"))
    return submission.job.id if is_lone else f"{submission.job.id}.{index}"


def unmade(submission: pb.Submission) -> range:
    """The indexes of the batch jobs that have no record."""
    return range(0) if submission.HasField("service") else range(submission.next_index, submission.array.last + 1)


def backoff_ns(submission: pb.Submission, failures: int) -> int:
    first_ns = submission.backoff.ToNanoseconds() if submission.HasField("backoff") else _BACKOFF_NS
    return min(first_ns << min(max(failures - 1, 0), 40), max(first_ns, _MOST_BACKOFF_NS))


def replace_after_ns(submission: pb.Submission) -> int:
    """0 means never."""
    if submission.HasField("replace_after"):
        return submission.replace_after.ToNanoseconds()
    return _REPLACE_A_REPLICA_AFTER_NS * submission.HasField("service")


def _fill_job(submission: pb.Submission, workload: Workload) -> None:
    job, kind = submission.job, kind_of(workload)
    able = f"{SUBMISSIONS_LABEL}={kind}"
    job.selector = f"{job.selector},{able}" if job.selector.strip() else able
    job.requeue = not submission.no_requeue  # So that a GPU's fault evicts it.
    if submission.HasField("service"):
        job.spread_group = job.spread_group or job.id
    if (timeout_ns := submission.timeout.ToNanoseconds()) and not job.max_duration.ToNanoseconds():
        job.max_duration.FromNanoseconds(
            min(timeout_ns + _PREPARING_NS[kind], limits.MAX_DURATION_SECONDS * NS_PER_SECOND)
        )


def _check_dependencies(submission: pb.Submission) -> None:
    check_count("submission.after", submission.after, limits.MAX_DEPENDENCIES)
    for dependency in submission.after:
        check_id("submission.after.name", dependency.name)
        # It can name only what is stored already, so no longer circle can be made.
        if dependency.name == submission.job.id:
            raise invalid_field("submission.after", f"names {quoted(dependency.name)} itself, which is a cycle")


def _check_array(array: pb.ArrayRange) -> None:
    check_range("submission.array.first", array.first, limits.MAX_ARRAY_INDEX)
    check_range("submission.array.last", array.last, limits.MAX_ARRAY_INDEX, least=array.first)
    if (size := array.last - array.first + 1) > limits.MAX_ARRAY_JOBS:
        raise invalid_field("submission.array", f"has {size:,} jobs; the limit is {limits.MAX_ARRAY_JOBS:,}")
    check_range("submission.array.most_at_once", array.most_at_once, limits.MAX_ARRAY_JOBS)


def _check_service(submission: pb.Submission) -> None:
    service, path = submission.service, submission.service.readiness.http_path
    if submission.HasField("array") or submission.retries or submission.no_requeue:
        raise invalid_field("submission.service", "always starts again, so it takes no array, retries or no_requeue")
    check_range("submission.service.replicas", service.replicas, limits.MAX_REPLICAS)
    check_range("submission.service.max_unavailable", service.max_unavailable, limits.MAX_REPLICAS)
    check_range("submission.service.readiness.port", service.readiness.port, LAST_PORT)
    check_text("submission.service.readiness.http_path", path)
    if path and not (path.startswith("/") and path.isascii() and " " not in path):
        raise invalid_field("submission.service.readiness.http_path", f"is {quoted(path)}; write it like /healthz")
