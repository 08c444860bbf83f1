"""Nothing is granted beyond its capacity. The holdings already include the shard that is judged."""

from rackwise.v1.job_pb2 import SHARING_MODE_MPS


def over_capacity(shard, facts, holdings):
    node = facts.nodes[shard.node]
    for field in ("cpu_milli", "host_memory_mib"):
        booked = sum(getattr(each, field) for each in holdings.on_node[node.name].values())
        # A host that has shrunk under its jobs may still take one that asks for none.
        if getattr(shard, field) and booked > getattr(node, field):
            yield f"takes {field} on {node.name} to {booked} of {getattr(node, field)}"
    for grant in shard.devices:
        device, holders = facts.device(node.name, grant.uuid), holdings.on_device[grant.uuid]
        if len(holders) > 1 and any(each.mode != SHARING_MODE_MPS for each in holders.values()):
            yield f"leaves {grant.uuid} with the owners {', '.join(holders)}, though one has it exclusively"
            continue
        if (compute := sum(each.compute_milli for each in holders.values())) > 1000:
            yield f"takes the compute of {grant.uuid} to {compute} of 1000"
        memory = sum(each.memory_mib for each in holders.values())
        if device.HasField("grantable_memory_mib") and memory > device.grantable_memory_mib:
            yield f"takes the memory of {grant.uuid} to {memory} of {device.grantable_memory_mib} MiB"
