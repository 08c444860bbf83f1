"""A job's share of a card is the one that it asked for, in a mode that the card can do."""

from rackwise.v1 import job_pb2 as pb
from tests.checker.pools import quantum_ms

_TIER_SLICES = {"small": 1, "medium": 2, "large": 3}


def takes_turns(grant):
    swapped = grant.optimization in (pb.OPTIMIZATION_BALANCED, pb.OPTIMIZATION_SECURITY)
    return swapped and grant.mode == pb.SHARING_MODE_TIME_SLICE


def wrong_share(sharing, grant, device, pool):
    kept_milli = 0 if takes_turns(grant) else grant.memory_mib * 1000 // (device.grantable_memory_mib or float("inf"))
    if grant.mode != pb.SHARING_MODE_MIG and max(grant.compute_milli, grant.counted_milli) < kept_milli <= 1000:
        yield f"keeps {kept_milli} thousandths of the memory of {grant.uuid} from others, and counts for less"
    if (grant.mode, grant.optimization) != _mode_due(sharing, pool):
        yield f"has {grant.uuid} in a sharing mode that it did not ask for"
    elif grant.mode == pb.SHARING_MODE_MPS and not device.supports_mps:
        yield f"shares {grant.uuid}, which does not support MPS"
    elif grant.mode == pb.SHARING_MODE_TIME_SLICE and not device.supports_time_slicing:
        yield f"shares {grant.uuid}, which does not support time slices"
    elif grant.mode == pb.SHARING_MODE_MIG:
        yield from _wrong_profile(sharing, grant, device)
    elif not _is_as_asked(sharing, grant, device.grantable_memory_mib, pool):
        share = f"{grant.compute_milli} milli, {grant.time_slice_ms} ms and {grant.memory_mib} MiB"
        yield f"has a share of {share} of {grant.uuid}, not as asked"


def _mode_due(sharing, pool):
    if not sharing.virtual_gpu:
        return sharing.mode or pb.SHARING_MODE_EXCLUSIVE, pb.OPTIMIZATION_UNSPECIFIED
    if pool.sharing_ratio <= 1:
        return pb.SHARING_MODE_EXCLUSIVE, pb.OPTIMIZATION_UNSPECIFIED
    optimization = pool.optimization or pb.OPTIMIZATION_PERFORMANCE
    side_by_side = optimization == pb.OPTIMIZATION_PERFORMANCE
    return pb.SHARING_MODE_MPS if side_by_side else pb.SHARING_MODE_TIME_SLICE, optimization


def _is_as_asked(sharing, grant, memory, pool):
    def has_memory_for(milli):
        if sharing.memory_mib:
            return grant.memory_mib == sharing.memory_mib
        # The contract says "in proportion" and leaves the rounding open, so either neighbour will do.
        return abs(grant.memory_mib * 1000 - milli * memory) < 1000

    if grant.mode == pb.SHARING_MODE_EXCLUSIVE:
        return (grant.compute_milli, grant.memory_mib) == (1000, memory) and sharing.memory_mib <= memory
    if grant.mode == pb.SHARING_MODE_TIME_SLICE:
        turn_ms = quantum_ms(pool) if sharing.virtual_gpu else sharing.time_slice_ms
        if (grant.time_slice_ms, grant.time_quantum_ms) != (turn_ms, quantum_ms(pool)):
            return False
        if not sharing.virtual_gpu:
            in_proportion = abs(grant.compute_milli * quantum_ms(pool) - turn_ms * 1000) < quantum_ms(pool)
            return in_proportion and has_memory_for(grant.compute_milli)
    if compute_milli := 1000 // pool.sharing_ratio if sharing.virtual_gpu else sharing.compute_milli:
        return grant.compute_milli == compute_milli and has_memory_for(compute_milli)
    in_proportion = abs(grant.compute_milli * memory - sharing.memory_mib * 1000) < memory
    return grant.memory_mib == sharing.memory_mib and in_proportion and grant.compute_milli > 0


def _wrong_profile(sharing, grant, device):
    profile = next((each for each in device.mig.profiles if each.name == grant.mig_profile), None)
    if profile is None:
        yield f"has the profile {grant.mig_profile!r}, which {grant.uuid} does not offer"
        return
    tiers = _TIER_SLICES | {"full": max(each.compute_slices for each in device.mig.profiles)}
    if sharing.mig_profile in tiers:
        serves = profile.compute_slices == tiers[sharing.mig_profile]
    else:
        serves = sharing.mig_profile in ("", profile.name) and profile.memory_mib >= sharing.memory_mib
    if not serves:
        yield f"has {profile.name} on {grant.uuid}, but asked for {sharing.mig_profile or f'{sharing.memory_mib} MiB'}"
    if (grant.mig_size, grant.memory_mib) != (profile.placement_size, profile.memory_mib):
        yield f"books {grant.mig_size} positions and {grant.memory_mib} MiB, which is not the size of {profile.name}"
