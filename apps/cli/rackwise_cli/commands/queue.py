"""The command that shows who waits, and for what."""

import sys
from itertools import islice
from time import time
from typing import Annotated

from rackwise.limits import MAX_PAGE_SIZE
from rackwise.units import format_seconds
from rackwise.v1.allocation_pb2 import (
    GUARANTEE_STANDING_ABOVE,
    GUARANTEE_STANDING_UNSPECIFIED,
    GUARANTEE_STANDING_WITHIN,
    Allocation,
)
from rackwise.v1.queue_pb2 import ListQueueRequest, ListQueueResponse
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import OnlyPool, OnlyTenant, Output
from rackwise_cli.output import Format, print_json, print_table
from rackwise_cli.syntax import Option, command
from rackwise_cli.text import allocation_text, tenant_text

_GUARANTEE_COLUMN = 5
_STANDINGS = {
    GUARANTEE_STANDING_UNSPECIFIED: "",
    GUARANTEE_STANDING_WITHIN: "within",
    GUARANTEE_STANDING_ABOVE: "above",
}


@command()
def queue(
    client: Connected,
    tenant: OnlyTenant = "",
    pool: OnlyPool = "",
    limit: Annotated[int, Option(min=0, help="Show at most this many; 0 for all.")] = 100,
    output: Output = Format.TABLE,
) -> None:
    """List the jobs that wait, in order, and why.

    `rackwise release` takes one out.

    Example: rackwise queue --tenant acme
    """
    limit = limit or sys.maxsize
    request = ListQueueRequest(page_size=min(limit, MAX_PAGE_SIZE), tenant=tenant, pool=pool)
    found = ListQueueResponse()
    while True:
        page = client.call(request)
        found.allocations.extend(islice(page.allocations, limit - len(found.allocations)))
        found.total_size, request.page_token = page.total_size, page.next_page_token
        if not page.next_page_token or len(found.allocations) == limit:
            break
    if output is Format.JSON:
        print_json(found, always=["allocations"])
        return
    columns = ["#", "pool", "tenant", "job", "priority", "asks for", "waited", "reason", "waiting for"]
    rows = list(map(_row, found.allocations))
    if has_guarantees := any(each.waiting.guarantee for each in found.allocations):
        columns.insert(_GUARANTEE_COLUMN, "guarantee")
        for row, allocation in zip(rows, found.allocations, strict=True):
            row.insert(_GUARANTEE_COLUMN, _STANDINGS[allocation.waiting.guarantee])
    print_table(columns, rows, "Nothing waits.")
    if found.total_size > len(found.allocations):
        print(f"And {found.total_size - len(found.allocations)} more; --limit shows them.")
    for status in client.list_tenants() if has_guarantees else ():
        if borrowed := tenant_text.borrowed(status, pool):
            print(f"GPUs that tenant {status.tenant.name} borrows: {borrowed}")


def _row(allocation: Allocation) -> list[object]:
    job, waiting = allocation.job, allocation.waiting
    waited = format_seconds(max(time() - allocation.queue_time.seconds, 0))
    why = "; ".join([waiting.message, *allocation_text.backfill_notes(waiting)])
    return [
        waiting.position or "",
        job.pool,
        job.tenant,
        job.id,
        job.priority,
        allocation_text.asked(job),
        waited,
        waiting.reason,
        why,
    ]
