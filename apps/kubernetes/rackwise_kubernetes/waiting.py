"""The pods that were refused. Has the scheduler try one again once it would fit.

The scheduler tries again when the cluster changes, or after five minutes. It cannot see a reset that ends, a budget
that rises or a verdict that passes. So the bridge asks Rackwise, once for each shape, and touches the pods that fit.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, NoReturn

from rackwise import Allocation, AsyncClient, RackwiseError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise_kubernetes.api import PODS, KubeError
from rackwise_kubernetes.asks import PodId, id_of
from rackwise_kubernetes.bookings import HELD_STATES
from rackwise_kubernetes.objects import PREFIX, Pod, key_of
from rackwise_kubernetes.placing import Placing

RETRIED = f"{PREFIX}retried"

MAX_WAITING = 20_000
SHAPES_A_ROUND = 100
PODS_A_SHAPE = 16

_SHORTEST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 2.0


class Shape(NamedTuple):
    request: bytes
    nodes: frozenset[str]


_UNKNOWN = Shape(b"", frozenset())


class Waiting:
    def __init__(self, client: AsyncClient, placing: Placing) -> None:
        self._client, self._placing, self._cluster = client, placing, placing.cluster
        self._groups: dict[Shape, dict[PodId, None]] = {}  # Both in the order of their turns.
        self._shapes: dict[PodId, Shape] = {}
        self._node_sets: dict[frozenset[str], frozenset[str]] = {}  # So that equal ones are kept once.
        self._pulse, self._has_news = Pulse(), False
        self._cluster.pods.observers.append(self._pod_changed)
        placing.bookings.observers.append(self._allocation_changed)

    def add(self, pod: Pod, ask: AllocateRequest | None, nodes: Sequence[str]) -> None:
        """`ask` is None for a pod whose claim could not be read."""
        if (known := self._cluster.known_pod(*id_of(pod))) and (known.spec.node_name or known.is_over):
            return  # Nothing would take it off again, and it would stand before the others of its shape.
        request = id_of(pod).uid.encode()
        if ask:
            alike = AllocateRequest(job=ask.job, for_tenant=ask.for_tenant, tenant_unverified=ask.tenant_unverified)
            alike.job.id = pod.metadata.namespace
            alike.job.ClearField("annotations")
            request = alike.SerializeToString(deterministic=True)
        names = frozenset(nodes)
        self._add(id_of(pod), Shape(request, self._node_sets.setdefault(names, names)))

    def discard(self, pod: PodId) -> None:
        if (shape := self._shapes.pop(pod, None)) is not None:
            del self._groups[shape][pod]
            if not self._groups[shape]:
                del self._groups[shape]

    def add_all_unbound(self) -> None:
        """An earlier bridge may have refused them, on nodes that this one does not know. Each is tried once."""
        for pod in self._cluster.pods.items.values():
            if pod.spec.resource_claims and not (pod.spec.node_name or pod.is_over):
                self._add(id_of(pod), _UNKNOWN)
        self._has_news = True

    async def run(self) -> NoReturn:
        outage = OutageLog("have refused pods tried again")
        while True:
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            await self._pulse.until(lambda: self._has_news, _LONGEST_PAUSE_SECONDS)
            self._has_news = False
            self._node_sets = {shape.nodes: shape.nodes for shape in self._groups}
            try:
                for shape in list(islice(self._groups, SHAPES_A_ROUND)):
                    await self._try(shape)
                outage.worked()
            except KubeError as error:
                outage.failed(error)

    async def _try(self, shape: Shape) -> None:
        if (group := self._groups.pop(shape, None)) is None:
            return
        self._groups[shape] = group
        # One whose claim has gone says nothing of the others.
        pods = list(islice(group if shape is _UNKNOWN else filter(self._may_ask, group), PODS_A_SHAPE))
        if not pods or (shape is not _UNKNOWN and not await self._would_fit(pods[0], shape.nodes)):
            return
        self._has_news = True
        for pod in pods:
            self.discard(pod)  # First, since the scheduler may refuse it anew before the patch is answered.
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            touch = {"metadata": {"uid": pod.uid, "annotations": {RETRIED: now}}}
            try:
                # Through its status, so that the bridge needs no right to change what a pod runs.
                await self._cluster.api.call("PATCH", PODS.path(pod.key, "status"), touch)
            except KubeError as error:
                if error.status not in (404, 409, 422):  # Gone, or replaced by another of its name.
                    self._add(pod, shape)
                    self._has_news = False
                    raise

    def _may_ask(self, pod_id: PodId) -> bool:
        pod = self._cluster.known_pod(*pod_id)
        return pod is None or key_of(pod.metadata.namespace, pod.claim_name) in self._cluster.claims.items

    async def _would_fit(self, pod_id: PodId, nodes: frozenset[str]) -> bool:
        if (pod := self._cluster.known_pod(*pod_id)) is None:
            return True  # The touch finds out whether it is gone, or only too new for the mirror.
        try:
            ask = await self._placing.ask_of(pod)
            ask.validate_only = True
            ask.allowed_nodes.extend(nodes)
            await self._client.call(ask)
        except RackwiseError:
            return False
        return True

    def _add(self, pod: PodId, shape: Shape) -> None:
        self.discard(pod)
        if len(self._shapes) < MAX_WAITING:
            self._shapes[pod] = shape
            self._groups.setdefault(shape, {})[pod] = None

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and (after is None or after.spec.node_name or after.is_over or id_of(after) != id_of(before)):
            self.discard(id_of(before))

    def _allocation_changed(self, allocation: Allocation) -> None:
        if allocation.state not in HELD_STATES:
            self._has_news = True
            self._pulse.fire()
