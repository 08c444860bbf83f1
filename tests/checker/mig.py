"""A card's MIG instances form a layout that the hardware allows, and a fixed layout stays as its operator set it."""

from rackwise.v1.job_pb2 import SHARING_MODE_MIG


def illegal_mig(allocation, shard, facts, holdings):
    for grant in shard.devices:
        mig, layout = facts.device(shard.node, grant.uuid).mig, facts.layouts.get(grant.uuid)
        if layout and (grant.mig_profile != layout.profile or grant.mig_start not in layout.starts):
            yield f"has {grant.uuid} other than as its fixed layout of {layout.profile} allows"
        if grant.mode == SHARING_MODE_MIG:
            others = [each for holder, each in holdings.on_device[grant.uuid].items() if holder != allocation.id]
            yield from _cannot_be_made(grant, mig)
            yield from _illegal_position(grant, mig, others)
        elif mig.enabled and not mig.switchable:
            yield f"has {grant.uuid}, which is in MIG mode"


def _cannot_be_made(grant, mig):
    exists = any((each.profile, each.start) == (grant.mig_profile, grant.mig_start) for each in mig.instances)
    if not (mig.enabled or mig.switchable):
        yield f"has an instance of {grant.uuid}, whose MIG mode is off"
    elif mig.enabled and not (mig.manageable or exists):
        yield f"has an instance of {grant.uuid} that its node cannot make"


def _illegal_position(grant, mig, others):
    profiles = {profile.name: profile for profile in mig.profiles}
    if grant.mig_profile not in profiles:
        return

    def covered(name, start):
        return set(range(start, start + profiles[name].placement_size))

    profile, subject = profiles[grant.mig_profile], f"has {grant.mig_profile} at {grant.mig_start} of {grant.uuid}"
    if not grant.HasField("mig_start") or grant.mig_start not in profile.placement_starts:
        yield f"{subject}, where it cannot start"
    taken = {(each.mig_profile, each.mig_start) for each in others if each.mig_profile in profiles}
    for instance in (each for each in mig.instances if each.foreign):
        if instance.profile in profiles and instance.HasField("start"):
            taken.add((instance.profile, instance.start))
        else:
            yield f"{subject}, which has a foreign instance at an unknown place"
    for name, start in sorted(taken):
        if covered(name, start) & covered(profile.name, grant.mig_start):
            yield f"{subject}, which overlaps {name} at {start}"
    if sum(name == profile.name for name, _ in taken) >= profile.max_instances:
        yield f"{subject}, which allows only {profile.max_instances} of them"
