"""The list of jobs. The scheduler searches, sorts and counts it."""

import time
from collections.abc import Mapping
from typing import TypeVar

from rackwise import units
from rackwise.errors import invalid_field
from rackwise.facts.names import quoted
from rackwise.v1 import job_search_pb2 as pb
from rackwise_console import limits
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session

T = TypeVar("T")

STATUSES = {
    "running": pb.JOB_STATUS_RUNNING,
    "waiting": pb.JOB_STATUS_WAITING,
    "succeeded": pb.JOB_STATUS_SUCCEEDED,
    "failed": pb.JOB_STATUS_FAILED,
    "cancelled": pb.JOB_STATUS_CANCELLED,
    "released": pb.JOB_STATUS_RELEASED,
}
"""By their words in the address."""

_ORDERS = {
    "submitted": pb.JOB_ORDER_SUBMIT_TIME,
    "name": pb.JOB_ORDER_NAME,
    "gpus": pb.JOB_ORDER_GPUS,
    "owner": pb.JOB_ORDER_OWNER,
    "ended": pb.JOB_ORDER_END_TIME,
    "queue": pb.JOB_ORDER_QUEUE,
}


async def jobs(session: Session, query: Mapping[str, str]) -> Json:
    state = query.get("state", "")
    sort = query.get("sort") or ("queue" if state == "waiting" else "-submitted")
    # A token is good only for the same times, so a later page keeps those of the first.
    now, _, token = query.get("page", "").partition(".")
    now = now or str(int(time.time()))
    request = pb.SearchJobsRequest(
        text=query.get("q", ""),
        statuses=[one_of("state", state, STATUSES)] if state else [],
        tenant=query.get("tenant", ""),
        user=query.get("user", ""),
        pool=query.get("pool", ""),
        node=query.get("node", ""),
        order=one_of("sort", sort.removeprefix("-"), _ORDERS),
        descending=sort.startswith("-"),
        page_size=limits.PAGE_ROWS,
        page_token=token,
    )
    # An array that runs may have jobs in the queue too, and the queue would have gaps without it.
    if request.order == pb.JOB_ORDER_QUEUE and state == "waiting":
        request.statuses.append(pb.JOB_STATUS_RUNNING)
    if since := query.get("since"):
        request.since_time.FromSeconds(max(whole_number("page", now) - _seconds(since), 0))
    if before := query.get("before"):
        request.until_time.FromSeconds(whole_number("before", before))
    found = await session.client.call(request)
    counts = {each.status: each.count for each in found.totals}
    return plain(found, "horizon_time") | {
        "jobs": list(map(plain, found.jobs)),
        "totals": {word: counts[status] for word, status in STATUSES.items()},
        "sort": sort,
        "next": found.next_page_token and f"{now if since else ''}.{found.next_page_token}",
    }


def one_of(field: str, word: str, choices: Mapping[str, T]) -> T:
    if word not in choices:
        raise invalid_field(field, f"is {quoted(word)}, but must be one of {', '.join(choices)}")
    return choices[word]


def whole_number(field: str, text: str, most: int = 2**33) -> int:
    if not (text.isdecimal() and len(text) < 20 and int(text) <= most):
        raise invalid_field(field, f"is {quoted(text)}, but must be a whole number up to {most}")
    return int(text)


def _seconds(text: str) -> int:
    try:
        return int(units.parse_seconds(text))
    except ValueError as error:
        raise invalid_field("since", str(error)) from None
