"""A copy of inventory's nodes, which the other three services each keep."""

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.mirror import Mirror
from rackwise.runtime.peers import Peers
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest, Node, WatchNodesRequest
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub

_CATCH_UP_SECONDS = 1.0


class NodeMirror(Mirror[Node]):
    def __init__(self, peers: Peers) -> None:
        self.inventory = InventoryServiceStub(peers.channel("inventory"))
        super().__init__(
            "inventory",
            lambda start: self.inventory.WatchNodes(WatchNodesRequest(start=start)),
            lambda change: change.node,
            lambda node: node.name,
        )

    async def catch_up(self) -> None:
        """Waits for the changes that inventory has now, so that a caller sees what it just did there.

        While inventory is down, the copy serves as it is.
        """
        try:
            # An empty acknowledgement confirms nothing, and only asks for the newest revision.
            response = await self.inventory.AcknowledgeNodes(AcknowledgeNodesRequest(), timeout=_CATCH_UP_SECONDS)
        except grpc.aio.AioRpcError:
            pass
        else:
            await self.advanced.until(lambda: self.has_reached(response.latest), _CATCH_UP_SECONDS)
        if not self.store_id:
            raise UnavailableError("this service has not yet heard from inventory", reason="STALE_VIEW")
