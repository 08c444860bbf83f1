"""Turns the planner's answers into the contract's: a shard, or the error of a refusal."""

from rackwise.errors import RackwiseError, RefusedError, UnavailableError
from rackwise.facts.names import quoted
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS
from rackwise.v1.refusal_pb2 import Explanation
from rackwise_scheduler.planner.decision import Placement, Refusal
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.rules.availability import BUDGETS_KNOWN


def fill_shard(shard: Shard, placement: Placement, fleet: Fleet) -> None:
    shard.node, shard.cpu_milli, shard.host_memory_mib = (
        placement.node,
        placement.cpu_milli,
        placement.host_memory_mib,
    )
    shard.simulated = fleet.nodes[fleet.row_of[placement.node]].simulated
    for share in placement.devices:
        device = fleet.device(share.uuid)
        assert device is not None
        shard.power_watts += share.power_watts or 0
        shard.devices.add(
            uuid=share.uuid,
            request=share.request,
            model=device.model,
            mode=SHARING_MODE_MPS if share.shared else SHARING_MODE_EXCLUSIVE,
            compute_milli=share.compute_milli,
            memory_mib=share.memory_mib,
            power_watts=share.power_watts,
            simulated=device.simulated,
        )


def refusal_error(job_id: str, refusal: Refusal) -> RackwiseError:
    explanation = Explanation(nodes=refusal.nodes)
    for rejection in refusal.rejections:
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
        )
    closest = refusal.rejections[0]
    example = closest.example
    message = f"job {quoted(job_id)} cannot be placed: {example.message}"
    if refusal.nodes > 1:
        counts = ", ".join(f"{each.nodes} {each.cause.reason}" for each in refusal.rejections)
        message += f". Of {refusal.nodes} nodes: {counts}"
    details = {"subject": example.subject, "need": example.need, "have": example.have, "unit": example.unit}
    metadata = {key: str(value) for key, value in details.items() if value not in (None, "")}
    error_class = UnavailableError if closest.cause == BUDGETS_KNOWN.cause else RefusedError
    return error_class(message, reason=closest.cause.reason, metadata=metadata, explanation=explanation)
