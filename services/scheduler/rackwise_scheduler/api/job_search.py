"""The servicer of JobSearchService."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, check_name, check_text
from rackwise.limits import MAX_ID_BYTES, MAX_SEARCH_PAGE_SIZE, MAX_SEARCH_WORDS
from rackwise.runtime.access.callers import own_tenant
from rackwise.runtime.server.durations import time_ns
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise.v1.submission_pb2 import Submission
from rackwise_scheduler.api.bookmarks import Bookmark
from rackwise_scheduler.api.job_summaries import Entry, entry_of
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.queue_view import QueueView
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.readings import readings_of
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.job_search import STATUSES, Found, JobIndex, Search
from rackwise_scheduler.store.submissions import SubmissionArchive

_EXPLAINING_UNITS = 4_000  # About a tenth of a second, in slices.
_IDS_A_STEP = 500
_NODES_READ = 16
_SORTED_BY_TEXT = (pb.JOB_ORDER_NAME, pb.JOB_ORDER_OWNER)


@dataclass(frozen=True, slots=True)
class JobSearchServicer:
    """Which rows a page has never depends on how much it costs to explain them."""

    state: State
    decider: Decider
    index: JobIndex
    submissions: SubmissionArchive
    lookup: Lookup

    async def SearchJobs(self, request: pb.SearchJobsRequest) -> pb.SearchJobsResponse:
        pager, request.tenant = Pager(request), own_tenant(request.tenant)
        pager.size = min(pager.size, MAX_SEARCH_PAGE_SIZE)
        _check(request)
        await self.state.commits.settled()
        keys = self._named(request)
        search = Search(request, keys, await self.index.horizon_ns(request) if keys is None else 0)
        totals = await self.index.totals(search)
        ids, token = await (self._queue_page if request.order == pb.JOB_ORDER_QUEUE else self._page)(search, pager)
        stored: dict[str, Allocation | Submission] = {
            **await self.index.allocations(ids),
            **await self.submissions.owners(ids),
        }
        jobs = await durably(self.state, self._summaries([stored[key] for key in ids if key in stored]))
        response = pb.SearchJobsResponse(jobs=jobs, next_page_token=token, totals=totals)
        if search.horizon_ns:
            response.horizon_time.FromNanoseconds(search.horizon_ns)
        return response

    async def GetJobReadings(self, request: pb.GetJobReadingsRequest) -> pb.GetJobReadingsResponse:
        check_name("allocation_id", request.allocation_id)
        found = await self.lookup.change(GetAllocationRequest(allocation_id=request.allocation_id), lambda each: each)
        shards = found.shards[:_NODES_READ] if is_holding(found) else []
        return pb.GetJobReadingsResponse(readings=await readings_of(self.state, shards))

    def _named(self, request: pb.SearchJobsRequest) -> set[str] | None:
        if not request.node:
            return {request.id} if request.id else None
        keys = {each.attempt.submission_id or each.id for each in self.state.bookings.on_nodes([request.node])}
        return keys & {request.id} if request.id else keys

    async def _page(self, search: Search, pager: Pager) -> tuple[list[str], str]:
        found = await self.index.page(search, _last_listed(search.request, pager.after), pager.size + 1)
        page = found[: pager.size]
        token = pager.token(f"{page[-1].key} {page[-1].value}") if len(found) > pager.size else ""
        return [each.key for each in page], token

    async def _queue_page(self, search: Search, pager: Pager) -> tuple[list[str], str]:
        bookmark, statuses = Bookmark.read(pager.after), search.request.statuses or STATUSES
        waiting, running = [
            await self.index.ids(search, status) if status in statuses else set()
            for status in (pb.JOB_STATUS_WAITING, pb.JOB_STATUS_RUNNING)
        ]
        ids = await durably(self.state, self._in_queue_order(waiting, running))
        if search.request.descending:
            ids.reverse()
        first = bookmark.resume(lambda key: ids.index(key) if key in ids else None)
        page = ids[first : (end := first + pager.size)]
        return page, pager.token(bookmark.after(end, page)) if end < len(ids) else ""

    def _in_queue_order(self, waiting: set[str], running: set[str]) -> Steps[list[str]]:
        """An array or a service stands where its first job does."""
        queued = yield from self.decider.think(lambda decider, now_ns: QueueView(decider, now_ns).ids_in_order())
        stored, ordered = self.state.allocations.latest.stored, dict[str, None]()
        for first in range(0, len(queued), _IDS_A_STEP):
            for key in queued[first : first + _IDS_A_STEP]:
                if key in waiting:
                    ordered[key] = None
                elif (each := stored.get(key)) and ((own := each.attempt.submission_id) in waiting or own in running):
                    ordered[own] = None
            yield
        outside = waiting.difference(ordered)
        yield
        return [*ordered, *sorted(outside)]

    def _summaries(self, page: Sequence[Allocation | Submission]) -> Steps[list[pb.JobSummary]]:
        entries, live = [], self.state.submissions.all.latest
        for stored in page:
            entries.append(entry_of(self.state, live.get(stored.id, stored)))
            yield
        if queued := [each for each in entries if each.queued]:
            yield from self.decider.think(partial(_say_where_they_stand, queued))
        return [each.summary for each in entries]


def _say_where_they_stand(entries: list[Entry], decider: Decider, now_ns: int) -> None:
    view, pace = QueueView(decider, now_ns, forecasts=True), decider.admission.planner.pace
    spent = None
    for summary, queued in entries:
        if (first := min(queued, key=lambda each: view.position(each.id) or 2**31)) and view.has(first.id):
            summary.waiting.position = position = view.position(first.id)
            if spent is None or pace.spent - spent < _EXPLAINING_UNITS:
                summary.waiting.CopyFrom(view.shown(first, position).waiting)
                del summary.waiting.kept_nodes[:]
            # The first also pays for playing the queue.
            spent = pace.spent if spent is None else spent


def _last_listed(request: pb.SearchJobsRequest, after: str) -> Found | None:
    key, _, value = after.partition(" ")
    if not after or request.order in _SORTED_BY_TEXT:
        return Found(key, value) if after else None
    if not (value.isdecimal() and len(value) < 20 and int(value) < 2**63):
        raise invalid_field("page_token", "did not come from this call")
    return Found(key, int(value))


def _check(request: pb.SearchJobsRequest) -> None:
    for field in ("tenant", "pool", "node", "id"):
        if name := getattr(request, field):
            check_name(field, name)
    for field in ("text", "user"):
        check_text(field, getattr(request, field), MAX_ID_BYTES)
    if len(words := request.text.split()) > MAX_SEARCH_WORDS:
        raise invalid_field("text", f"has {len(words)} words; the limit is {MAX_SEARCH_WORDS}")
    for field in ("since_time", "until_time"):
        time_ns(field, getattr(request, field))
    check_count("statuses", request.statuses, len(STATUSES))
    if unknown := set(request.statuses).difference(STATUSES):
        raise invalid_field("statuses", f"has {min(unknown)}, which is no status")
    if request.order not in pb.JobOrder.values():
        raise invalid_field("order", f"is {request.order}, which is no order")
