"""The operations on allocations. An allocation is named by itself or by its id, never by its job alone."""

import secrets
from collections.abc import Iterable

from rackwise._sdk.shapes import Call, Listing, Seconds, Watch, as_list, duration, whole_response
from rackwise.errors import FailedPreconditionError, RackwiseError
from rackwise.status import from_call_error
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_ACTIVE,
    ALLOCATION_STATE_EVICTING,
    ALLOCATION_STATE_PENDING,
    Allocation,
    AllocationState,
)
from rackwise.v1.job_pb2 import Job

HOLDERS_LEASE_SECONDS = 60


def _id_of(allocation: Allocation | str) -> str:
    return allocation if isinstance(allocation, str) else allocation.id


def _allocation(response: pb.AllocateResponse) -> Allocation:
    return response.allocation


def _still_held(response: pb.AllocateResponse) -> Allocation:
    """A repeated request gets its first allocation back even if that has ended, and its GPUs may be another job's."""
    allocation = response.allocation
    if allocation.state == ALLOCATION_STATE_PENDING:
        raise FailedPreconditionError(f"this job already waits in the queue, as {allocation.id}", reason="PENDING")
    if allocation.state not in (ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING):
        raise FailedPreconditionError(
            f"this request was granted as {allocation.id}, which has since ended", reason="ALLOCATION_ENDED"
        )
    return allocation


def _new_request_id() -> str:
    return secrets.token_hex(12)


def allocate(job: Job, *, allowed_nodes: Iterable[str] = (), request_id: str = "") -> Call[Allocation]:
    request_id = request_id or _new_request_id()
    return Call(pb.AllocateRequest(job=job, allowed_nodes=as_list(allowed_nodes), request_id=request_id), _still_held)


def enqueue(
    job: Job, *, allowed_nodes: Iterable[str] = (), request_id: str = "", timeout: Seconds | None = None
) -> Call[Allocation]:
    """Gives an active allocation if the job may start now, and otherwise a pending one, which ends at `timeout`."""
    request = pb.AllocateRequest(
        job=job,
        allowed_nodes=as_list(allowed_nodes),
        request_id=request_id or _new_request_id(),
        queue=True,
        queue_timeout=duration(timeout),
    )
    return Call(request, _allocation)


def validate(job: Job, *, allowed_nodes: Iterable[str] = (), queue: bool = False) -> Call[Allocation]:
    """Says where the job would go, or with `queue` that it would be pending, or raises its refusal. Books nothing."""
    request = pb.AllocateRequest(job=job, allowed_nodes=as_list(allowed_nodes), validate_only=True, queue=queue)
    return Call(request, _allocation)


def explain(subject: Job | Allocation | str, *, allowed_nodes: Iterable[str] = ()) -> Call[pb.ExplainResponse]:
    """For a job: where it would go, or why it fits nowhere. For an allocation or its id: why it went where it did."""
    if isinstance(subject, Job):
        return Call(pb.ExplainRequest(job=subject, allowed_nodes=as_list(allowed_nodes)), whole_response)
    return Call(pb.ExplainRequest(allocation_id=_id_of(subject)), whole_response)


def batch_allocate(jobs: Iterable[Job]) -> Call[list[Allocation | RackwiseError]]:
    """Allocates for up to 1000 jobs. Gives each one's allocation or error, in order."""

    def outcomes(response: pb.BatchAllocateResponse) -> list[Allocation | RackwiseError]:
        return [from_call_error(each.error) if each.HasField("error") else each.allocation for each in response.results]

    requests = [pb.AllocateRequest(job=job, request_id=_new_request_id()) for job in jobs]
    return Call(pb.BatchAllocateRequest(requests=requests), outcomes)


def adopt(job: Job) -> Call[Allocation]:
    """Books the GPUs that `job.uuids` names to a workload that already runs on them."""
    return Call(pb.AdoptRequest(job=job, request_id=_new_request_id()), _allocation)


def release(allocation: Allocation | str, *, final: bool = False) -> Call[Allocation | None]:
    """Ends an allocation, or cancels a pending one. Releasing twice is fine. Gives None if there never was one.

    `final` keeps an evicted job that asked for `requeue` from being queued again.
    """
    request = pb.ReleaseRequest(allocation_id=_id_of(allocation), final=final)
    return Call(request, lambda response: response.allocation if response.HasField("allocation") else None)


def lacks_lease(allocation: Allocation) -> bool:
    """Whether its job said nothing of a lease, so that a killed holder would leave it booked."""
    return not (allocation.job.HasField("lease") or allocation.lease_declined)


def renew(allocation: Allocation | str, *, lease: Seconds | None = None) -> Call[Allocation]:
    """Starts its lease afresh. `lease` gives one to a job that said nothing of one, and 0 takes that away again."""
    return Call(pb.RenewRequest(allocation_id=_id_of(allocation), lease=duration(lease)), _allocation)


def evict(allocation: Allocation | str, *, reason: str = "", grace: Seconds | None = None) -> Call[Allocation]:
    """Tells the job to stop, and ends it when the grace has passed."""
    return Call(pb.EvictRequest(allocation_id=_id_of(allocation), reason=reason, grace=duration(grace)), _allocation)


def force_release(allocation: Allocation | str, *, reason: str = "") -> Call[Allocation]:
    """Frees it at once, without waiting for its node to reset the devices."""
    return Call(pb.ForceReleaseRequest(allocation_id=_id_of(allocation), reason=reason), _allocation)


def get_allocation(allocation: Allocation | str) -> Call[Allocation]:
    """The allocation as it is now, live or released."""
    return Call(pb.GetAllocationRequest(allocation_id=_id_of(allocation)), _allocation)


def find_allocation(job_id: str, *, tenant: str = "", prefer_own: bool = False) -> Call[Allocation]:
    """The newest allocation of a job. With `prefer_own`, the caller's own, though another user took the id since."""
    return Call(pb.GetAllocationRequest(tenant=tenant, job_id=job_id, prefer_own=prefer_own), _allocation)


def list_allocations(
    *, tenant: str = "", user: str = "", node: str = "", states: Iterable["AllocationState.ValueType"] = ()
) -> Listing[Allocation]:
    """Oldest first. Without `states`, all that are not released."""
    request = pb.ListAllocationsRequest(tenant=tenant, user=user, node=node, states=states)
    return Listing(request, lambda response: response.allocations)


def watch_allocations(
    *, tenant: str = "", job_id: str = "", allocation_id: str = "", after_revision: int | None = None
) -> Watch[pb.WatchAllocationsResponse]:
    """A snapshot, unless `after_revision` is given, and then each change."""
    return Watch(pb.WatchAllocationsRequest(tenant=tenant, job_id=job_id, allocation_id=allocation_id), after_revision)


def get_stats(*, selector: str = "") -> Call[pb.GetStatsResponse]:
    """Counts of devices and memory."""
    return Call(pb.GetStatsRequest(selector=selector), whole_response)
