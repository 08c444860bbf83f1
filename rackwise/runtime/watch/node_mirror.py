"""A copy of inventory's nodes, which the other three services each keep."""

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest, Node, WatchNodesRequest
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub

_CATCH_UP_SECONDS = 1.0


class NodeMirror(Mirror[Node]):
    """A copy of inventory's nodes, which a watch keeps current."""

    def __init__(self, peers: Peers) -> None:
        self.inventory = InventoryServiceStub(peers.channel("inventory"))
        super().__init__(
            "inventory",
            lambda start: self.inventory.WatchNodes(WatchNodesRequest(start=start)),
            lambda change: change.node,
            lambda node: node.name,
        )

    async def catch_up(self, *, restricting: bool = False) -> bool:
        """Waits for the changes that inventory has now, so that a caller sees what it just did there.

        Says whether it got them. While inventory is down, the copy serves as it is.
        """
        # An empty acknowledgement confirms nothing, and only asks for the newest revision.
        request = AcknowledgeNodesRequest(restricting=restricting)
        try:
            response = await self.inventory.AcknowledgeNodes(request, timeout=_CATCH_UP_SECONDS)
        except grpc.aio.AioRpcError:
            is_complete = False
        else:
            is_complete = await self.advanced.until(lambda: self.has_reached(response.latest), _CATCH_UP_SECONDS)
        if not self.store_id:
            raise UnavailableError("this service has not yet heard from inventory", reason="STALE_VIEW")
        return is_complete
