"""A grant books its cards' watts, its job's declared figure, a cap that it accepts, or its floor."""

from rackwise.v1.allocation_pb2 import POWER_BASIS_CAPPED, POWER_BASIS_DECLARED, POWER_BASIS_SHARED
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from tests.checker.power import floor_watts


def wrongly_booked(allocation, facts):
    job = allocation.job
    grants = [(shard.node, grant) for shard in allocation.shards for grant in shard.devices]
    for node, grant in grants:
        device = facts.device(node, grant.uuid)
        if floor := floor_watts(facts, facts.nodes[node], device):
            yield from _wrong_floor(job, grant, device, floor)
        else:
            yield from _wrong_card(job, grant, device)
    booked = sum(shard.power_watts for shard in allocation.shards)
    if any(grant.power_basis == POWER_BASIS_DECLARED for _, grant in grants) and booked < job.power_watts:
        yield f"books {booked} W, but declared {job.power_watts} W"
    for shard in allocation.shards:
        if shard.power_watts != (parts := shard.host_watts + sum(grant.power_watts for grant in shard.devices)):
            yield f"books {shard.power_watts} W on {shard.node}, but its parts come to {parts} W"


def _wrong_floor(job, grant, device, floor):
    own = device.power_limit_watts if job.full_power else job.min_gpu_watts
    if own and grant.mode == SHARING_MODE_EXCLUSIVE:
        floor = min(max(own, device.min_power_limit_watts), device.power_limit_watts)
    if (grant.power_basis, grant.power_watts, grant.most_power_watts) != (
        POWER_BASIS_SHARED,
        floor,
        device.power_limit_watts,
    ):
        yield f"books {grant.power_watts} W for {grant.uuid}, which shares power from a floor of {floor} W"


def _wrong_card(job, grant, device):
    if grant.power_basis not in (POWER_BASIS_DECLARED, POWER_BASIS_CAPPED):
        if grant.power_watts < device.power_limit_watts:
            yield f"books {grant.power_watts} W for {grant.uuid}, whose limit is {device.power_limit_watts} W"
    elif grant.mode != SHARING_MODE_EXCLUSIVE:
        yield f"declares or caps the draw of {grant.uuid}, which it shares"
    elif grant.power_basis == POWER_BASIS_DECLARED:
        if not job.power_watts:
            yield f"books a declared figure for {grant.uuid}, but declared none"
    elif not (job.min_gpu_watts or job.power_watts):
        yield f"is capped on {grant.uuid}, but accepts only full power"
    elif not grant.HasField("power_cap_watts") or grant.power_cap_watts > grant.power_watts:
        yield f"books {grant.power_watts} W for {grant.uuid}, without a cap that holds it to that"
    yield from _wrong_cap(job, grant, device)


def _wrong_cap(job, grant, device):
    if not grant.HasField("power_cap_watts"):
        return
    if not device.power_cappable:
        yield f"is capped on {grant.uuid}, which does not allow it"
    if grant.power_cap_watts < (least := max(job.min_gpu_watts, device.min_power_limit_watts)):
        yield f"is capped at {grant.power_cap_watts} W on {grant.uuid}, below the least of {least} W"
