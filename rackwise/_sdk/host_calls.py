"""The operations that a GPU host's own node service answers, on its Unix socket."""

from rackwise._sdk.shapes import Call, Listing, whole_response
from rackwise.v1 import accelerator_pb2, node_pb2, workload_pb2
from rackwise.v1.allocation_pb2 import Allocation


def prepare_shard(allocation: Allocation, *, node: str = "") -> Call[node_pb2.PrepareShardResponse]:
    """On a granted host: claims its shard, and gives the variables to start its processes with.

    `node` is needed only for a job on several simulated nodes, which one service runs.
    """
    only = allocation.shards[0].node if len(allocation.shards) == 1 else ""
    return Call(node_pb2.PrepareShardRequest(node=node or only, allocation_id=allocation.id), whole_response)


def list_turns(*, node: str = "") -> Listing[workload_pb2.Turn]:
    """On a GPU host: the tasks that take turns on its cards."""
    return Listing(workload_pb2.ListTurnsRequest(node=node), lambda response: response.turns)


def list_accelerators(*, node: str = "") -> Listing[accelerator_pb2.Accelerator]:
    """On a GPU host: its named accelerators, by name."""
    request = accelerator_pb2.ListAcceleratorsRequest(node=node)
    return Listing(request, lambda response: response.accelerators)
