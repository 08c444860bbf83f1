"""Carries the labels and the cordon of each Kubernetes node over to the Rackwise node of the same name."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import NoReturn

from rackwise import AsyncClient, RackwiseError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT_END
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED
from rackwise.v1.maintenance_pb2 import OfflineMark, TakeOfflineRequest
from rackwise_kubernetes.cluster import RETRY_SECONDS, Cluster
from rackwise_kubernetes.labels import carried_labels, label_changes
from rackwise_kubernetes.objects import Node

CORDONED = "cordoned in Kubernetes"
NODES_AT_ONCE = 16

_SHORTEST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5.0


class Nodes:
    def __init__(self, client: AsyncClient, cluster: Cluster, renamed_labels: Mapping[str, str]) -> None:
        self._client, self._cluster, self._renamed = client, cluster, renamed_labels
        self._operator_labels: dict[str, dict[str, str]] = {}
        self._has_listed, self._has_news, self._pulse = False, False, Pulse()
        self._slots = asyncio.Semaphore(NODES_AT_ONCE)
        self._outages: defaultdict[str, OutageLog] = defaultdict(lambda: OutageLog("carry a node over"))
        cluster.nodes.observers.append(self._node_changed)

    async def follow_inventory(self) -> NoReturn:
        outage = OutageLog("watch Rackwise's nodes")
        while True:
            try:
                async for update in self._client.watch_nodes():
                    outage.worked()
                    if update.position.phase == WATCH_PHASE_SNAPSHOT_END:
                        self._operator_labels, self._has_listed = {}, True
                    for node in (change.node for change in update.changes):
                        self._operator_labels[node.name] = dict(node.operator_labels)
                        if node.state == NODE_STATE_RETIRED:
                            del self._operator_labels[node.name]
                    self._wake()
            except RackwiseError as error:
                outage.failed(error)
            await asyncio.sleep(RETRY_SECONDS)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            await self._pulse.until(lambda: self._has_news, _LONGEST_PAUSE_SECONDS)
            await self.carry_all()

    async def carry_all(self) -> None:
        await self._pulse.until(lambda: self._has_listed)
        self._has_news = False
        try:
            marks = {mark.node: mark async for mark in self._client.list_offline_marks()}
        except RackwiseError as error:
            self._outages[""].failed(error)
            return
        self._outages[""].worked()
        nodes = self._cluster.nodes.items
        await asyncio.gather(
            *(self._carry(nodes[name], marks.get(name)) for name in nodes.keys() & self._operator_labels)
        )

    async def _carry(self, node: Node, mark: OfflineMark | None) -> None:
        name, wanted = node.metadata.name, carried_labels(node.metadata.labels, self._renamed)
        async with self._slots:
            try:
                if node.spec.unschedulable and mark is None:
                    await self._client.call(TakeOfflineRequest(node=name, reason=CORDONED, keep_jobs=True))
                elif not node.spec.unschedulable and mark and mark.reason == CORDONED and not mark.drain:
                    await self._client.bring_online(node=name)  # An operator's own mark or drain stays.
                to_set, to_remove = label_changes(wanted, self._operator_labels.get(name, {}))
                if to_set or to_remove:
                    await self._client.label_node(name, to_set, remove=to_remove)
            except RackwiseError as error:
                self._outages[name].failed(RackwiseError(f"{name}: {error.message}"))
            else:
                self._outages.pop(name, None)

    def _node_changed(self, before: Node | None, after: Node | None) -> None:
        if after and not (before and (before.spec, before.metadata.labels) == (after.spec, after.metadata.labels)):
            self._wake()

    def _wake(self) -> None:
        self._has_news = True
        self._pulse.fire()
