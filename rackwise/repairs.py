"""Private: rules about checks and repairs, which inventory, the scheduler and the node must apply alike."""

from rackwise.v1 import check_pb2 as pb

MAX_CHECK_PROGRAMS = 8
MAX_CHECK_STEPS = MAX_CHECK_PROGRAMS + 3
MAX_STEP_BYTES = 200

_CHECK_FAULT = "check-"


def is_open(repair: pb.Repair) -> bool:
    return pb.REPAIR_STATE_WAITING <= repair.state <= pb.REPAIR_STATE_CHECKING


def is_under_way(repair: pb.Repair) -> bool:
    """Its devices, or for a reboot its whole node, are drained and take no work."""
    return is_open(repair) and repair.HasField("permit_time")


def takes_whole_node(repair: pb.Repair) -> bool:
    return is_under_way(repair) and repair.method == pb.REPAIR_METHOD_REBOOT


def failure_of(check: pb.Check) -> str:
    steps = [f"{step.name}: {step.message}" for step in check.steps if step.outcome == pb.CHECK_OUTCOME_FAILED]
    return f"it failed its check ({'; '.join(steps)})"


def fault_id_of(check: pb.Check) -> str:
    return _CHECK_FAULT + check.id


def is_from_a_check(fault_id: str) -> bool:
    return fault_id.startswith(_CHECK_FAULT)
