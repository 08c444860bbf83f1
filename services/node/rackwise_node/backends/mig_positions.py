"""Pure rules: where a MIG instance may go on a card, and which others are in its way."""

from rackwise_node.backends.facts import Mig, MigInstance, MigProfile
from rackwise_node.backends.interface import BackendError

Slot = tuple[str, int]  # A profile's name, and its first position.


def profile_at(mig: Mig, name: str, start: int) -> MigProfile:
    """Raises unless the card offers that profile at that position."""
    profile = next((each for each in mig.profiles if each.name == name), None)
    if profile is None:
        raise BackendError(f"it offers no MIG profile {name}")
    if start not in profile.placement_starts:
        raise BackendError(f"{name} cannot start at position {start}")
    return profile


def instance_at(mig: Mig | None, name: str, start: int) -> MigInstance | None:
    return next((each for each in (mig.instances if mig else ()) if (each.profile, each.start) == (name, start)), None)


def in_the_way(mig: Mig, profile: MigProfile, start: int) -> list[MigInstance]:
    """Those that overlap it, and any beyond the most that the card has of its profile."""
    sizes = {each.name: each.placement_size for each in mig.profiles}

    def overlaps(other: MigInstance) -> bool:
        if other.start is None:
            return False
        return other.start < start + profile.placement_size and start < other.start + sizes.get(other.profile, 1)

    alike = [each for each in mig.instances if each.profile == profile.name and not overlaps(each)]
    return [*filter(overlaps, mig.instances), *alike[profile.max_instances - 1 :]]
