"""A job gets devices of its own pool only, on that pool's terms."""

from rackwise.v1.job_pb2 import SHARING_MODE_MIG
from rackwise.v1.pool_pb2 import Pool
from tests.checker.labels import selects

DEFAULT = "default"


def pool_name(job):
    return job.pool or DEFAULT


def pool_of(node, uuid, facts):
    pools = [pool for _, pool in sorted(facts.pools.items()) if pool.site in ("", node.labels.get("site"))]
    by_uuid = [pool for pool in pools if uuid in pool.device_uuids]
    by_node = [pool for pool in pools if node.name in pool.nodes]
    by_selector = [pool for pool in pools if pool.selector and selects(pool.selector, node.labels)]
    return [*by_uuid, *by_node, *by_selector, facts.pools.get(DEFAULT, Pool(name=DEFAULT))][0]


def quantum_ms(pool):
    return pool.time_quantum_ms or 100


def _is_virtual(job, grant):
    return next((each for each in job.requests if each.name == grant.request), job).sharing.virtual_gpu


def against_pool(allocation, shard, facts, holdings):
    job = allocation.job
    for grant in shard.devices:
        pool = pool_of(facts.nodes[shard.node], grant.uuid, facts)
        if pool.name != pool_name(job):
            yield f"has {grant.uuid} of pool {pool.name}, but asked for {pool_name(job)}"
            continue
        if others := {pool_name(holdings.jobs[each]) for each in holdings.on_device[grant.uuid]} - {pool.name}:
            yield f"has {grant.uuid}, which still has a job of pool {min(others)}"
        if pool.tenant not in ("", job.tenant):
            yield f"is in pool {pool.name}, which is private to {pool.tenant}"
        if pool.users and job.user not in pool.users:
            yield f"is in pool {pool.name}, which does not have the user {job.user!r}"
        if pool.modes and grant.mode not in pool.modes and not _is_virtual(job, grant):
            yield f"has {grant.uuid} in a mode that pool {pool.name} does not allow"
        if pool.fixed_mig_only and grant.mode == SHARING_MODE_MIG and grant.uuid not in facts.layouts:
            yield f"lays out {grant.uuid} on demand, but pool {pool.name} allows fixed layouts only"
