"""The servicer of QueueService."""

from collections.abc import Iterator
from dataclasses import dataclass

from rackwise.facts.names import check_name
from rackwise.runtime.access.callers import own_tenant
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import queue_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING, Allocation
from rackwise_scheduler.api.bookmarks import Bookmark
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.queue_view import QueueView, Standing
from rackwise_scheduler.state.state import State

# Each job is explained afresh, so a page is cut short once it has taken about a quarter of a second.
_PAGE_UNITS = 10_000


@dataclass(frozen=True, slots=True)
class QueueServicer:
    state: State
    decider: Decider

    async def ListQueue(self, request: pb.ListQueueRequest) -> pb.ListQueueResponse:
        def page(decider: Decider, now_ns: int) -> pb.ListQueueResponse:
            def shown() -> Iterator[tuple[str, Allocation]]:
                for index, (key, position) in enumerate(standings, first + 1):
                    # On a fork, a job may have left the queue since.
                    if (allocation := stored.get(key)) and allocation.state == ALLOCATION_STATE_PENDING:
                        following[key] = index
                        yield "", view.shown(allocation, position)
                        if pace.spent - spent > _PAGE_UNITS:
                            return

            def index_of(key: str) -> int | None:
                if key in barred:
                    return view.in_order(tenant, request.pool, 0, 0)[1] + barred.index(key)
                return view.index_among(tenant, request.pool, key)

            view = QueueView(decider, now_ns, forecasts=True)
            stored, pace, following = (
                self.state.allocations.latest.stored,
                decider.admission.planner.pace,
                dict[str, int](),
            )
            barred = [key for key in view.barred if key in stored and _matches(stored[key], tenant, request.pool)]
            first = bookmark.resume(index_of)
            standings, total = view.in_order(tenant, request.pool, first, pager.size)
            standings += [Standing(key, 0) for key in barred[max(first - total, 0) :][: pager.size - len(standings)]]
            spent, total = pace.spent, total + len(barred)
            allocations, _ = pager.take(shown())
            end = following[allocations[-1].id] if allocations else first + len(standings)
            passed = [each.allocation_id for each in standings[: end - first]]
            token = pager.token(bookmark.after(end, passed)) if end < total else ""
            return pb.ListQueueResponse(allocations=allocations, next_page_token=token, total_size=total)

        pager, tenant = Pager(request), own_tenant(request.tenant)
        for field, name in (("tenant", tenant), ("pool", request.pool)):
            if name:
                check_name(field, name)
        bookmark = Bookmark.read(pager.after)
        return await durably(self.state, self.decider.think(page))


def _matches(allocation: Allocation, tenant: str, pool: str) -> bool:
    return tenant in ("", allocation.job.tenant) and pool in ("", allocation.job.pool)
