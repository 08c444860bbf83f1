"""Builds a job from plain Python values."""

from collections.abc import Iterable, Mapping

from rackwise._sdk.shapes import Seconds, as_list, duration
from rackwise.errors import InvalidArgumentError, invalid_field
from rackwise.v1 import job_pb2 as pb
from rackwise.v1.trust_pb2 import TrustTier


def job(
    id: str,
    *,
    gpus: int | None = None,
    nodes: int = 1,
    models: str | Iterable[str] = (),
    min_memory_mib: int = 0,
    memory_mib: int | None = None,
    compute_milli: int | None = None,
    time_slice_ms: int | None = None,
    mig: str | None = None,
    mig_memory_mib: int | None = None,
    virtual: bool = False,
    uuids: str | Iterable[str] = (),
    cpu_milli: int = 0,
    host_memory_mib: int = 0,
    selector: str = "",
    keep_within: str = "",
    spread_group: str = "",
    min_available: int = 0,
    power_watts: int | None = None,
    min_gpu_watts: int = 0,
    priority: int = 0,
    preemptible: bool = False,
    pool: str = "",
    tenant: str = "",
    user: str = "",
    external: bool = False,
    lease: Seconds | None = None,
    grace: Seconds | None = None,
    max_duration: Seconds | None = None,
    batch: bool = False,
    requeue: bool = False,
    trust: str = "",
    max_verdict_age: Seconds | None = None,
    annotations: Mapping[str, str] | None = None,
    spill_mib: int | None = None,
    no_shim: bool = False,
    full_power: bool = False,
    prefer_within: str | Iterable[str] = (),
    segment_nodes: int = 0,
    segment_within: str = "",
) -> pb.Job:
    """`gpus`, on each node, is 1 unless `uuids` names them; 0 makes a CPU-only job.

    `memory_mib` or `compute_milli` asks for that share of each card, through MPS, instead of all of it.
    `time_slice_ms` asks for a time slice, `mig` (a profile or a tier) or `mig_memory_mib` for a MIG instance, and
    `virtual` for the pool's virtual GPUs. `spill_mib` books less host memory than the pool would for what does not
    fit in a share, and `no_shim` leaves the shim out. `trust` is the lowest tier: shared-key, proof-of-gpu or hardware.
    Where a budget shares power, `min_gpu_watts` is the job's floor, and `full_power` insists on the cards' own limits.
    `prefer_within` has labels' keys, the tightest first, in whose fewest domains the job should lie. Each run of
    `segment_nodes` shards must lie in one domain of `segment_within`, which is nvlink-domain unless it is given.
    """
    uuids = as_list(uuids)
    small = {
        "gpus": gpus,
        "nodes": nodes,
        "segment_nodes": segment_nodes,
        "compute_milli": compute_milli,
        "time_slice_ms": time_slice_ms,
        "min_available": min_available,
        "power_watts": power_watts,
        "min_gpu_watts": min_gpu_watts,
        "priority": priority,
    }
    for field, number in small.items():
        if number and not -(2**31) <= number < 2**31:
            raise invalid_field(f"job.{field}", f"is {number}, which does not fit in 32 bits")
    try:
        return pb.Job(
            id=id,
            gpus=len(uuids) or 1 if gpus is None else gpus,
            nodes=nodes,
            models=as_list(models),
            min_memory_mib=min_memory_mib,
            sharing=_sharing(memory_mib, compute_milli, time_slice_ms, mig, mig_memory_mib, spill_mib, virtual=virtual),
            uuids=uuids,
            cpu_milli=cpu_milli,
            host_memory_mib=host_memory_mib,
            selector=selector,
            keep_within=keep_within,
            prefer_within=as_list(prefer_within),
            segment_nodes=segment_nodes,
            segment_within=segment_within,
            spread_group=spread_group,
            min_available=min_available,
            power_watts=power_watts,
            min_gpu_watts=min_gpu_watts,
            priority=priority,
            preemptible=preemptible,
            pool=pool,
            tenant=tenant,
            user=user,
            external=external,
            lease=duration(lease),
            grace=duration(grace),
            max_duration=duration(max_duration),
            workload_class=pb.WORKLOAD_CLASS_BATCH if batch else pb.WORKLOAD_CLASS_UNSPECIFIED,
            requeue=requeue,
            min_trust_tier=_tier(trust),
            max_verdict_age=duration(max_verdict_age),
            annotations=annotations,
            no_shim=no_shim,
            full_power=full_power,
        )
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"job {id!r} has a value that does not fit its field: {error}") from None


def _tier(trust: str) -> "TrustTier.ValueType":
    name = f"TRUST_TIER_{trust.upper().replace('-', '_') or 'UNSPECIFIED'}"
    if name not in TrustTier.DESCRIPTOR.values_by_name:
        raise invalid_field("job.min_trust_tier", f"is {trust!r}, but must be shared-key, proof-of-gpu or hardware")
    return TrustTier.Value(name)


def _sharing(
    memory_mib: int | None,
    compute_milli: int | None,
    time_slice_ms: int | None,
    mig: str | None,
    mig_memory_mib: int | None,
    spill_mib: int | None,
    *,
    virtual: bool,
) -> pb.Sharing | None:
    """Amounts that do not go together are all sent, so that the scheduler can say which."""
    if memory_mib is not None and mig_memory_mib is not None:
        raise invalid_field("job.sharing.memory_mib", "is given twice: as a MIG instance's memory, and as a share's")
    if mig is not None or mig_memory_mib is not None:
        mode = pb.SHARING_MODE_MIG
    elif time_slice_ms is not None:
        mode = pb.SHARING_MODE_TIME_SLICE
    elif virtual:
        mode = pb.SHARING_MODE_UNSPECIFIED
    elif memory_mib is not None or compute_milli is not None:
        mode = pb.SHARING_MODE_MPS
    elif spill_mib:
        mode = pb.SHARING_MODE_EXCLUSIVE
    else:
        return None
    return pb.Sharing(
        mode=mode,
        memory_mib=mig_memory_mib or memory_mib or 0,
        compute_milli=compute_milli or 0,
        time_slice_ms=time_slice_ms or 0,
        mig_profile=mig or "",
        virtual_gpu=virtual,
        spill_mib=spill_mib,
    )
