"""The operations on tenants, the queue, capacity, reservations and metered use."""

from collections.abc import Iterable
from datetime import datetime

from rackwise._sdk.shapes import Call, Listing, as_list, duration, timestamp, whole_response
from rackwise.errors import invalid_field
from rackwise.v1 import capacity_pb2, idle_pb2, queue_pb2, reservation_pb2, tenant_pb2, usage_pb2
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_BATCH, WORKLOAD_CLASS_INTERACTIVE
from rackwise.v1.patch_pb2 import FieldReset


def apply_tenants(
    tenants: Iterable[tenant_pb2.Tenant],
    *,
    remove: str | Iterable[str] = (),
    prune: bool = False,
    validate_only: bool = False,
    resets: Iterable[FieldReset] = (),
    force: bool = False,
) -> Call[tenant_pb2.ApplyTenantsResponse]:
    """Sets the fields that the tenants give, all or nothing. `resets` puts others back to their defaults.

    `remove` names tenants to remove. `prune` removes all the others, and resets every field that is not given and is
    no restriction. A tenant that has tokens, jobs or reservations is removed only with `force`, which ends them.
    """
    request = tenant_pb2.ApplyTenantsRequest(
        tenants=tenants,
        removed_names=as_list(remove),
        prune=prune,
        validate_only=validate_only,
        resets=resets,
        force=force,
    )
    return Call(request, whole_response)


def set_tenant_user(
    user: tenant_pb2.TenantUser,
    *,
    tenant: str = "",
    remove: bool = False,
    resets: Iterable[FieldReset] = (),
    validate_only: bool = False,
) -> Call[tenant_pb2.Tenant]:
    """Sets the fields that the user gives, or removes the user's own terms."""
    request = tenant_pb2.SetTenantUserRequest(
        tenant=tenant, user=user, remove=remove, resets=resets, validate_only=validate_only
    )
    return Call(request, lambda response: response.tenant)


def suspend_tenant(name: str, *, reason: str = "") -> Call[tenant_pb2.ApplyTenantsResponse]:
    """It is granted nothing new until it is resumed. Its running jobs go on, and its queued ones wait."""
    tenant = tenant_pb2.Tenant(name=name, suspended=True, suspension_reason=reason)
    return Call(tenant_pb2.ApplyTenantsRequest(tenants=[tenant], known_only=True), whole_response)


def resume_tenant(name: str) -> Call[tenant_pb2.ApplyTenantsResponse]:
    """Ends its suspension."""
    request = tenant_pb2.ApplyTenantsRequest(
        tenants=[tenant_pb2.Tenant(name=name)], resets=[FieldReset(name=name, path=["suspended"])], known_only=True
    )
    return Call(request, whole_response)


def list_tenants(*, tenant: str = "") -> Listing[tenant_pb2.TenantStatus]:
    """By name, with their use."""
    request = tenant_pb2.ListTenantsRequest(tenant=tenant)
    return Listing(request, lambda response: response.tenants)


def list_queue(*, tenant: str = "", pool: str = "") -> Listing[Allocation]:
    """The pending allocations in order, each with its position and what it waits for."""
    request = queue_pb2.ListQueueRequest(tenant=tenant, pool=pool)
    return Listing(request, lambda response: response.allocations)


def list_idle_jobs(
    *, least_seconds: float | None = None, tenant: str = "", pool: str = ""
) -> Listing[idle_pb2.IdleJob]:
    """The jobs whose cards have all done no work for that long: by default their pool's `idle_after`, or 30 minutes."""
    request = idle_pb2.ListIdleJobsRequest(tenant=tenant, pool=pool, least_idle_duration=duration(least_seconds))
    return Listing(request, lambda response: response.jobs)


def get_capacity(pool: str = "") -> Call[capacity_pb2.GetCapacityResponse]:
    """Each class's part of a pool, its offer to outside work, and its counts."""
    return Call(capacity_pb2.GetCapacityRequest(pool=pool), whole_response)


def check_class(gpu_milli: int, *, batch: bool = False, pool: str = "") -> Call[capacity_pb2.CheckClassResponse]:
    """Whether the class rule admits a request, and why."""
    workload_class = WORKLOAD_CLASS_BATCH if batch else WORKLOAD_CLASS_INTERACTIVE
    request = capacity_pb2.CheckClassRequest(pool=pool, workload_class=workload_class, gpu_milli=gpu_milli)
    return Call(request, whole_response)


def get_offer(pool: str = "", *, tenant: str = "") -> Call[capacity_pb2.Offer]:
    """The GPUs and memory that external jobs could get now."""
    return Call(capacity_pb2.GetOfferRequest(pool=pool, tenant=tenant), lambda response: response.offer)


def report_owner_load(load: float, *, pool: str = "") -> Call[capacity_pb2.OwnerLoad]:
    """From 0 to 1. Above the pool's `max_owner_load`, external jobs get nothing."""
    return Call(capacity_pb2.ReportOwnerLoadRequest(pool=pool, load=load), lambda response: response.owner_load)


def create_reservation(
    id: str,
    *,
    gpus: int,
    model: str,
    end: datetime,
    start: datetime | None = None,
    tenant: str = "",
    pool: str = "",
    validate_only: bool = False,
) -> Call[reservation_pb2.Reservation]:
    """Sets GPUs of one model aside for a tenant, from `start` or now."""
    if abs(gpus) >= 2**31:
        raise invalid_field("reservation.gpus", f"is {gpus}, which does not fit in 32 bits")
    reservation = reservation_pb2.Reservation(
        id=id, tenant=tenant, pool=pool, model=model, gpus=gpus, start_time=timestamp(start), end_time=timestamp(end)
    )
    request = reservation_pb2.CreateReservationRequest(reservation=reservation, validate_only=validate_only)
    return Call(request, lambda response: response.reservation)


def cancel_reservation(id: str, *, tenant: str = "") -> Call[reservation_pb2.Reservation]:
    """Ends it now. The jobs on its cards go on."""
    return Call(reservation_pb2.CancelReservationRequest(tenant=tenant, id=id), lambda response: response.reservation)


def list_reservations(*, tenant: str = "", include_past: bool = False) -> Listing[reservation_pb2.Reservation]:
    """`include_past` adds those that have ended or were cancelled."""
    request = reservation_pb2.ListReservationsRequest(tenant=tenant, include_past=include_past)
    return Listing(request, lambda response: response.reservations)


def list_usage(
    since: datetime, until: datetime | None = None, *, tenant: str = "", user: str = "", pool: str = ""
) -> Listing[usage_pb2.UsageLine]:
    """A line for each allocation and reservation, cut to the period."""
    request = usage_pb2.ListUsageRequest(filter=_filter(since, until, tenant, user, pool))
    return Listing(request, lambda response: response.lines)


def get_usage_totals(
    since: datetime, until: datetime | None = None, *, tenant: str = "", user: str = "", pool: str = ""
) -> Call[usage_pb2.GetUsageTotalsResponse]:
    """The period's totals and costs by tenant, user, pool, model, site and sharing mode. They outlive the lines."""
    return Call(usage_pb2.GetUsageTotalsRequest(filter=_filter(since, until, tenant, user, pool)), whole_response)


def _filter(start: datetime, end: datetime | None, tenant: str, user: str, pool: str) -> usage_pb2.UsageFilter:
    return usage_pb2.UsageFilter(
        start_time=timestamp(start), end_time=timestamp(end), tenant=tenant, user=user, pool=pool
    )
