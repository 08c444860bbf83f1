"""Nothing is granted beyond its capacity. The holdings already include the shard that is judged."""

from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MIG, SHARING_MODE_MPS, SHARING_MODE_TIME_SLICE
from tests.checker.pools import pool_of, quantum_ms
from tests.checker.shares import takes_turns


def over_capacity(shard, facts, holdings):
    node = facts.nodes[shard.node]
    for field in ("cpu_milli", "host_memory_mib"):
        booked = sum(getattr(each, field) for each in holdings.on_node[node.name].values())
        # A host that has shrunk under its jobs may still take one that asks for none.
        if getattr(shard, field) and booked > getattr(node, field):
            yield f"takes {field} on {node.name} to {booked} of {getattr(node, field)}"
    for grant in shard.devices:
        holders = holdings.on_device[grant.uuid]
        if len(holders) > 1 and any(each.mode == SHARING_MODE_EXCLUSIVE for each in holders.values()):
            yield f"leaves {grant.uuid} with the owners {', '.join(holders)}, though one has it exclusively"
        elif len({(each.mode, takes_turns(each)) for each in holders.values()}) > 1:
            yield f"leaves {grant.uuid} with the owners {', '.join(holders)}, in different modes"
        elif grant.mode != SHARING_MODE_MIG:
            device, pool = facts.device(node.name, grant.uuid), pool_of(node, grant.uuid, facts)
            yield from _overfull(device, grant, holders.values(), pool)
            if grant.mode == SHARING_MODE_MPS:
                yield from _wrong_clients(device, [holdings.jobs[each] for each in holders], pool)


def _overfull(device, grant, grants, pool):
    if grant.mode == SHARING_MODE_TIME_SLICE and not takes_turns(grant):
        if (time := sum(each.time_slice_ms for each in grants)) > quantum_ms(pool):
            yield f"takes the time of {device.uuid} to {time} of {quantum_ms(pool)} ms"
    elif (compute := sum(each.compute_milli for each in grants)) > 1000:
        yield f"takes the compute of {device.uuid} to {compute} of 1000"
    # Those that take turns are swapped out, so each only has to fit alone.
    memory = grant.memory_mib if takes_turns(grant) else sum(each.memory_mib for each in grants)
    if device.HasField("grantable_memory_mib") and memory > device.grantable_memory_mib:
        yield f"takes the memory of {device.uuid} to {memory} of {device.grantable_memory_mib} MiB"


def _wrong_clients(device, jobs, pool):
    if len(jobs) > (limit := device.mps_client_limit or 48):
        yield f"takes the MPS clients of {device.uuid} to {len(jobs)} of {limit}"
    if len({job.tenant for job in jobs}) > 1 and not pool.tenants_share_mps:
        yield f"shares {device.uuid} with another tenant through MPS"
