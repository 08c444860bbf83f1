"""Checks a job, fills in its defaults, and expands its shorthand into the planner's demand."""

import re
from functools import lru_cache

from rackwise import limits
from rackwise.errors import invalid_field
from rackwise.facts.annotations import NVLINK_DOMAIN
from rackwise.facts.gpu_models import model_words
from rackwise.facts.names import LABEL_KEY_PATTERN, check_count, check_id, check_name, check_range, check_text, quoted
from rackwise.facts.runtimes import parse_runtime
from rackwise.facts.selector import parse_selector
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1 import job_pb2 as pb
from rackwise.v1.trust_pb2 import TrustTier
from rackwise_scheduler.planner import DEFAULT_POOL, DeviceDemand, JobDemand, PowerTerms, ShardDemand
from rackwise_scheduler.spec.job_terms import group_of, own_floor_watts
from rackwise_scheduler.spec.lifetimes import fill_lifetime
from rackwise_scheduler.spec.shares import with_sharing

DEFAULT_TENANT = "default"
_SHORTHAND_NAME = "gpu"
_MAX_REMEMBERED_BYTES = 1024
_TIERS = frozenset(TrustTier.values())


def read_job(given: pb.Job, caller: str, *, trusted_to_declare: bool) -> tuple[pb.Job, JobDemand]:
    """Two jobs that mean the same are equal afterwards."""
    check_id("job.id", given.id)
    shape = copy_of(given)
    shape.ClearField("id")
    body = shape.SerializeToString()
    read = _read_recent_shape if len(body) <= _MAX_REMEMBERED_BYTES else _read_shape
    body, demand = read(body, caller, trusted_to_declare)
    job = pb.Job.FromString(body)
    job.id = given.id
    return job, demand


def _read_shape(body: bytes, caller: str, trusted_to_declare: bool) -> tuple[bytes, JobDemand]:
    job = pb.Job.FromString(body)
    job.DiscardUnknownFields()
    _fill_identity(job, caller)
    _check_layout(job)
    _check_durations(job)
    check_range("job.cpu_milli", job.cpu_milli, limits.MAX_AMOUNT_ASKED)
    check_range("job.host_memory_mib", job.host_memory_mib, limits.MAX_AMOUNT_ASKED)
    requests = _requests(job)
    if not (requests or job.cpu_milli or job.host_memory_mib):
        raise invalid_field("job.gpus", "is 0, and so are cpu_milli and host_memory_mib: the job asks for nothing")
    if not requests and (job.external or job.min_trust_tier or job.HasField("max_verdict_age")):
        field = "external" if job.external else "min_trust_tier" if job.min_trust_tier else "max_verdict_age"
        raise invalid_field(f"job.{field}", "needs a GPU, since only GPUs are attested")
    if job.no_shim and any(request.asked_spill_mib for request in requests):
        raise invalid_field("job.no_shim", "cannot go with spill_mib, since it is the shim that spills")
    if job.min_trust_tier not in _TIERS:
        raise invalid_field("job.min_trust_tier", f"is {job.min_trust_tier}, which is no tier")
    _check_annotations(job)
    if job.lifetime not in pb.Lifetime.values():
        raise invalid_field("job.lifetime", f"is {job.lifetime}, which is no lifetime")
    fill_lifetime(job)
    selector = parse_selector("job.selector", job.selector)
    shard = ShardDemand(
        requests,
        job.cpu_milli,
        job.host_memory_mib,
        selector,
        keep_within=job.keep_within,
        segment_within=job.segment_within,
        spans_nodes=job.nodes > 1,
    )
    power = PowerTerms(_declared_shard_watts(job), trusted_to_declare, own_floor_watts=own_floor_watts(job))
    if job.full_power and job.min_gpu_watts:
        raise invalid_field("job.full_power", "cannot go with min_gpu_watts, which accepts less")
    if power.own_floor_watts and all(request.shared or request.virtual for request in requests):
        field = "job.full_power" if job.full_power else "job.min_gpu_watts"
        raise invalid_field(field, "needs a whole GPU, since the jobs on a shared one have one power limit")
    if job.nodes > 1 and any(request.uuids for request in requests):
        raise invalid_field("job.uuids", "names the GPUs of one node, so nodes must be 1")
    demand = JobDemand(
        shard,
        job.nodes,
        power,
        job.min_gpu_watts,
        group_of(job),
        prefer_within=tuple(job.prefer_within),
        segment_nodes=job.segment_nodes,
    )
    return job.SerializeToString(), demand


# Most jobs differ from a recent one only in their id.
_read_recent_shape = lru_cache(maxsize=1024)(_read_shape)


def _fill_identity(job: pb.Job, caller: str) -> None:
    job.tenant, job.pool, job.user = (job.tenant or DEFAULT_TENANT, job.pool or DEFAULT_POOL, job.user or caller)
    check_name("job.tenant", job.tenant)
    check_id("job.user", job.user)
    check_name("job.pool", job.pool)
    if job.workload_class not in (pb.WORKLOAD_CLASS_INTERACTIVE, pb.WORKLOAD_CLASS_BATCH):
        if job.workload_class:
            raise invalid_field("job.workload_class", f"is {job.workload_class}, which is no class")
        job.workload_class = pb.WORKLOAD_CLASS_INTERACTIVE


def _check_layout(job: pb.Job) -> None:
    check_range("job.nodes", job.nodes, limits.MAX_NODES_PER_JOB)
    job.nodes = job.nodes or 1
    if job.keep_within:
        _check_key("job.keep_within", job.keep_within)
    check_count("job.prefer_within", job.prefer_within, limits.MAX_PREFERRED_LEVELS)
    for index, key in enumerate(job.prefer_within):
        _check_key(f"job.prefer_within[{index}]", key)
        if key in job.prefer_within[:index]:
            raise invalid_field("job.prefer_within", f"repeats {key}")
    _fill_segments(job)
    if job.spread_group:
        check_id("job.spread_group", job.spread_group)
    check_range("job.min_available", job.min_available, limits.MAX_NODES)
    if job.min_available and not job.spread_group:
        raise invalid_field("job.min_available", "needs a spread_group")


def _check_key(field: str, key: str) -> None:
    if len(key) > limits.MAX_NAME_CHARS or not re.fullmatch(LABEL_KEY_PATTERN, key):
        raise invalid_field(field, f"is {quoted(key)}, but must be a label's key, such as rack")


def _fill_segments(job: pb.Job) -> None:
    check_range("job.segment_nodes", job.segment_nodes, limits.MAX_NODES_PER_JOB)
    if not job.segment_nodes:
        if job.segment_within:
            raise invalid_field("job.segment_within", "needs segment_nodes")
        return
    if job.nodes % job.segment_nodes:
        raise invalid_field("job.segment_nodes", f"is {job.segment_nodes}, but must divide nodes, which is {job.nodes}")
    job.segment_within = job.segment_within or NVLINK_DOMAIN
    _check_key("job.segment_within", job.segment_within)


def _check_annotations(job: pb.Job) -> None:
    check_count("job.annotations", job.annotations, limits.MAX_ANNOTATIONS)
    for key in job.annotations:
        if len(key) > limits.MAX_NAME_CHARS or not re.fullmatch(LABEL_KEY_PATTERN, key):
            raise invalid_field("job.annotations", f"has the key {quoted(key)}, but a key is written like a label's")
    size = sum(len(key) + len(value.encode()) for key, value in job.annotations.items())
    if size > limits.MAX_ANNOTATION_BYTES:
        raise invalid_field("job.annotations", f"has {size} bytes; the limit is {limits.MAX_ANNOTATION_BYTES}")


def _declared_shard_watts(job: pb.Job) -> int | None:
    check_range("job.min_gpu_watts", job.min_gpu_watts, limits.MAX_NODE_WATTS)
    if not job.power_watts:
        job.ClearField("power_watts")  # No job draws nothing, and some clients cannot leave a number out.
        return None
    check_range("job.power_watts", job.power_watts, limits.MAX_NODE_WATTS * job.nodes)
    return -(-job.power_watts // job.nodes)


def _check_durations(job: pb.Job) -> None:
    duration_ns("job.grace", job.grace)
    if not duration_ns("job.max_duration", job.max_duration):
        job.ClearField("max_duration")
    if not duration_ns("job.max_verdict_age", job.max_verdict_age):
        job.ClearField("max_verdict_age")
    lease_ns = duration_ns("job.lease", job.lease)
    if not lease_ns:
        job.ClearField("lease")
    elif lease_ns < limits.MIN_LEASE_SECONDS * NS_PER_SECOND:
        raise invalid_field("job.lease", f"must be 0, for no lease, or at least {limits.MIN_LEASE_SECONDS} second")


def _requests(job: pb.Job) -> tuple[DeviceDemand, ...]:
    check_range("job.gpus", job.gpus, limits.MAX_GPUS_ASKED)
    job.gpus = job.gpus or len(job.uuids)
    if not job.gpus:
        with_sharing("job.sharing", job, DeviceDemand(_SHORTHAND_NAME, 0))
        if job.HasField("sharing") or job.models or job.min_memory_mib:
            problem = "and requests is set" if job.requests else "so set it to 1 or more"
            raise invalid_field("job.gpus", f"is 0, but models, min_memory_mib or sharing describes a GPU, {problem}")
        return _named_requests(job)
    if job.requests:
        raise invalid_field("job.requests", "cannot be combined with gpus or uuids, which are shorthand for it")
    return (_request("job", job, _SHORTHAND_NAME, job.gpus),)


def _named_requests(job: pb.Job) -> tuple[DeviceDemand, ...]:
    check_count("job.requests", job.requests, limits.MAX_DEVICE_REQUESTS)
    requests: dict[str, DeviceDemand] = {}
    for index, request in enumerate(job.requests):
        field = f"job.requests[{index}]"
        check_name(f"{field}.name", request.name)
        if request.name in requests:
            raise invalid_field(f"{field}.name", f"repeats {request.name}")
        request.count = request.count or len(request.uuids)
        check_range(f"{field}.count", request.count, limits.MAX_GPUS_ASKED, least=1)
        requests[request.name] = _request(field, request, request.name, request.count)
    return tuple(requests.values())


def _request(field: str, source: pb.Job | pb.DeviceRequest, name: str, count: int) -> DeviceDemand:
    models, uuids = tuple(source.models), tuple(source.uuids)
    check_count(f"{field}.models", models, limits.MAX_MODELS)
    for model in models:
        check_text(f"{field}.models", model, limits.MAX_NAME_CHARS)
        if not model_words(model):
            raise invalid_field(f"{field}.models", f"holds {quoted(model)}, which names no model")
    check_range(f"{field}.min_memory_mib", source.min_memory_mib, limits.MAX_AMOUNT_ASKED)
    check_count(f"{field}.uuids", uuids, limits.MAX_DEVICES_PER_NODE)
    for uuid in uuids:
        check_name(f"{field}.uuids", uuid)
    if uuids and not len(set(uuids)) == len(uuids) == count:
        raise invalid_field(f"{field}.uuids", f"must name each of the {count} GPUs once")
    runtime = ""
    if isinstance(source, pb.DeviceRequest) and source.runtime:
        runtime = source.runtime = str(parse_runtime(f"{field}.runtime", source.runtime))
    demand = DeviceDemand(name, count, models, source.min_memory_mib, uuids, runtime=runtime)
    return with_sharing(f"{field}.sharing", source, demand)
