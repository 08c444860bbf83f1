"""The servicer of PowerService."""

from dataclasses import dataclass

from rackwise.errors import NotFoundError
from rackwise.facts.names import check_count, check_id, check_name, check_range, quoted
from rackwise.limits import MAX_BATCH_SIZE, MAX_DEVICE_RECORDS_PER_NODE, MAX_NODE_WATTS
from rackwise.runtime.access.callers import require_node
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise_scheduler.controllers.curtailments import Curtailments
from rackwise_scheduler.controllers.power_sharing import PowerSharing
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh

_LAST_TERM = 1 << 62


@dataclass(frozen=True, slots=True)
class PowerServicer:
    """Hears the nodes' power limits, and reports on curtailments."""

    state: State
    sharing: PowerSharing
    curtailments: Curtailments

    async def ReportPowerLimits(self, request: pb.ReportPowerLimitsRequest) -> pb.ReportPowerLimitsResponse:
        check_count("reports", request.reports, MAX_BATCH_SIZE)
        for report in request.reports:
            check_name("reports.node", report.node)
            require_node(report.node)
            check_range("reports.term", report.term, _LAST_TERM, least=1)
            check_count("reports.limits", report.limits, MAX_DEVICE_RECORDS_PER_NODE)
            for limit in report.limits:
                check_range("reports.limits.watts", limit.watts, MAX_NODE_WATTS, least=1)
        self.sharing.take(request.reports)
        return pb.ReportPowerLimitsResponse()

    async def GetCurtailmentReport(self, request: pb.GetCurtailmentReportRequest) -> pb.GetCurtailmentReportResponse:
        check_id("id", request.id)
        if (curtailment := self.state.views.building.curtailments.get(request.id)) is None:
            require_fresh(self.state.views.facility)
            raise NotFoundError(f"there is no curtailment {quoted(request.id)}")
        return await self.curtailments.report(curtailment)
