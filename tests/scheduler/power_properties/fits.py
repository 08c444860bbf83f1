"""Tries every way to put a single-node job on the fleet, and asks the oracle about each."""

from itertools import combinations

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from tests.scheduler.power_properties.oracle import limit_of


def fits(oracle, job, now_ns, cap_watts=None):
    """The nodes that have room for the job, at full power or with each card held as near `cap_watts` as it can be."""
    return [
        node.name
        for node in oracle.nodes.values()
        if oracle.is_open(node, now_ns)
        and (not job.keep_within or job.keep_within in node.labels)
        and any(
            not oracle.with_shards([shard], now_ns).over_limit([node.name])
            for shard in _shards(oracle, job, node, cap_watts)
        )
    ]


def _shards(oracle, job, node, cap_watts):
    grants = [_grant(job, card, cap_watts) for card in node.devices if _has_room(oracle, job, card)]
    for chosen in combinations(grants, job.gpus):
        yield pb.Shard(node=node.name, devices=chosen, host_watts=0 if job.gpus else job.power_watts)


def _has_room(oracle, job, card):
    held_milli = sum(grant.compute_milli for grant, _ in oracle.grants_on(card))
    return not card.HasField("foreign_use") and held_milli + (job.sharing.compute_milli or 1000) <= 1000


def _grant(job, card, cap_watts):
    watts, basis = limit_of(card), pb.POWER_BASIS_DERIVED
    if job.power_watts and job.gpus and job.sharing.mode != SHARING_MODE_MPS:
        watts, basis = job.power_watts // job.gpus, pb.POWER_BASIS_DECLARED
    if cap_watts and card.power_cappable and (settable := max(cap_watts, card.min_power_limit_watts)) < watts:
        watts, basis = settable, pb.POWER_BASIS_CAPPED
    return pb.DeviceGrant(uuid=card.uuid, power_watts=watts, power_basis=basis)
