"""What each node's GPUs draw, from the readings that inventory publishes."""

from collections.abc import Iterable
from typing import NoReturn

from rackwise.runtime.mirror import follow_stream
from rackwise.runtime.peers import Peers
from rackwise.v1.inventory_pb2 import WatchReadingsRequest, WatchReadingsResponse
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub


class GpuPower:
    def __init__(self) -> None:
        self._watts_by_node: dict[str, list[int]] = {}

    def readings_of(self, nodes: Iterable[str]) -> list[int]:
        return [watts for node in nodes for watts in self._watts_by_node.get(node, ())]

    async def follow(self, peers: Peers) -> NoReturn:
        inventory = InventoryServiceStub(peers.channel("inventory"))
        await follow_stream(
            "watch readings",
            lambda: inventory.WatchReadings(WatchReadingsRequest()),
            self._receive,
            on_break=self._watts_by_node.clear,
        )

    def _receive(self, response: WatchReadingsResponse) -> None:
        for node in response.nodes:
            self._watts_by_node[node.node] = [
                reading.power_watts for reading in node.readings if reading.HasField("power_watts")
            ]
