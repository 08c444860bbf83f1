"""Tenants, with their use against their quotas, and what they hold: idle jobs, reservations and tokens."""

from collections.abc import Mapping

from rackwise import NotFoundError, units
from rackwise.errors import invalid_field
from rackwise.facts.gpu_models import model_matches
from rackwise.facts.names import check_name
from rackwise.v1 import tenant_pb2 as pb
from rackwise.v1.idle_pb2 import ListIdleJobsRequest
from rackwise.v1.reservation_pb2 import ListReservationsRequest
from rackwise_console import limits
from rackwise_console.pages import full_page, part_of
from rackwise_console.plain import Json, as_read, plain
from rackwise_console.sessions import Session
from rackwise_console.views.asking import check_tenant

_BUSIEST_USERS = 3


async def tenants(session: Session, query: Mapping[str, str]) -> Json:
    found, token = await full_page(session.client, pb.ListTenantsRequest(), "tenants", query)
    return {"tenants": [_summary(each) | {"users": _users(each)[:_BUSIEST_USERS]} for each in found], "next": token}


async def tenant(session: Session, query: Mapping[str, str]) -> Json:
    check_name("the tenant's name", name := query.get("name", ""))
    page: pb.ListTenantsResponse = await session.client.call(pb.ListTenantsRequest(tenant=name))
    if not page.tenants:
        raise NotFoundError(f"there is no tenant {name}")
    status = page.tenants[0]
    if session.sees_fleet and not (status.use.jobs or status.use.queued_jobs):
        await session.client.call(pb.CheckTenantRequest(tenant=name))
    users, token = part_of([each for each in _users(status) if each["name"] == query.get("user", each["name"])], query)
    shown = _summary(status) | plain(status, "guarantees", "spent_this_month")
    del status.tenant.users[:]
    return shown | {"tenant": plain(status.tenant), "as_read": as_read(status.tenant), "users": users, "next": token}


async def idle_jobs(session: Session, query: Mapping[str, str]) -> Json:
    request = ListIdleJobsRequest(
        tenant=query.get("tenant", ""), page_size=limits.PAGE_ROWS, page_token=query.get("page", "")
    )
    if least := query.get("for"):
        try:
            request.least_idle_duration.FromSeconds(round(units.parse_seconds(least)))
        except ValueError as error:
            raise invalid_field("idle for", str(error)) from None
    page = await session.client.call(request)
    if not page.jobs:
        await check_tenant(session, query)
    return {"jobs": list(map(plain, page.jobs)), "unknown": page.unknown_jobs, "next": page.next_page_token}


async def reservations(session: Session, query: Mapping[str, str]) -> Json:
    request = ListReservationsRequest(tenant=query.get("tenant", ""), include_past=bool(query.get("past")))
    found, token = await full_page(session.client, request, "reservations", query)
    if not found:
        await check_tenant(session, query)
    for each in found:
        del each.device_uuids[:], each.replacements[:]
    return {"reservations": list(map(plain, found)), "next": token}


def _summary(status: pb.TenantStatus) -> Json:
    by_model = status.use.gpu_milli_by_model
    return plain(status.tenant, "name", "weight", "quota", "external_only", "suspended") | {
        "use": plain(status.use, "gpu_milli", "memory_mib", "watts", "jobs", "queued_jobs"),
        # A quota names a model as a job does, and use is counted under the cards' full names.
        "use_by_model": {
            name: sum(milli for model, milli in by_model.items() if model_matches(name, model))
            for name in sorted(status.tenant.quota.gpu_milli_by_model)
        },
    }


def _users(status: pb.TenantStatus) -> list[Json]:
    """Those that have jobs or terms of their own, busiest first."""
    own = {user.name: user for user in status.tenant.users}

    def row(name: str) -> Json:
        user, use = own.get(name, pb.TenantUser(name=name)), status.use_by_user.get(name, pb.QuotaUse())
        quota = user.quota if user.HasField("quota") else status.tenant.user_quota
        return {
            "name": name,
            "gpu_milli": use.gpu_milli,
            "jobs": use.jobs,
            "quota": plain(quota, "gpu_milli"),
            "user": plain(user),
            "as_read": as_read(user),
        }

    return sorted(map(row, own.keys() | status.use_by_user.keys()), key=lambda each: (-each["gpu_milli"], each["name"]))
