"""Requests by runtime, from `--accel` flags and from an image's `runtime` label."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy

from rackwise import InvalidArgumentError, Job
from rackwise.facts.names import check_name, quoted
from rackwise.facts.runtimes import Runtime, parse_runtime
from rackwise.limits import MAX_DEVICE_REQUESTS
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.job_pb2 import DeviceRequest

LABEL = "runtime"

_GPU_RUNTIMES = ("cuda", "opencl", "rocm", "level-zero")


def from_flags(flags: Sequence[str] | None) -> dict[str, Runtime]:
    return _parse("--accel", flags or (), "accel")


def from_label(label: str, flags: Mapping[str, Runtime]) -> dict[str, Runtime]:
    """Without the entries that a flag of the same name overrides."""
    entries = _parse(f"the image's {LABEL} label", filter(str.strip, label.split(";")), "label")
    return {name: runtime for name, runtime in entries.items() if name not in flags}


def with_accelerators(job: Job, accelerators: Mapping[str, Runtime], *, keeps_gpus: bool) -> Job:
    """`keeps_gpus` leaves the job's own GPUs beside them. Otherwise its models and sharing describe them."""
    if not accelerators:
        return job
    described = DeviceRequest(
        models=job.models, min_memory_mib=job.min_memory_mib, sharing=job.sharing if job.HasField("sharing") else None
    )
    requests = []
    if keeps_gpus and job.gpus:
        requests.append(DeviceRequest(name="gpu", count=job.gpus, uuids=job.uuids))
        requests[0].MergeFrom(described)
    gpus = [name for name, runtime in accelerators.items() if runtime.name in _GPU_RUNTIMES]
    for name, runtime in accelerators.items():
        requests.append(DeviceRequest(name=name, count=1, runtime=str(runtime)))
        if not keeps_gpus and name in (gpus or accelerators):
            requests[-1].MergeFrom(described)
    if len(requests) > MAX_DEVICE_REQUESTS:
        raise InvalidArgumentError(f"{len(requests)} accelerators are asked for; the limit is {MAX_DEVICE_REQUESTS}")
    expanded = deepcopy(job)
    for shorthand in ("gpus", "models", "min_memory_mib", "sharing", "uuids"):
        expanded.ClearField(shorthand)
    expanded.requests.extend(requests)
    return expanded


def divided(job: Job, labelled: Collection[str], planned: Shard) -> tuple[Job | None, Job | None]:
    """Its persistent part, pinned to the planned devices, and the part that an image's label asks for."""
    if not labelled:
        return job, None
    persistent, running = deepcopy(job), deepcopy(job)
    del persistent.requests[:], running.requests[:]
    for request in job.requests:
        (running if request.name in labelled else persistent).requests.append(request)
    for request in persistent.requests:
        request.uuids[:] = [grant.uuid for grant in planned.devices if grant.request == request.name]
    persistent.cpu_milli = persistent.host_memory_mib = 0  # A stopped container uses neither.
    return persistent if persistent.requests else None, running


def _parse(source: str, entries: Iterable[str], stem: str) -> dict[str, Runtime]:
    found: dict[str, Runtime] = {}
    for index, entry in enumerate(entries):
        name, equals, runtime = map(str.strip, entry.rpartition("="))
        name = name if equals else f"{stem}{index}"
        check_name(f"a name in {source}", name)
        if name in found:
            raise InvalidArgumentError(f"{source} gives {quoted(name)} twice")
        found[name] = parse_runtime(source, runtime)
    return found
