"""A grant is what its job asked for."""

import re

from rackwise.v1.job_pb2 import DeviceRequest
from tests.checker.labels import selects
from tests.checker.pools import pool_of
from tests.checker.shares import takes_turns, wrong_share


def not_as_asked(job, shard, facts):
    node = facts.nodes[shard.node]
    if not selects(job.selector, node.labels):
        yield f"is on {node.name}, which the selector {job.selector} does not match"
    swapped_mib = sum(grant.memory_mib for grant in shard.devices if takes_turns(grant))
    for field, due in (("cpu_milli", job.cpu_milli), ("host_memory_mib", job.host_memory_mib + swapped_mib)):
        if getattr(shard, field) != due:
            yield f"books {getattr(shard, field)} {field}, but needs {due}"
    if len({grant.uuid for grant in shard.devices}) != len(shard.devices):
        yield "has one device twice"
    requests = _requests_of(job)
    for name in {grant.request for grant in shard.devices} - {request.name for request in requests}:
        yield f"has a device for the request {name!r}, which it did not make"
    for request in requests:
        grants = [grant for grant in shard.devices if grant.request == request.name]
        if len(grants) != (count := request.count or len(request.uuids)):
            yield f"has {len(grants)} devices for {request.name}, but asked for {count}"
        if request.uuids and set(request.uuids) != {grant.uuid for grant in grants}:
            yield f"does not have the pinned devices {', '.join(request.uuids)}"
        for grant in grants:
            device = facts.device(node.name, grant.uuid)
            yield from _wrong_device(request, device)
            yield from wrong_share(request.sharing, grant, device, pool_of(node, grant.uuid, facts))


def _requests_of(job):
    if job.requests or not (job.gpus or job.uuids):
        return job.requests
    shorthand = {"models": job.models, "min_memory_mib": job.min_memory_mib, "sharing": job.sharing, "uuids": job.uuids}
    return [DeviceRequest(name="gpu", count=job.gpus, **shorthand)]


def _words(model):
    return set(re.findall(r"[^\W_]+", model.casefold()))


def _is_named(name, model):
    """Leniently, since a name may run words together, and add a size or a socket that the driver leaves out."""
    said = {word for word in _words(name) if not re.fullmatch(r"sxm\d?|nvidia|amd", word)}
    if not any(word.endswith("gb") for word in _words(model)):
        said = {word for word in said if not word.endswith("gb")}
    return said <= _words(model) | _words(re.sub(r"(?i)\b(rtx|gtx|rx) ", r"\1", model))


def _wrong_device(request, device):
    if request.models and not any(_is_named(name, device.model) for name in request.models):
        yield f"has {device.uuid} of model {device.model}, but asked for {' or '.join(request.models)}"
    if device.grantable_memory_mib < request.min_memory_mib:
        yield f"has {device.uuid}, with less than the minimum memory of {request.min_memory_mib} MiB"
