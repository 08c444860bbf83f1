"""The servicer of NodeService."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.errors import NotFoundError, invalid_field
from rackwise.facts.names import check_name, nearest
from rackwise.runtime.access.callers import caller_tenant, may_see
from rackwise.v1 import node_pb2 as pb
from rackwise.v1.assignment_pb2 import Assignment
from rackwise_node.agent.agent import Agent
from rackwise_node.api.device_operations import DeviceOperations
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.drivers.local import Launched, LocalDriver
from rackwise_node.monitor.messages import detection_message
from rackwise_node.processes.marks import Started


@dataclass(frozen=True, slots=True)
class NodeServicer:
    agents: Mapping[str, Agent]
    operations: DeviceOperations
    local: LocalDriver
    groups: GroupTree

    async def GetDetection(self, request: pb.GetDetectionRequest) -> pb.GetDetectionResponse:
        monitor = agent_named(self.agents, request.node).monitor
        devices = [card.message() for card in monitor.cards.values()]
        return pb.GetDetectionResponse(detection=detection_message(monitor.probes, devices))

    async def GetHost(self, _request: pb.GetHostRequest) -> pb.GetHostResponse:
        shim_gaps = [gap for agent in self.agents.values() for gap in agent.shim_trials.gaps()]
        return pb.GetHostResponse(nodes=self.agents, confinement_gaps=self.groups.gaps(), shim_gaps=shim_gaps)

    async def GetAssignment(self, request: pb.GetAssignmentRequest) -> pb.GetAssignmentResponse:
        agent = agent_named(self.agents, request.node)
        agent.acceptance.require()
        assignment = agent.holdings.assignment
        if caller_tenant():
            own = [each for each in assignment.shards if may_see(each.tenant)]
            assignment = Assignment(node=assignment.node, generation=assignment.generation, shards=own)
        return pb.GetAssignmentResponse(assignment=assignment)

    async def PrepareShard(self, request: pb.PrepareShardRequest) -> pb.PrepareShardResponse:
        check_name("allocation_id", request.allocation_id)
        agent = agent_named(self.agents, request.node)
        if request.HasField("launcher"):
            first = _started(request.process) if request.HasField("process") else None
            launched = await self.local.start(agent.runners, request.allocation_id, _started(request.launcher), first)
        else:
            launched = Launched(await agent.runners.prepare(request.allocation_id), is_contained=False)
        return pb.PrepareShardResponse(
            shard=launched.prepared.assigned,
            environment=launched.prepared.environment,
            contained=launched.is_contained,
        )

    async def AllocateDeviceMemory(self, request: pb.AllocateDeviceMemoryRequest) -> pb.AllocateDeviceMemoryResponse:
        handle = await self.operations.allocate_memory(request.device_uuid, request.size_mib)
        return pb.AllocateDeviceMemoryResponse(handle=handle)

    async def FreeDeviceMemory(self, request: pb.FreeDeviceMemoryRequest) -> pb.FreeDeviceMemoryResponse:
        await self.operations.free_memory(request.handle)
        return pb.FreeDeviceMemoryResponse()

    async def SetPowerLimit(self, request: pb.SetPowerLimitRequest) -> pb.SetPowerLimitResponse:
        return pb.SetPowerLimitResponse(
            device=await self.operations.set_power_limit(request.device_uuid, request.watts)
        )


def _started(process: pb.HostProcess) -> Started:
    return Started(process.pid, process.started_ms)


def agent_named(agents: Mapping[str, Agent], name: str) -> Agent:
    if not name:
        if len(agents) != 1:
            raise invalid_field("node", f"is required, since this service runs {len(agents)} simulated nodes")
        return next(iter(agents.values()))
    check_name("node", name)
    if name not in agents:
        raise NotFoundError(f"this service does not run node {name}{nearest(name, agents)}")
    return agents[name]
