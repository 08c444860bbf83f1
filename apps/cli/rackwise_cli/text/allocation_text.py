"""Allocations, in words and in table rows."""

from rackwise.shard_watts import own_watts
from rackwise.text import enum_word
from rackwise.units import format_duration, format_mib, format_seconds
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, Job
from rackwise.v1.scheduler_pb2 import GetAllocationResponse
from rackwise_cli.output import Format, local_time, show

COLUMNS = ("id", "tenant", "job", "state", "node", "gpus", "notes")
_NODES_SHOWN = 3


def row(allocation: pb.Allocation) -> tuple[str, ...]:
    return (
        allocation.id,
        allocation.job.tenant,
        allocation.job.id,
        enum_word(allocation, "state"),
        ",".join(shard.node for shard in allocation.shards),
        "; ".join(dict.fromkeys(map(gpus, allocation.shards))) + " each" * (len(allocation.shards) > 1)
        or asked(allocation.job),
        "; ".join(notes(allocation)),
    )


def gpus(shard: pb.Shard) -> str:
    kinds: dict[str, int] = {}
    for device in shard.devices:
        kind = device.model or "unknown model"
        if device.mode != SHARING_MODE_EXCLUSIVE:
            memory = f", {format_mib(device.memory_mib)}" if device.memory_mib and not device.mig_profile else ""
            spill = f", spill {format_mib(device.spill_mib)}" * bool(device.spill_mib)
            kind += f" ({_share(device)}{memory}{spill})"
        kinds[kind] = kinds.get(kind, 0) + 1
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "CPU only"


def asked(job: Job) -> str:
    count = job.gpus or sum(request.count for request in job.requests)
    what = "/".join(job.models) or ("GPU" if job.gpus else "device")
    if job.sharing.mode > SHARING_MODE_EXCLUSIVE or job.sharing.virtual_gpu:
        what += f" ({job.sharing.mig_profile or 'shared'})"
    return (f"{count} x {what}" if count else "CPU only") + f" on {job.nodes} nodes" * (job.nodes > 1)


def backfill_notes(waiting: pb.Waiting) -> list[str]:
    nodes = ", ".join(waiting.kept_nodes[:_NODES_SHOWN]) + ", ..." * (len(waiting.kept_nodes) > _NODES_SHOWN)
    start = local_time(waiting.expected_start_time)
    reserved = [f"it has a backfill reservation on {nodes}"] * bool(nodes)
    unknown = [f"its start cannot be foreseen: {waiting.why_no_expected_start}"] * bool(waiting.why_no_expected_start)
    return reserved + [f"it should start by {start}"] * bool(start) + unknown


def _share(device: pb.DeviceGrant) -> str:
    if device.mig_profile:
        return f"MIG {device.mig_profile}"
    if device.optimization:
        return f"virtual, {enum_word(device, 'optimization')}"
    return (
        f"{device.time_slice_ms} of {device.time_quantum_ms} ms"
        if device.time_slice_ms
        else f"{device.compute_milli / 10:g}%"
    )


def power_note(power: pb.PowerShare) -> str:
    limit = [f"power limit {power.limit_watts} W"] * bool(power.limit_watts)
    held_back = [f"held back by shared power for {format_seconds(power.held_back.seconds)}"] * bool(
        power.held_back.seconds
    )
    return ", ".join(limit + held_back)


def notes(allocation: pb.Allocation) -> list[str]:
    found = ["simulated"] if any(shard.simulated for shard in allocation.shards) else []
    if allocation.job.pool != "default":
        found.append(f"pool {allocation.job.pool}")
    if allocation.adopted:
        found.append("adopted")
    if allocation.HasField("unconfirmed_time") and not allocation.HasField("stop_time"):
        found.append("unconfirmed since a restore, and not billed: `renew` it if it runs, or else `release` it")
    if allocation.state == pb.ALLOCATION_STATE_EVICTING:
        found.append(f"stops at {local_time(allocation.eviction_deadline)}")
    if allocation.state == pb.ALLOCATION_STATE_PENDING and allocation.HasField("queue_deadline"):
        found.append(f"gives up at {local_time(allocation.queue_deadline)}")
    if allocation.successor_id:
        found.append(f"queued again as {allocation.successor_id}")
    uses = [shard.share_use for shard in allocation.shards]
    if peak_mib := sum(use.peak_spilled_mib for use in uses):
        now = f"{format_mib(sum(use.spilled_mib for use in uses))} now, and " * (not allocation.HasField("stop_time"))
        found.append(f"spilled to host memory: {now}{format_mib(peak_mib)} at most")
    found += [
        power_note(allocation.power),
        allocation.end_message,
        *allocation.alerts,
        *(shard.reset_error for shard in allocation.shards),
    ]
    return list(filter(None, found))


def _watts(shard: pb.Shard) -> str:
    if not shard.power_watts or shard.state == pb.SHARD_STATE_FREED:
        return ""
    own = own_watts(shard)
    return f", {own} W {'booked' if own == shard.power_watts else 'as its share of the booking'}"


def describe(allocation: pb.Allocation) -> str:
    job = f"{allocation.job.tenant}/{allocation.job.id}"
    trial = f"{job} would {'wait in the queue' if allocation.state == pb.ALLOCATION_STATE_PENDING else 'fit'}"
    lines = [f"{job} is {enum_word(allocation, 'state')} as {allocation.id}" if allocation.id else trial]
    if (waiting := allocation.waiting).reason:
        lines.append(f"  number {waiting.position or '-'} in the queue, {waiting.reason}: {waiting.message}")
        lines += [f"  {line}" for line in backfill_notes(waiting)]
    if allocation.job.HasField("max_duration"):
        lines.append(f"  it may run for {format_duration(allocation.job.max_duration.ToTimedelta().total_seconds())}")
    for shard in allocation.shards:
        lines.append(f"  node {shard.node}: {gpus(shard)}{_watts(shard)}")
        for device in shard.devices:
            lines.append(
                f"    {device.uuid}" + f", capped at {device.power_cap_watts} W" * bool(device.power_cap_watts)
            )
    return "\n".join(lines + [f"  note: {note}" for note in (*notes(allocation), *allocation.explanation.notes)])


def show_allocation(output: Format, allocation: pb.Allocation) -> None:
    show(output, GetAllocationResponse(allocation=allocation), describe(allocation))
