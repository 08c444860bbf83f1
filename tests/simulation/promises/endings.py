"""A job ends only for the reason that it is given. An outage of the control plane is never one."""

from collections import defaultdict

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_READY
from tests.checker.location import domains_of

# The scheduler may take this long to notice that it is frozen, or that its commit is stuck.
_NOTICE_SECONDS = 1.2
_CALLS = {
    pb.END_REASON_RELEASED: ("ReleaseRequest",),
    pb.END_REASON_CANCELLED: ("ReleaseRequest",),
    pb.END_REASON_EVICTED: ("EvictRequest",),
    pb.END_REASON_FORCED: ("ForceReleaseRequest",),
    pb.END_REASON_HARDWARE_FAILED: ("FailShardRequest",),
}


def unjust_endings(world, history):
    calls, renewals, last = {call.name: call for call in world.record.calls}, defaultdict(list), {}
    for call in world.record.calls:
        if call.request.DESCRIPTOR.name == "RenewRequest" and call.response is not None:
            renewals[call.request.allocation_id, call.leader].append(call.arrived_at)
    for change in history.allocations:
        allocation, event = change.allocation, change.event
        before, last[allocation.id] = last.get(allocation.id, pb.Allocation()), allocation
        reason, now_ns, call = allocation.end_reason, event.time.ToNanoseconds(), calls.get(event.actor)
        subject = f"revision {event.revision}: {allocation.id} ends as {pb.EndReason.Name(reason)}"
        stops = before.state == pb.ALLOCATION_STATE_EVICTING and allocation.state > before.state
        has_grace = stops and now_ns < before.eviction_deadline.ToNanoseconds()
        is_claimed = any(shard.state == pb.SHARD_STATE_CLAIMED for shard in before.shards)
        ends_with_lease = allocation.job.HasField("lease") and not (is_claimed or allocation.job.HasField("grace"))
        if has_grace and not call and not ends_with_lease and not _has_lost_a_node(allocation, event, history):
            yield f"{subject} before its grace is over"
        if reason == before.end_reason:
            continue
        if reason == pb.END_REASON_EVICTED and _is_stopped(allocation, event, history):
            continue
        if reason in _CALLS:
            if not call or call.request.DESCRIPTOR.name not in _CALLS[reason]:
                yield f"{subject}, which nobody asked for"
        elif reason == pb.END_REASON_LEASE_EXPIRED:
            leader, ended_at = world.record.writers[event.revision], world.clock.read_at[now_ns]
            granted_at = world.clock.read_at[allocation.grant_time.ToNanoseconds()]
            # A renewal during the grace that follows comes too late.
            since = max(
                leader.started_at, granted_at, *(at for at in renewals[allocation.id, leader] if at <= ended_at)
            )
            if (seconds := _able_seconds(leader, since, ended_at)) < allocation.job.lease.seconds - 0.1:
                yield f"{subject} after {seconds:.1f} s in which it could be renewed, of {allocation.job.lease.seconds}"
        elif not _has_cause(allocation, event, history):
            yield f"{subject} without that cause"


def _has_lost_a_node(allocation, event, history):
    """An attempt is replaced after its node's silence, whether or not it is being evicted."""
    own = (each for each in history.allocations if each.allocation.id == allocation.id)
    before = [each.allocation for each in own if each.event.revision < event.revision][-1]
    return allocation.HasField("attempt") and any("stopped sending heartbeats" in alert for alert in before.alerts)


def _is_stopped(allocation, event, history):
    earlier = (each.job_record for each in history.jobs if each.event.revision < event.revision)
    return any(job.stopping and job.allocation_id == allocation.id for job in earlier)


def _able_seconds(leader, since, until):
    def lost(outages):
        return sum(max(min(end, until) - max(start, since) - _NOTICE_SECONDS, 0) for start, end in outages)

    return until - since - max(lost(leader.pauses), lost(leader.disk_outages))


def _has_cause(allocation, event, history):
    now_ns, job, nodes = event.time.ToNanoseconds(), allocation.job, {shard.node for shard in allocation.shards}
    hosts = [change.node for change in history.nodes if change.node.name in nodes]
    domains = {domain for host in hosts for domain in domains_of(host.labels)}
    facts, uuids = [each.fact for each in history.facility], {c.uuid for s in allocation.shards for c in s.devices}
    match allocation.end_reason:
        case pb.END_REASON_MAX_DURATION:
            return 0 < job.max_duration.ToNanoseconds() <= now_ns - allocation.grant_time.ToNanoseconds()
        case pb.END_REASON_QUEUE_TIMEOUT:
            return 0 < allocation.queue_deadline.ToNanoseconds() <= now_ns
        case pb.END_REASON_DRAINED:
            marks = [each.mark for each in history.marks if each.event.revision < event.revision and each.mark.drain]
            by_mark = any(mark.node in nodes or mark.device_uuid in uuids for mark in marks)
            return by_mark or any(fact.hold.drain and fact.hold.domain in domains for fact in facts)
        case pb.END_REASON_FEED_DOWN:
            return any(fact.outage.domain in domains for fact in facts)
        case pb.END_REASON_OVER_BUDGET:
            return any(each.event.revision < event.revision and each.alarm.domain in domains for each in history.alarms)
        case pb.END_REASON_RESERVED:
            others = (each.reservation for each in history.reservations if each.reservation.tenant != job.tenant)
            return any(uuids.intersection(each.device_uuids) for each in others)
        case pb.END_REASON_PREEMPTED:
            waited = (each.allocation for each in history.allocations if each.event.revision < event.revision)
            set_before = (each.tenant for each in history.tenants if each.event.revision < event.revision)
            owed = {tenant.name for tenant in set_before if tenant.guarantees} - {job.tenant}
            queued = (each.job for each in waited if each.HasField("queue_time"))
            return any(each.priority > job.priority or each.tenant in owed for each in queued)
        case pb.END_REASON_GPU_FAULT:
            return job.requeue or allocation.HasField("attempt")
        case pb.END_REASON_WORKLOAD_ENDED:
            return any(shard.run.state == pb.RUN_STATE_ENDED for shard in allocation.shards)
        case pb.END_REASON_NODE_LOST:
            is_silent = any(host.state != NODE_STATE_READY for host in hosts)
            return allocation.HasField("attempt") and is_silent
        case pb.END_REASON_ATTESTATION_FAILED:
            return job.external
    return False
