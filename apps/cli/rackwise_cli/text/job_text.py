"""Submissions and their jobs, in words and in table rows."""

import shlex
import time

from rackwise.text import enum_word
from rackwise.units import format_mib, format_seconds
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import END_CAUSE_EXITED
from rackwise.v1.job_search_pb2 import JobSummary
from rackwise_cli.output import local_time, optional, printable
from rackwise_cli.text import allocation_text

COLUMNS = ("job", "owner", "state", "attempts", "exit", "cause", "nodes", "ran", "gpu use", "notes")
FOUND_COLUMNS = ("job", "kind", "owner", "status", "asks for", "submitted", "id", "notes")

_NODES_SHOWN = 3
_COUNTED = ("waiting", "running", "ready", "succeeded", "failed", "cancelled")


def row(job: pb.JobRecord) -> tuple[object, ...]:
    last = job.history[-1] if job.history else pb.Attempt()
    is_running, use = job.state == pb.JOB_STATE_RUNNING, last.gpu_use
    return (
        job.id,
        f"{job.tenant}/{job.user}",
        state(job),
        job.attempts,
        "" if is_running else optional(job, "exit_status") + f" ({last.signal})" * bool(last.signal),
        "" if is_running else enum_word(job, "cause"),
        ",".join(last.nodes[:_NODES_SHOWN]) + ",..." * (len(last.nodes) > _NODES_SHOWN),
        _ran(last),
        f"{use.mean_utilization_percent:.0f}%, {format_mib(use.peak_memory_mib)}" if use.readings else "",
        "; ".join(notes(job)),
    )


def found_row(found: JobSummary) -> tuple[object, ...]:
    job, status = found.job, "stopping" if found.stopping else enum_word(found, "status")
    notes = filter(None, (found.waiting.message or found.message, "simulated" * found.simulated))
    return (
        job.id,
        enum_word(found, "kind"),
        f"{job.tenant}/{job.user}",
        status,
        allocation_text.asked(job),
        local_time(found.submit_time),
        found.id,
        "; ".join(notes),
    )


def state(job: pb.JobRecord) -> str:
    if job.stopping and not job.HasField("end_time"):
        return "stopping"
    return "ready" if job.ready else enum_word(job, "state")


def notes(job: pb.JobRecord) -> list[str]:
    """A running job's message is that of its earlier attempt."""
    is_news = job.stopping or job.state != pb.JOB_STATE_RUNNING
    only_repeats = job.HasField("end_time") and job.message == f"it exited with status {job.exit_status}"
    start = reversed(allocation_text.backfill_notes(job.waiting))  # When it starts comes before the longer why.
    found = [*start, job.message * (is_news and not only_repeats), job.address]
    return list(filter(None, [*found, f"{job.more_waiting:,} more of its array wait" * bool(job.more_waiting)]))


def attempt_numbers(job: pb.JobRecord) -> dict[int, pb.Attempt]:
    """Its recorded attempts by their numbers. One that has neither started nor ended is not recorded yet."""
    is_unrecorded = bool(job.allocation_id) and all(each.allocation_id != job.allocation_id for each in job.history)
    return dict(enumerate(job.history, job.attempts - is_unrecorded - len(job.history) + 1))


def describe(job: pb.JobRecord, submission: pb.Submission) -> str:
    facts = {
        "command": shlex.join(job.command),
        "image": job.image,
        "asks for": allocation_text.asked(submission.job),
        "submitted": f"{local_time(job.submit_time)}, by {job.user}, as {job.submission_id}",
        "version": str(job.version) * submission.HasField("service"),
        "retries": f"{job.failures} of {submission.retries} used" * bool(submission.retries),
        "in the queue": f"number {job.waiting.position}" * bool(job.waiting.position),
    }
    lines = [outcome(job), *(f"  {key}: {text}" for key, text in facts.items() if text)]
    lines += [f"  note: {note}" for note in notes(job) if not job.HasField("end_time")]
    for number, attempt in attempt_numbers(job).items():
        lines += _attempt_lines(number, attempt)
    return "\n".join(map(printable, lines))


def outcome(job: pb.JobRecord) -> str:
    why = f": {job.message}" * bool(job.message and job.HasField("end_time"))
    return printable(f"{job.tenant}/{job.id} {_has_or_is(job, state(job))}{why}")


def summary(submission: pb.Submission) -> str:
    job, has_ended = submission.job, submission.HasField("end_time")
    word = "stopping" if submission.stopping and not has_ended else enum_word(submission, "state")
    counts = [f"{count:,} {name}" for name in _COUNTED if (count := getattr(submission.counts, name))]
    is_lone = not (submission.HasField("array") or submission.HasField("service"))
    parts = [", ".join(counts) * (not is_lone), submission.message]
    if submission.HasField("service") and not submission.stopping:
        parts.insert(0, f"it keeps {submission.service.replicas} of version {submission.version}")
    details = "; ".join(filter(None, parts))
    return printable(f"{job.tenant}/{job.id} {_has_or_is(submission, word)}" + f": {details}" * bool(details))


def ending(attempt: pb.Attempt) -> str:
    status = optional(attempt, "exit_status", ", with status {}".format)
    only_repeats = attempt.cause == END_CAUSE_EXITED and attempt.message.startswith("it exited")
    why = f": {attempt.message}" * bool(attempt.message and not only_repeats)
    return f"{enum_word(attempt, 'cause')}{status}{f' (SIG{attempt.signal})' * bool(attempt.signal)}{why}"


def _has_or_is(subject: pb.JobRecord | pb.Submission, word: str) -> str:
    verbs = {pb.JOB_STATE_SUCCEEDED: "has", pb.JOB_STATE_FAILED: "has", pb.JOB_STATE_CANCELLED: "was"}
    return f"{verbs.get(subject.state, 'is')} {word}"


def _attempt_lines(number: int, attempt: pb.Attempt) -> list[str]:
    where = f" on {', '.join(attempt.nodes)}" * bool(attempt.nodes)
    lines = [f"  attempt {number}{where}, as {attempt.allocation_id}"]
    if attempt.HasField("start_time"):
        lines.append(f"    started {local_time(attempt.start_time)}, and ran for {_ran(attempt)}")
    if attempt.HasField("end_time"):
        lines.append(f"    ended {local_time(attempt.end_time)}: {ending(attempt)}")
    if (use := attempt.gpu_use).readings:
        busy = f"{use.mean_utilization_percent:.0f}% busy on average, and {use.peak_utilization_percent:.0f}% at most"
        lines.append(
            f"    GPUs: {busy}; {format_mib(use.mean_memory_mib)}, and {format_mib(use.peak_memory_mib)} at most"
        )
    if power := allocation_text.power_note(attempt.power):
        lines.append(f"    {power}")
    if use.peak_spilled_mib:
        lines.append(f"    spilled to host memory: {format_mib(use.peak_spilled_mib)} at most")
    return lines


def _ran(attempt: pb.Attempt) -> str:
    if not attempt.HasField("start_time"):
        return ""
    end_ms = attempt.end_time.ToMilliseconds() or time.time() * 1000
    return format_seconds(max(end_ms - attempt.start_time.ToMilliseconds(), 0) / 1000)
