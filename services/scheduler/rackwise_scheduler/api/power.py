"""The servicer of PowerService."""

from dataclasses import dataclass

from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.domains import check_domain
from rackwise.facts.names import check_count, check_id, check_name, check_range, quoted
from rackwise.limits import MAX_BATCH_SIZE, MAX_DEVICE_RECORDS_PER_NODE, MAX_NODE_WATTS
from rackwise.runtime.access.callers import require_node
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise_scheduler.api.node_power import node_power
from rackwise_scheduler.controllers.curtailments import Curtailments
from rackwise_scheduler.controllers.power_history import PowerHistory
from rackwise_scheduler.controllers.power_sharing import PowerSharing
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh

_LAST_TERM = 1 << 62
_USUAL_SPAN_SECONDS = 300


@dataclass(frozen=True, slots=True)
class PowerServicer:
    """Hears the nodes' power limits, and reports on curtailments and on where the watts are and were."""

    state: State
    sharing: PowerSharing
    curtailments: Curtailments
    history: PowerHistory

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

    async def GetPowerHistory(self, request: pb.GetPowerHistoryRequest) -> pb.GetPowerHistoryResponse:
        check_domain("domain", request.domain)
        if request.HasField("span") and request.span.seconds < 1:
            raise invalid_field("span", "must be at least a second")
        return self.history.of(request.domain, request.span.seconds or _USUAL_SPAN_SECONDS)

    async def ListNodePower(self, request: pb.ListNodePowerRequest) -> pb.ListNodePowerResponse:
        def page() -> tuple[list[pb.NodePower], str]:
            fleet = self.state.fleet
            nodes = {fleet.nodes[row].name: fleet.nodes[row] for row in fleet.power.rows_in.get(request.domain, ())}
            names = sorted(name for name, node in nodes.items() if name > pager.after and not node.retired)
            return pager.take((name, node_power(self.state, nodes[name])) for name in names)

        check_domain("domain", request.domain)
        pager = Pager(request)
        require_fresh(self.state.views.inventory)
        nodes, token = await self.state.commits.durably(page)
        return pb.ListNodePowerResponse(nodes=nodes, next_page_token=token)
