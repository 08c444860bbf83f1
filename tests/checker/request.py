"""A grant is what its job asked for."""

import re

from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS, DeviceRequest


def not_as_asked(job, shard, facts):
    node = facts.nodes[shard.node]
    if not selects(job.selector, node.labels):
        yield f"is on {node.name}, which the selector {job.selector} does not match"
    for field in ("cpu_milli", "host_memory_mib"):
        if getattr(shard, field) != getattr(job, field):
            yield f"books {getattr(shard, field)} {field}, but asked for {getattr(job, field)}"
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
            yield from _wrong_share(request.sharing, grant, device)


def _requests_of(job):
    if job.requests or not (job.gpus or job.uuids):
        return job.requests
    shorthand = {"models": job.models, "min_memory_mib": job.min_memory_mib, "sharing": job.sharing, "uuids": job.uuids}
    return [DeviceRequest(name="gpu", count=job.gpus, **shorthand)]


def _words(model):
    return set(re.findall(r"[^\W_]+", model.casefold()))


def _wrong_device(request, device):
    if request.models and not any(_words(model) <= _words(device.model) for model in request.models):
        yield f"has {device.uuid} of model {device.model}, but asked for {' or '.join(request.models)}"
    if device.grantable_memory_mib < request.min_memory_mib:
        yield f"has {device.uuid}, with less than the minimum memory of {request.min_memory_mib} MiB"


def _wrong_share(sharing, grant, device):
    if grant.mode != (sharing.mode or SHARING_MODE_EXCLUSIVE):
        yield f"has {grant.uuid} in a sharing mode that it did not ask for"
        return
    memory = device.grantable_memory_mib
    if grant.mode != SHARING_MODE_MPS:
        as_asked = (grant.compute_milli, grant.memory_mib) == (1000, memory)
    elif not device.supports_mps:
        yield f"shares {grant.uuid}, which does not support MPS"
        return
    elif sharing.compute_milli and sharing.memory_mib:
        as_asked = (grant.compute_milli, grant.memory_mib) == (sharing.compute_milli, sharing.memory_mib)
    # The contract says "in proportion" and leaves the rounding open, so either neighbour will do.
    elif sharing.compute_milli:
        in_proportion = abs(grant.memory_mib * 1000 - sharing.compute_milli * memory) < 1000
        as_asked = grant.compute_milli == sharing.compute_milli and in_proportion
    else:
        in_proportion = abs(grant.compute_milli * memory - sharing.memory_mib * 1000) < memory
        as_asked = grant.memory_mib == sharing.memory_mib and in_proportion
    if not as_asked or grant.compute_milli <= 0:
        yield f"has a share of {grant.compute_milli} milli and {grant.memory_mib} MiB of {grant.uuid}, not as asked"


def selects(selector, labels):
    terms = re.findall(r"(?:[^,(]|\([^)]*\))+", selector)
    return all(_term_holds(term.strip(), labels) for term in terms if term.strip())


def _term_holds(term, labels):
    comparison = re.fullmatch(r"(\S+)\s+(in|notin)\s*\((.*)\)", term) or re.fullmatch(r"(.+?)\s*(!=|==?)(.*)", term)
    if not comparison:
        return (term.removeprefix("!").strip() in labels) != term.startswith("!")
    key, operator, wanted = comparison.groups()
    has = key in labels and any(value.strip() in labels[key].split(",") for value in wanted.split(","))
    return has != (operator in ("!=", "notin"))
