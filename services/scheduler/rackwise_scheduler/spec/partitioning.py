"""Pure rules: the fixed layout that an operator's profile gives on a card, or why it gives none."""

from rackwise.errors import FailedPreconditionError, InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise_scheduler.planner import PROFILE_NAME, TIERS, DeviceFacts, Geometry, MigWant, Profile, mig_obstacle


def profile_on(device: DeviceFacts, name: str) -> Profile:
    geometry = device.mig_geometry
    if geometry is None:
        raise FailedPreconditionError(f"{device.uuid} has no MIG", reason="MIG_UNAVAILABLE")
    if profile := geometry.resolve(MigWant(name)) if name else None:
        return profile
    offered = ", ".join(each.name for each in geometry.profiles)
    if _is_too_large(name, geometry):
        raise FailedPreconditionError(
            f"{name} is too large for {device.uuid}, which has {offered}", reason="PROFILE_TOO_LARGE"
        )
    raise InvalidArgumentError(
        f"profile {quoted(name)} is unknown to {device.uuid}, which has {offered}",
        reason="UNKNOWN_PROFILE",
        metadata={"field": "profile"},
    )


def require_free_to_partition(device: DeviceFacts, *, held: bool) -> None:
    if held:
        raise FailedPreconditionError(f"{device.uuid} is held by a job; drain it first", reason="HELD")
    if device.foreign_processes:
        raise FailedPreconditionError(
            f"{device.uuid} is in use by processes that Rackwise did not grant", reason="HELD"
        )
    if obstacle := "is missing or retired" if device.missing or device.retired else mig_obstacle(device):
        raise FailedPreconditionError(f"{device.uuid} {obstacle}", reason="MIG_UNAVAILABLE")


def _is_too_large(name: str, geometry: Geometry) -> bool:
    if name in TIERS:
        return (TIERS[name] or 0) > geometry.compute_slices
    asked = PROFILE_NAME.fullmatch(name)
    gigabytes = [int(match[2]) for each in geometry.profiles if (match := PROFILE_NAME.fullmatch(each.name))]
    return asked is not None and (int(asked[1]) > geometry.compute_slices or int(asked[2]) > max(gigabytes, default=0))
