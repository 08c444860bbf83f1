"""The servicer of AcceleratorService."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.errors import invalid_field
from rackwise.facts.accelerators import check_accelerator_name
from rackwise.facts.names import check_name, check_range
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import accelerator_pb2 as pb
from rackwise_node.agent.agent import Agent
from rackwise_node.api.node import agent_named
from rackwise_node.containers.limits import process_bound
from rackwise_node.drivers.accelerators import Accelerators
from rackwise_node.settings import NodeSettings


@dataclass(frozen=True, slots=True)
class AcceleratorServicer:
    agents: Mapping[str, Agent]
    accelerators: Accelerators
    settings: NodeSettings

    async def CreateAccelerator(self, request: pb.CreateAcceleratorRequest) -> pb.CreateAcceleratorResponse:
        check_accelerator_name("name", request.name)
        if request.persistent_allocation_id or not request.running_allocation_id:
            check_name("persistent_allocation_id", request.persistent_allocation_id)
        if request.running_allocation_id:
            check_name("running_allocation_id", request.running_allocation_id)
            if not request.of_one_container:
                raise invalid_field("running_allocation_id", "needs of_one_container")
        agent = agent_named(self.agents, request.node)
        return pb.CreateAcceleratorResponse(accelerator=await self.accelerators.create(agent, request))

    async def ListAccelerators(self, request: pb.ListAcceleratorsRequest) -> pb.ListAcceleratorsResponse:
        page, token = Pager(request).take_from({each.name: each for each in self.accelerators.listed(request.node)})
        return pb.ListAcceleratorsResponse(accelerators=page, next_page_token=token)

    async def DeleteAccelerator(self, request: pb.DeleteAcceleratorRequest) -> pb.DeleteAcceleratorResponse:
        check_accelerator_name("name", request.name)
        await self.accelerators.delete(request.name, force=request.force)
        return pb.DeleteAcceleratorResponse()

    async def AdmitContainer(self, request: pb.AdmitContainerRequest) -> pb.AdmitContainerResponse:
        check_accelerator_name("name", request.name)
        check_name("container_id", request.container_id)
        check_range("pid", request.pid, 2**31 - 1, least=1)
        await self.accelerators.admit(request)
        return pb.AdmitContainerResponse()

    async def GetEngine(self, _request: pb.GetEngineRequest) -> pb.GetEngineResponse:
        options = [process_bound(self.settings), *self.settings.container_options]
        return pb.GetEngineResponse(command=self.accelerators.engine.command, container_options=options)
