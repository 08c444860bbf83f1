"""A grant goes only to hardware that may take work, and external work only to devices with a fresh passing verdict."""

from rackwise.v1.attestation_pb2 import VERDICT_PASSED
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, HEALTH_HEALTHY
from rackwise.v1.inventory_pb2 import NODE_STATE_READY


def ineligible(allocation, shard, facts):
    node = facts.nodes[shard.node]
    if node.state != NODE_STATE_READY:
        yield f"is on {node.name}, which is not ready"
    if not allocation.adopted:
        if node.observe_only:
            yield f"is on {node.name}, which is observe-only"
        if node.rdma_fault and len(allocation.shards) > 1:
            yield f"spans nodes, and is on {node.name}, whose RDMA ports are down"
        if ("node", node.name) in facts.marks:
            yield f"is on {node.name}, which is offline"
    for grant in shard.devices:
        device = facts.device(node.name, grant.uuid)
        if device.state != DEVICE_STATE_PRESENT:
            yield f"has {device.uuid}, which is not present"
        if not allocation.adopted:
            yield from _unfit(device, grant, facts)
        pool, verdict = facts.pools.get(allocation.job.pool), facts.verdicts.get(device.uuid)
        tier = max(allocation.job.min_trust_tier, pool.min_trust_tier if pool else 0)
        if allocation.job.external or tier:
            yield from _untrusted(device, verdict, allocation.grant_time)
        if verdict and max(verdict.tier, 1) < tier:
            yield f"needs trust tier {tier}, and has {device.uuid} of tier {verdict.tier}"


def _unfit(device, grant, facts):
    if device.health != HEALTH_HEALTHY:
        yield f"has {device.uuid}, which is not healthy"
    if ("device_uuid", device.uuid) in facts.marks:
        yield f"has {device.uuid}, which is offline"
    beside_foreign_instance = grant.mig_profile and any(instance.foreign for instance in device.mig.instances)
    if device.HasField("foreign_use") and not beside_foreign_instance:
        yield f"has {device.uuid}, which is in foreign use"


def _untrusted(device, verdict, grant_time):
    if verdict is None or verdict.verdict != VERDICT_PASSED:
        yield f"is external, and has {device.uuid} without a passing verdict"
    elif verdict.expire_time.ToNanoseconds() < grant_time.ToNanoseconds():
        yield f"is external, and has {device.uuid}, whose verdict had expired"
