"""The servicer of WorkloadService."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.facts.names import check_name
from rackwise.runtime.access.callers import may_see
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import workload_pb2 as pb
from rackwise_node.agent.agent import Agent
from rackwise_node.api.node import agent_named
from rackwise_node.drivers.vm import prepare_machine


@dataclass(frozen=True, slots=True)
class WorkloadServicer:
    agents: Mapping[str, Agent]

    async def ListTurns(self, request: pb.ListTurnsRequest) -> pb.ListTurnsResponse:
        pager, tasks = Pager(request), agent_named(self.agents, request.node).arbiter.tasks.values()
        own = {task.assigned.allocation_id: task.message() for task in tasks if may_see(task.assigned.tenant)}
        turns, token = pager.take_from(own)
        return pb.ListTurnsResponse(turns=turns, next_page_token=token)

    async def PrepareMachine(self, request: pb.PrepareMachineRequest) -> pb.PrepareMachineResponse:
        check_name("allocation_id", request.allocation_id)
        agent = agent_named(self.agents, request.node)
        return await prepare_machine(agent, request.allocation_id, validate_only=request.validate_only)
