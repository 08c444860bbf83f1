"""The servicer of NodeService."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.names import check_name, nearest
from rackwise.v1 import node_pb2 as pb
from rackwise_node.agent import Agent
from rackwise_node.device_operations import DeviceOperations
from rackwise_node.messages import detection_message


@dataclass(frozen=True, slots=True)
class NodeServicer:
    agents: Mapping[str, Agent]
    operations: DeviceOperations

    async def GetDetection(self, request: pb.GetDetectionRequest) -> pb.GetDetectionResponse:
        monitor = self._agent(request.node).monitor
        devices = [card.message() for card in monitor.cards.values()]
        return pb.GetDetectionResponse(detection=detection_message(monitor.probes, devices))

    async def GetAssignment(self, request: pb.GetAssignmentRequest) -> pb.GetAssignmentResponse:
        agent = self._agent(request.node)
        agent.admission.require()
        return pb.GetAssignmentResponse(assignment=agent.holdings.assignment)

    async def PrepareShard(self, request: pb.PrepareShardRequest) -> pb.PrepareShardResponse:
        check_name("allocation_id", request.allocation_id)
        agent = self._agent(request.node)
        shard, environment = await agent.prepare(request.allocation_id)
        return pb.PrepareShardResponse(shard=shard, environment=environment)

    async def AllocateDeviceMemory(self, request: pb.AllocateDeviceMemoryRequest) -> pb.AllocateDeviceMemoryResponse:
        handle = await self.operations.allocate_memory(request.uuid, request.size_mib)
        return pb.AllocateDeviceMemoryResponse(handle=handle)

    async def FreeDeviceMemory(self, request: pb.FreeDeviceMemoryRequest) -> pb.FreeDeviceMemoryResponse:
        await self.operations.free_memory(request.handle)
        return pb.FreeDeviceMemoryResponse()

    async def SetPowerLimit(self, request: pb.SetPowerLimitRequest) -> pb.SetPowerLimitResponse:
        return pb.SetPowerLimitResponse(device=await self.operations.set_power_limit(request.uuid, request.watts))

    def _agent(self, name: str) -> Agent:
        if not name:
            if len(self.agents) != 1:
                raise invalid_field("node", f"is required, since this service runs {len(self.agents)} simulated nodes")
            return next(iter(self.agents.values()))
        check_name("node", name)
        if name not in self.agents:
            raise NotFoundError(f"this service does not run node {name}{nearest(name, self.agents)}")
        return self.agents[name]
