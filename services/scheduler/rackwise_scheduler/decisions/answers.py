"""Turns the planner's answers into the contract's: an allocation with its explanation, or the error of a refusal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rackwise.errors import RackwiseError, RefusedError, UnavailableError
from rackwise.facts.names import quoted
from rackwise.facts.watts import watts_text
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation, Shard
from rackwise.v1.job_pb2 import SHARING_MODE_TIME_SLICE, SharingMode
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.refusal_pb2 import Explanation
from rackwise_scheduler.planner import (
    FULL_POWER,
    Fleet,
    JobDemand,
    Mode,
    Placement,
    Plan,
    PowerBasis,
    Refusal,
    Rejection,
)

_REJECTIONS_KEPT = 8
_OTHER_CAUSES_SHOWN = 2


class Obstacle(NamedTuple):
    """Why a job cannot start, in words that do not name it. Both a refusal and a pending job's `waiting` say this."""

    reason: str
    message: str
    explanation: Explanation | None = None


def fill_allocation(
    allocation: Allocation, plan: Plan, job: JobDemand, pool: Pool, fleet: Fleet, *, keep_all: bool
) -> None:
    for placement in plan.placements:
        fleet.pace.spend_anyway(2)
        fill_shard(allocation.shards.add(), placement, job, pool, fleet)
    _fill_explanation(allocation.explanation, plan.nodes, plan.rejections[: None if keep_all else _REJECTIONS_KEPT])
    for note in _power_notes(plan, job):
        allocation.explanation.notes.append(note)


def refusal_error(job_id: str, refusal: Refusal, verdict: str = "cannot be placed") -> RackwiseError:
    obstacle, closest = obstacle_of(refusal), refusal.rejections[0]
    example = closest.example
    details = {"subject": example.subject, "need": example.need, "have": example.have, "unit": example.unit}
    metadata = {key: str(value) for key, value in details.items() if value not in (None, "")}
    if refusal.lasting:
        metadata["never_fits"] = "true"
    error_class = UnavailableError if closest.cause.is_stale_view else RefusedError
    message = f"job {quoted(job_id)} {verdict}: {obstacle.message}"
    if refusal.nodes > 1:
        counts = ", ".join(f"{each.nodes} {each.cause.reason}" for each in refusal.rejections)
        message += f". Of {refusal.nodes} nodes: {counts}"
    return error_class(message, reason=obstacle.reason, metadata=metadata, explanation=obstacle.explanation)


def obstacle_of(refusal: Refusal) -> Obstacle:
    explanation, closest = Explanation(), refusal.rejections[0]
    _fill_explanation(explanation, refusal.nodes, refusal.rejections)
    further = f"{refusal.progress}; for one more, " if refusal.progress not in ("", closest.example.message) else ""
    message = further + closest.example.message
    # What an operator has set is the likeliest thing to be changed, and is easily missed behind a full node.
    for each in [each for each in refusal.rejections[1:] if each.cause.is_set_by_operator][:_OTHER_CAUSES_SHOWN]:
        message += f". Also, {each.example.message}"
    if refusal.lasting and (lasting := refusal.lasting.rejections[0]).cause.reason != closest.cause.reason:
        message += f". Waiting cannot help, since even in an idle fleet {lasting.example.message}"
    for rejection in explanation.rejections if refusal.lasting else ():
        rejection.waiting_could_help = rejection.evicting_could_help = False
    return Obstacle(closest.cause.reason, message, explanation)


def fill_shard(shard: Shard, placement: Placement, job: JobDemand, pool: Pool, fleet: Fleet) -> None:
    shard.node, shard.cpu_milli, shard.host_memory_mib = placement.node, placement.cpu_milli, placement.host_memory_mib
    node = fleet.nodes[fleet.row_of[placement.node]]
    shard.simulated, shard.site = node.simulated, node.labels.get("site", "")
    shard.host_watts = shard.power_watts = placement.host_watts
    for share in placement.devices:
        device = fleet.device(share.uuid)
        assert device is not None
        shard.power_watts += share.power_watts or 0
        shard.devices.add(
            uuid=share.uuid,
            request=share.request,
            model=device.model,
            mode=SHARING_MODE_TIME_SLICE if share.mode is Mode.TURNS else SharingMode.ValueType(share.mode),
            compute_milli=share.compute_milli,
            counted_milli=share.counted_milli if share.counted_milli > share.compute_milli else 0,
            memory_mib=share.memory_mib,
            power_watts=share.power_watts,
            power_basis=pb.PowerBasis.ValueType(share.power_basis),
            power_cap_watts=share.cap_watts,
            most_power_watts=share.most_watts,
            simulated=device.simulated,
        )
    if any(share.shared for share in placement.devices):
        _fill_sharing(shard, placement, job, pool, fleet)


def _fill_sharing(shard: Shard, placement: Placement, job: JobDemand, pool: Pool, fleet: Fleet) -> None:
    requests = {request.name: request for request in job.shard.requests}
    for grant, share in zip(shard.devices, placement.devices, strict=True):
        grant.spill_mib = requests[share.request].spill_mib
        if requests[share.request].virtual:
            grant.optimization = pool.optimization
        if grant.mode == SHARING_MODE_TIME_SLICE:
            grant.time_slice_ms, grant.time_quantum_ms = (
                share.time_slice_ms or pool.time_quantum_ms,
                pool.time_quantum_ms,
            )
        device = fleet.device(share.uuid)
        if device and device.mig_geometry and (profile := device.mig_geometry.named(share.mig_profile)):
            grant.mig_profile, grant.mig_start, grant.mig_size = profile.name, share.mig_start or 0, profile.size


def _fill_explanation(explanation: Explanation, nodes: int, rejections: Sequence[Rejection]) -> None:
    explanation.nodes = nodes
    for rejection in rejections:
        cause, example = rejection.cause, rejection.example
        explanation.rejections.add(
            reason=cause.reason,
            nodes=rejection.nodes,
            subject=example.subject,
            need=example.need,
            have=example.have,
            unit=example.unit,
            message=example.message,
            waiting_could_help=cause.waiting_could_help,
            evicting_could_help=cause.evicting_could_help,
            more_examples=rejection.more_examples,
        )


def _power_notes(plan: Plan, job: JobDemand) -> Iterator[str]:
    shares = [share for placement in plan.placements for share in placement.devices]
    if unknown := [share for share in shares if share.power_basis in (PowerBasis.UNKNOWN, PowerBasis.ASSUMED)]:
        others = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        watts = unknown[0].power_watts
        counted = f"budgets and quotas count {watts_text(watts)} for each" if watts else "no budget counts it"
        yield f"the draw of {unknown[0].uuid}{others} is unknown, so {counted}"
    if caps := [share.cap_watts for share in shares if share.cap_watts]:
        yield f"{len(caps)} of its GPUs are capped, the lowest at {watts_text(min(caps))}"
    elif floors := [share.power_watts or 0 for share in shares if share.power_basis is PowerBasis.SHARED]:
        if job.power.own_floor_watts != FULL_POWER:
            yield f"its GPUs share power: each can always get {watts_text(min(floors))}, and more when that is free"
    elif job.power.declared_watts is not None and any(share.power_basis is PowerBasis.DERIVED for share in shares):
        if any(share.shared for share in shares):
            yield "its declared power does not replace that of a shared card, which counts in full"
        else:
            yield "its declared power is below its cards' limits, and is neither trusted nor enforceable there"
