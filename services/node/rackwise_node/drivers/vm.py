"""The driver of a virtual machine, whose hypervisor its user starts.

It gets no signal at an eviction: it would quit at once, while its owner can use the grace to shut the guest down.
"""

from rackwise.errors import FailedPreconditionError
from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.v1.workload_pb2 import PrepareMachineResponse
from rackwise_node.agent.agent import Agent
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Workload


async def prepare_machine(agent: Agent, allocation_id: str, *, validate_only: bool = False) -> PrepareMachineResponse:
    """Nothing is claimed unless all of the shard's cards can be passed through."""
    agent.runners.require_touchable()
    allocation = await agent.runners.allocation(allocation_id)
    if (shard := next((each for each in allocation.shards if each.node == agent.machine.name), None)) is None:
        raise FailedPreconditionError(f"allocation {allocation_id} has no shard on {agent.machine.name}")
    plan = agent.passthrough.plan(shard)
    if not validate_only:
        prepared = await agent.runners.prepare(allocation_id, Workload(Kind.VM))
        plan.environment[ALLOCATION_VARIABLE] = prepared.needs.environment[ALLOCATION_VARIABLE]
    return plan
