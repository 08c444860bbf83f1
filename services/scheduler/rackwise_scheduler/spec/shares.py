"""Checks a job's `sharing`, and turns it into the planner's terms."""

from dataclasses import replace

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.names import check_range, quoted
from rackwise.v1 import job_pb2 as pb
from rackwise_scheduler.planner import PROFILE_NAME, TIERS, WHOLE_MILLI, DeviceDemand, MigWant

_AMOUNTS = ("memory_mib", "compute_milli", "time_slice_ms", "mig_profile", "spill_mib")
_AMOUNTS_OF_MODE = {
    pb.SHARING_MODE_UNSPECIFIED: (),
    pb.SHARING_MODE_EXCLUSIVE: (),
    pb.SHARING_MODE_MPS: ("memory_mib", "compute_milli", "spill_mib"),
    pb.SHARING_MODE_TIME_SLICE: ("memory_mib", "time_slice_ms", "spill_mib"),
    pb.SHARING_MODE_MIG: ("memory_mib", "mig_profile"),
}


def with_sharing(field: str, source: pb.Job | pb.DeviceRequest, whole: DeviceDemand) -> DeviceDemand:
    """Also removes from the source a `sharing` that asks for the whole card, since that means the same as none."""
    if not source.HasField("sharing"):
        return whole
    sharing = source.sharing
    _check_amounts(field, sharing)
    if sharing.HasField("spill_mib"):
        whole = replace(whole, asked_spill_mib=sharing.spill_mib)
    if sharing.virtual_gpu:
        return replace(whole, virtual=True, memory_mib=sharing.memory_mib)
    if sharing.mode == pb.SHARING_MODE_MPS:
        if not (sharing.memory_mib or sharing.compute_milli):
            raise invalid_field(field, "is an empty share: set memory_mib, compute_milli or both")
        return replace(whole, memory_mib=sharing.memory_mib, compute_milli=sharing.compute_milli)
    if sharing.mode == pb.SHARING_MODE_TIME_SLICE:
        if not sharing.time_slice_ms:
            raise invalid_field(f"{field}.time_slice_ms", "is required for a time slice")
        return replace(whole, memory_mib=sharing.memory_mib, time_slice_ms=sharing.time_slice_ms)
    if sharing.mode == pb.SHARING_MODE_MIG:
        return replace(whole, mig=_mig_want(field, sharing))
    source.ClearField("sharing")
    return whole


def _check_amounts(field: str, sharing: pb.Sharing) -> None:
    check_range(f"{field}.memory_mib", sharing.memory_mib, limits.MAX_AMOUNT_ASKED)
    check_range(f"{field}.compute_milli", sharing.compute_milli, WHOLE_MILLI)
    check_range(f"{field}.time_slice_ms", sharing.time_slice_ms, limits.MAX_TIME_QUANTUM_MS)
    check_range(f"{field}.spill_mib", sharing.spill_mib, limits.MAX_HOST_MEMORY_MIB)
    if sharing.mode not in _AMOUNTS_OF_MODE:
        raise invalid_field(f"{field}.mode", f"is {sharing.mode}, which is no mode")
    if sharing.virtual_gpu and sharing.mode:
        raise invalid_field(f"{field}.mode", "is the pool's to choose for a virtual GPU")
    allowed = ("memory_mib", "spill_mib") if sharing.virtual_gpu else _AMOUNTS_OF_MODE[sharing.mode]
    for amount in _AMOUNTS:
        if getattr(sharing, amount) and amount not in allowed:
            modes = " or ".join(
                pb.SharingMode.Name(mode) for mode, takes in _AMOUNTS_OF_MODE.items() if amount in takes
            )
            raise invalid_field(f"{field}.mode", f"must be {modes} to go with {amount}")


def _mig_want(field: str, sharing: pb.Sharing) -> MigWant:
    name = sharing.mig_profile = sharing.mig_profile.lower()
    if bool(name) == bool(sharing.memory_mib):
        raise invalid_field(f"{field}.mig_profile", "or memory_mib is required for MIG, but not both")
    if name and name not in TIERS and not PROFILE_NAME.fullmatch(name):
        raise invalid_field(
            f"{field}.mig_profile", f"is {quoted(name)}; write a profile such as 3g.40gb, or one of {', '.join(TIERS)}"
        )
    return MigWant(name, sharing.memory_mib)
