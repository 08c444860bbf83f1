"""What the tenants' pages do that takes more than one call."""

from itertools import islice

from rackwise import AlreadyExistsError, AsyncClient
from rackwise.limits import MAX_PAGE_SIZE
from rackwise.usage_reports import lines_csv, month_period, totals_csv
from rackwise.v1 import credential_pb2, tenant_pb2, usage_pb2
from rackwise_console import limits
from rackwise_console.plain import Json, as_read, filled, plain


async def create(client: AsyncClient, content: Json) -> Json:
    request = filled(tenant_pb2.ApplyTenantsRequest(), content)
    trial = await client.call(tenant_pb2.ApplyTenantsRequest(tenants=request.tenants, validate_only=True))
    new = {each.after.name for each in trial.differences if not each.HasField("before") or each.before.implicit}
    for tenant in request.tenants:
        if tenant.name not in new:
            raise AlreadyExistsError(f"there is already a tenant {tenant.name}", metadata={"field": "name"})
    return plain(await client.call(request))


async def made_with(client: AsyncClient, content: Json) -> Json:
    """The holders of the tokens that a revocation would end as well."""
    made: dict[str, list[credential_pb2.Credential]] = {}
    async for each in client.list_credentials():
        if each.kind != credential_pb2.CREDENTIAL_KIND_CERTIFICATE:
            made.setdefault(each.creator_id, []).append(each)
    found = list(made.pop(str(content.get("id") or None), ()))
    for each in found:
        found += made.pop(each.id, ())
    return {"count": len(found), "holders": sorted(each.holder for each in found)[: limits.MAX_NAMED]}


async def usage_csv(client: AsyncClient, content: Json) -> Json:
    """A part of the file. The page sends `more` back for the next one, so that all parts cover the same period."""
    if more := content.get("more"):
        request, currency = filled(usage_pb2.ListUsageRequest(), more), str(content.get("currency", ""))
    else:
        first, last = month_period("the month", str(content.get("month", "")))
        period = filled(usage_pb2.UsageFilter(), {"tenant": content.get("tenant", "")})
        totals = await client.get_usage_totals(first, last, tenant=period.tenant)
        if content.get("totals"):
            return {"text": "".join(totals_csv(totals))}
        period.start_time.FromDatetime(first)
        period.end_time.CopyFrom(totals.end_time)
        if period.end_time.ToNanoseconds() <= period.start_time.ToNanoseconds():
            return {"text": "".join(lines_csv((), ""))}
        request, currency = usage_pb2.ListUsageRequest(filter=period, page_size=MAX_PAGE_SIZE), totals.currency
    page: usage_pb2.ListUsageResponse = await client.call(request)
    request.page_token = page.next_page_token
    text = "".join(islice(lines_csv(page.lines, currency), bool(more), None))
    return {"text": text, "currency": currency, "more": as_read(request) if request.page_token else None}
