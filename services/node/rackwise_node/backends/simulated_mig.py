"""MIG on a simulated card: pure changes that refuse whatever a driver would."""

from dataclasses import replace

from rackwise_node.backends.facts import Mig, MigInstance
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.mig_positions import in_the_way, profile_at


def switched(mig: Mig, enabled: bool) -> Mig:
    if enabled == mig.enabled:
        return mig
    if mig.switch_obstacle or mig.instances:
        raise BackendError(mig.switch_obstacle or "it still has MIG instances")
    return replace(mig, enabled=enabled)


def with_instance(mig: Mig, uuid: str, instance_id: int, name: str, start: int) -> Mig:
    if not mig.enabled:
        raise BackendError("its MIG mode is off")
    profile = profile_at(mig, name, start)
    if in_the_way(mig, profile, start):
        raise BackendError(f"it has no room for {name} at position {start}")
    made = MigInstance(instance_id, name, start, profile.memory_mib, (f"MIG-{uuid}-{instance_id}",), 1)
    return replace(mig, instances=(*mig.instances, made))


def without_instance(mig: Mig, instance_id: int) -> Mig:
    return replace(mig, instances=tuple(each for each in mig.instances if each.gpu_instance_id != instance_id))
