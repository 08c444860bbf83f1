"""The servicer of MaintenanceService."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import islice

from rackwise.errors import invalid_field, missing
from rackwise.facts.domains import check_domain
from rackwise.facts.names import check_count, check_name, check_text, nearest
from rackwise.limits import MAX_BATCH_SIZE, MAX_NODES_DESCRIBED
from rackwise.runtime.access.callers import caller_name
from rackwise.runtime.server.durations import grace_of
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import maintenance_pb2 as pb
from rackwise_scheduler.api.obstacles import obstacles_to
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.controllers.drains import Drains
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.hardware import HardwareWriter

_MOST_NAMED = 20


@dataclass(frozen=True, slots=True)
class MaintenanceServicer:
    state: State
    writer: HardwareWriter
    drains: Drains

    async def TakeOffline(self, request: pb.TakeOfflineRequest) -> pb.TakeOfflineResponse:
        mark = _target(request)
        check_text("reason", request.reason)
        mark.MergeFrom(
            pb.OfflineMark(reason=request.reason, actor=caller_name(), drain=request.drain, grace=grace_of(request))
        )
        mark.create_time.FromNanoseconds(self.state.clock.now_ns())
        if request.drain:
            mark.drain_time.CopyFrom(mark.create_time)

        def take_offline() -> pb.TakeOfflineResponse:
            self._require_known(mark)
            holders = self.state.bookings.under_mark(mark) if mark.drain or not request.keep_jobs else []
            stored = self.writer.take_offline(mark, keep_jobs=request.keep_jobs)
            self.drains.drain_mark(stored)
            return pb.TakeOfflineResponse(mark=stored, draining_allocation_ids=[each.id for each in holders])

        return await self.state.commits.durably(take_offline)

    async def BringOnline(self, request: pb.BringOnlineRequest) -> pb.BringOnlineResponse:
        def bring_online() -> pb.OfflineMark | None:
            mark = self.writer.bring_online(target)
            if mark is None:
                self._require_known(target)  # A misspelt name must not pass for one that was online already.
            return mark

        target = _target(request)
        return pb.BringOnlineResponse(mark=await self.state.commits.durably(bring_online))

    async def ListOfflineMarks(self, request: pb.ListOfflineMarksRequest) -> pb.ListOfflineMarksResponse:
        marks, token = Pager(request).take_from(self.state.marks.committed)
        return pb.ListOfflineMarksResponse(marks=marks, next_page_token=token)

    def WatchOfflineMarks(self, request: pb.WatchOfflineMarksRequest) -> AsyncGenerator[pb.WatchOfflineMarksResponse]:
        return responses(pb.WatchOfflineMarksResponse, "mark", self.state.marks.watch(request))

    async def GetObstacles(self, request: pb.GetObstaclesRequest) -> pb.GetObstaclesResponse:
        check_count("nodes", request.nodes, MAX_NODES_DESCRIBED)
        check_count("domains", request.domains, MAX_BATCH_SIZE)
        require_fresh(self.state.views.inventory)
        require_fresh(self.state.views.facility)
        return await self.state.commits.durably(lambda: obstacles_to(self.state, request))

    async def PreviewDrain(self, request: pb.PreviewDrainRequest) -> pb.PreviewDrainResponse:
        def preview() -> pb.PreviewDrainResponse:
            fleet, bookings = self.state.fleet, self.state.bookings
            if request.domain:
                rows, keys = fleet.power.rows_in.get(request.domain, set()), bookings.ids_in(request.domain)
            elif request.nodes:
                for name in request.nodes:
                    self._require_known(pb.OfflineMark(node=name))
                rows, keys = {fleet.row_of[name] for name in request.nodes}, bookings.ids_on(set(request.nodes))
            else:
                self._require_known(mark := _target(request))
                rows = {fleet.row_of[mark.node] if mark.node else fleet.slot_of[mark.device_uuid][0]}
                keys = [each.id for each in bookings.under_mark(mark)]
            names = sorted(fleet.nodes[row].name for row in rows if not fleet.nodes[row].retired)
            jobs = list(filter(is_holding, map(self.state.allocations.latest.stored.__getitem__, keys)))
            named = (pb.AffectedJob(allocation_id=of.id, tenant=of.job.tenant, job_id=of.job.id) for of in jobs)
            return pb.PreviewDrainResponse(
                node_count=len(names), nodes=names[:_MOST_NAMED], job_count=len(jobs), jobs=islice(named, _MOST_NAMED)
            )

        check_count("nodes", request.nodes, MAX_BATCH_SIZE)
        for name in request.nodes:
            check_name("nodes", name)
        if request.nodes and (target := request.WhichOneof("target")):
            raise invalid_field("nodes", f"cannot go with {target}")
        if request.domain:
            check_domain("domain", request.domain)
        require_fresh(self.state.views.inventory)
        return await self.state.commits.durably(preview)

    def _require_known(self, target: pb.OfflineMark) -> None:
        fleet = self.state.fleet
        if target.node in fleet.row_of or target.device_uuid in fleet.slot_of:
            return
        require_fresh(self.state.views.inventory)
        if target.node:
            raise missing("node", f"there is no node {target.node}{nearest(target.node, fleet.row_of)}")
        raise missing("device", f"there is no device {target.device_uuid}")


def _target(request: pb.TakeOfflineRequest | pb.BringOnlineRequest | pb.PreviewDrainRequest) -> pb.OfflineMark:
    field = request.WhichOneof("target")
    if field is None:
        raise invalid_field("node", "or device_uuid is required")
    check_name(field, getattr(request, field))
    return pb.OfflineMark(node=request.node) if request.node else pb.OfflineMark(device_uuid=request.device_uuid)
