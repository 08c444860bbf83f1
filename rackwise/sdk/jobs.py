"""Builds a job from plain Python values."""

from collections.abc import Iterable

from rackwise.errors import InvalidArgumentError
from rackwise.sdk.shapes import Seconds, as_list, duration
from rackwise.v1 import job_pb2 as pb


def job(
    id: str,
    *,
    gpus: int | None = None,
    models: str | Iterable[str] = (),
    min_memory_mib: int = 0,
    memory_mib: int | None = None,
    compute_milli: int | None = None,
    uuids: str | Iterable[str] = (),
    cpu_milli: int = 0,
    host_memory_mib: int = 0,
    selector: str = "",
    tenant: str = "",
    user: str = "",
    external: bool = False,
    lease: Seconds | None = None,
    grace: Seconds | None = None,
    max_duration: Seconds | None = None,
) -> pb.Job:
    """`gpus` is 1 unless `uuids` names them; 0 makes a CPU-only job.

    `memory_mib` or `compute_milli` asks for that share of each card, through MPS, instead of all of it.
    """
    uuids = as_list(uuids)
    try:
        sharing = pb.Sharing(mode=pb.SHARING_MODE_MPS, memory_mib=memory_mib or 0, compute_milli=compute_milli or 0)
        return pb.Job(
            id=id,
            gpus=len(uuids) or 1 if gpus is None else gpus,
            models=as_list(models),
            min_memory_mib=min_memory_mib,
            sharing=None if memory_mib is None and compute_milli is None else sharing,
            uuids=uuids,
            cpu_milli=cpu_milli,
            host_memory_mib=host_memory_mib,
            selector=selector,
            tenant=tenant,
            user=user,
            external=external,
            lease=duration(lease),
            grace=duration(grace),
            max_duration=duration(max_duration),
        )
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"job {id!r} has a value that does not fit its field: {error}") from None
