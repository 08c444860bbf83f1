"""Pure rules: how an attempt ended, and what follows for its job."""

import signal
from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import Enum, auto

from rackwise.facts.names import clipped
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.submission_pb2 import Attempt

MOST_NODES_RECORDED = 16

_TIMED_OUT_STATUS, _SIGNAL_STATUS = 124, 128
_INTERRUPTIONS = {
    pb.END_REASON_PREEMPTED: pb.END_CAUSE_PREEMPTED,
    pb.END_REASON_RESERVED: pb.END_CAUSE_PREEMPTED,
    pb.END_REASON_DRAINED: pb.END_CAUSE_DRAINED,
    pb.END_REASON_OVER_BUDGET: pb.END_CAUSE_DRAINED,
    pb.END_REASON_FEED_DOWN: pb.END_CAUSE_DRAINED,
    pb.END_REASON_HARDWARE_FAILED: pb.END_CAUSE_HARDWARE_FAULT,
    pb.END_REASON_GPU_FAULT: pb.END_CAUSE_HARDWARE_FAULT,
    pb.END_REASON_ATTESTATION_FAILED: pb.END_CAUSE_HARDWARE_FAULT,
    pb.END_REASON_NODE_LOST: pb.END_CAUSE_NODE_LOST,
}
_FAULTS_OF_THE_JOB = {pb.END_REASON_OVER_SHARE: pb.END_CAUSE_OVER_SHARE, pb.END_REASON_IDLE: pb.END_CAUSE_IDLE}
_NO_FAULT_OF_THE_JOB = (pb.END_CAUSE_HARDWARE_FAULT, pb.END_CAUSE_NODE_LOST)
# When one shard ends, its peers often crash before they are told to stop. So the likeliest first cause is named.
SHARD_CAUSES = (
    *_NO_FAULT_OF_THE_JOB,
    pb.END_CAUSE_NOT_STARTED,
    pb.END_CAUSE_OUT_OF_MEMORY,
    pb.END_CAUSE_TIMEOUT,
    pb.END_CAUSE_EXITED,
    pb.END_CAUSE_STOPPED,
)


class Verdict(Enum):
    """What an attempt's end means for its job."""

    SUCCEEDED = auto()
    FAILED = auto()  # It uses a retry.
    INTERRUPTED = auto()  # Through no fault of its own, so it uses none.
    STOPPED = auto()


def has_failed(run: pb.ShardRun) -> bool:
    return run.state == pb.RUN_STATE_ENDED and not (run.cause == pb.END_CAUSE_EXITED and run.exit_status == 0)


def attempt_of(allocation: pb.Allocation) -> Attempt:
    """As far as it is known while it runs."""
    attempt = Attempt(
        allocation_id=allocation.id, nodes=[each.node for each in allocation.shards[:MOST_NODES_RECORDED]]
    )
    if allocation.attempt.HasField("start"):
        attempt.start_time.CopyFrom(allocation.attempt.start.time)
    return attempt


def judged(allocation: pb.Allocation, now_ns: int, silent_nodes: Collection[str]) -> tuple[Verdict, Attempt]:
    """For a whole allocation that has ended."""
    attempt, runs, reason = attempt_of(allocation), [shard.run for shard in allocation.shards], allocation.end_reason
    attempt.end_time.FromNanoseconds(allocation.stop_time.ToNanoseconds() or now_ns)
    if allocation.HasField("power"):
        attempt.power.CopyFrom(allocation.power)
    if use := _use_of(run.gpu_use for run in runs):
        attempt.gpu_use.CopyFrom(use)
    if spilled_mib := max((shard.share_use.peak_spilled_mib for shard in allocation.shards), default=0):
        attempt.gpu_use.peak_spilled_mib = spilled_mib
    failed = min(filter(has_failed, runs), key=lambda run: SHARD_CAUSES.index(run.cause), default=None)
    if runs and failed is None and all(run.state == pb.RUN_STATE_ENDED for run in runs):
        attempt.exit_status, attempt.cause = 0, pb.END_CAUSE_EXITED  # It finished before any eviction reached it.
        return Verdict.SUCCEEDED, attempt
    if (
        failed
        and failed.cause != pb.END_CAUSE_NODE_LOST
        and (attempt.HasField("start_time") or failed.cause == pb.END_CAUSE_NOT_STARTED)
    ):
        _set_status(attempt, failed.exit_status)
    attempt.message, attempt.ended_by = allocation.end_message, allocation.ended_by
    if reason in _INTERRUPTIONS:
        attempt.cause = _INTERRUPTIONS[reason]
        return Verdict.INTERRUPTED, attempt
    if reason in _FAULTS_OF_THE_JOB:
        attempt.cause = _FAULTS_OF_THE_JOB[reason]
        return Verdict.FAILED, attempt
    if reason == pb.END_REASON_MAX_DURATION:
        attempt.cause, attempt.exit_status, attempt.signal = pb.END_CAUSE_TIMEOUT, _TIMED_OUT_STATUS, ""
        return Verdict.FAILED, attempt
    if reason == pb.END_REASON_WORKLOAD_ENDED and failed and failed.cause != pb.END_CAUSE_STOPPED:
        unheard = (each.node for each in allocation.shards if each.run.state != pb.RUN_STATE_ENDED)
        # Its peers crash on a dead node well before that is found to be silent.
        if failed.cause == pb.END_CAUSE_EXITED and (
            lost := next((each for each in unheard if each in silent_nodes), "")
        ):
            attempt.cause, attempt.message = pb.END_CAUSE_NODE_LOST, clipped(f"node {lost} stayed silent")
            return Verdict.INTERRUPTED, attempt
        node = allocation.shards[runs.index(failed)].node
        attempt.cause, attempt.message = failed.cause, clipped(describe(failed, node if len(runs) > 1 else ""))
        return Verdict.INTERRUPTED if failed.cause in _NO_FAULT_OF_THE_JOB else Verdict.FAILED, attempt
    attempt.cause, attempt.message = pb.END_CAUSE_STOPPED, attempt.message or "its allocation was released"
    return Verdict.STOPPED, attempt


def describe(run: pb.ShardRun, node: str = "") -> str:
    return f"on {node}, " * bool(node) + (run.message or f"it exited with status {run.exit_status}")


def _set_status(attempt: Attempt, status: int) -> None:
    attempt.exit_status = status
    if status > _SIGNAL_STATUS:
        with suppress(ValueError):
            attempt.signal = signal.Signals(status - _SIGNAL_STATUS).name.removeprefix("SIG")


def _use_of(shards: Iterable[pb.GpuUse]) -> pb.GpuUse | None:
    uses = list(shards)
    if not (readings := sum(each.readings for each in uses)):
        return None
    return pb.GpuUse(
        mean_utilization_percent=sum(each.mean_utilization_percent * each.readings for each in uses) / readings,
        peak_utilization_percent=max(each.peak_utilization_percent for each in uses),
        mean_memory_mib=sum(each.mean_memory_mib * each.readings for each in uses) // readings,
        peak_memory_mib=max(each.peak_memory_mib for each in uses),
        readings=readings,
    )
