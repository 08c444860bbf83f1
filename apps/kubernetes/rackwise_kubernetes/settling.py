"""Keeps pods and allocations in step: neither outlasts the other.

It compares what is, and not what happened, so a bridge that was down catches up as a running one keeps up. The mirrors
only say where to look. Each release and eviction is decided again on the pod as the API server has it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NoReturn

from rackwise import Allocation, AsyncClient, InvalidArgumentError, NotFoundError, RackwiseError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING, EndReason
from rackwise_kubernetes.api import PODS, KubeError
from rackwise_kubernetes.asks import PodId, id_of, pod_of
from rackwise_kubernetes.bookings import HELD_STATES
from rackwise_kubernetes.events import Events
from rackwise_kubernetes.objects import Pod
from rackwise_kubernetes.placing import ALLOCATION, Placing

log = logging.getLogger(__name__)

PODS_AT_ONCE = 16

_SHORTEST_PAUSE_SECONDS = 0.1
_AGAIN_SECONDS = 1.0
_AGAIN_IF_UNKNOWN_SECONDS = 60.0


class Settling:
    def __init__(self, client: AsyncClient, placing: Placing, bind_seconds: float) -> None:
        self._client, self._placing, self._bind_seconds = client, placing, bind_seconds
        self._cluster, self._bookings, self._events = placing.cluster, placing.bookings, Events(placing.cluster.api)
        self._not_before: dict[PodId, float] = {}
        self._slots = asyncio.Semaphore(PODS_AT_ONCE)
        self._outage = OutageLog("keep pods and allocations in step")
        self._pulse, self._has_news = Pulse(), True
        self._cluster.pods.observers.append(lambda _, after: self._wake(after is None or after.is_over))
        self._bookings.observers.append(lambda each: self._wake(each.state != ALLOCATION_STATE_ACTIVE))

    async def run(self) -> NoReturn:
        while True:
            await self._pulse.until(lambda: self._has_news, _AGAIN_SECONDS)
            self._has_news = False
            now, asked_at = time.monotonic(), self._placing.asked_at
            self._not_before = {pod: until for pod, until in self._not_before.items() if until > now}
            for pod in asked_at.keys() - self._bookings.by_pod.keys():
                del asked_at[pod]
            pods = {*self._bookings.by_pod, *map(id_of, self._cluster.pods.items.values())}
            await asyncio.gather(*(self._settle(pod) for pod in pods if self._needs_a_look(pod)))
            for pod in pods:
                for alert in [alert for each in self._bookings.of(pod) for alert in each.alerts]:
                    await self._events.warn(pod, "RackwiseAlert", alert)
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)

    def _wake(self, matters: bool) -> None:
        if matters:
            self._has_news = True
            self._pulse.fire()

    def _needs_a_look(self, pod_id: PodId) -> bool:
        pod, held = self._cluster.known_pod(*pod_id), self._bookings.of(pod_id)
        if pod is None or pod.is_over:
            return bool(held)
        if not pod.spec.node_name:
            return bool(held) and self._waited_in_vain(pod_id)
        if pod_id in self._not_before:
            return False
        if any(each.shards[0].node != pod.spec.node_name for each in held):
            return True
        lost = held[0].state == ALLOCATION_STATE_EVICTING if held else bool(pod.spec.resource_claims)
        return lost and not pod.metadata.deletion_timestamp

    def _waited_in_vain(self, pod_id: PodId) -> bool:
        """The scheduler does not say when it gives a pod up between filter and bind."""
        since = self._placing.asked_at.setdefault(pod_id, time.monotonic())
        evicting = any(each.state == ALLOCATION_STATE_EVICTING for each in self._bookings.of(pod_id))
        return evicting or time.monotonic() - since > self._bind_seconds

    async def _settle(self, pod_id: PodId) -> None:
        async with self._slots, self._bookings.lock(pod_id):
            try:
                pod = await self._cluster.pod_now(*pod_id)
                if pod is None or pod.is_over:
                    await self._placing.undo(pod_id, None)  # Kubernetes clears such a pod's claim by itself.
                elif pod.spec.node_name:
                    await self._settle_bound(pod)
                elif self._waited_in_vain(pod_id):
                    await self._placing.undo(pod_id, pod)
                self._outage.worked()
            except (RackwiseError, KubeError) as error:
                self._outage.failed(error)

    async def _settle_bound(self, pod: Pod) -> None:
        pod_id = id_of(pod)
        for elsewhere in [each for each in self._bookings.of(pod_id) if each.shards[0].node != pod.spec.node_name]:
            await self._bookings.release(elsewhere)
        if pod.metadata.deletion_timestamp:
            return
        allocation = next(iter(self._bookings.of(pod_id)), None) or await self._named_by(pod)
        if allocation and allocation.state != ALLOCATION_STATE_ACTIVE:
            self._not_before[pod_id] = time.monotonic() + _AGAIN_SECONDS
            await self._evict(pod, allocation)

    async def _named_by(self, pod: Pod) -> Allocation | None:
        """Only an allocation that Rackwise says has ended evicts a pod, so one that lost its state ends no work."""
        note = "Rackwise has no record of this pod's GPUs"
        if allocation_id := pod.metadata.annotations.get(ALLOCATION):
            with suppress(NotFoundError, InvalidArgumentError):
                allocation = await self._client.get_allocation(allocation_id)
                if pod_of(allocation, self._cluster.id) == id_of(pod):  # The pod's owner can edit the annotation.
                    return allocation
        else:
            note += ". A pod that is made with a nodeName skips the scheduler, and gets none: use a nodeSelector"
        self._not_before[id_of(pod)] = time.monotonic() + _AGAIN_IF_UNKNOWN_SECONDS
        await self._events.warn(id_of(pod), "RackwiseAllocationUnknown", note)
        return None

    async def _evict(self, pod: Pod, allocation: Allocation) -> None:
        pod_id, grace_seconds = id_of(pod), 0  # Once the allocation has ended, its cards may be another job's.
        why = allocation.end_message or EndReason.Name(allocation.end_reason).removeprefix("END_REASON_").lower()
        if allocation.state in HELD_STATES:
            # By the scheduler's clock alone, so that one which is ahead here cuts no grace short.
            began_seconds = allocation.eviction_time.ToSeconds() or int(time.time())
            left_seconds = allocation.eviction_deadline.ToSeconds() - began_seconds
            grace_seconds = min(pod.spec.termination_grace_period_seconds, left_seconds)
        await self._events.warn(pod_id, "RackwiseEviction", f"Rackwise takes back allocation {allocation.id}: {why}")
        # With no grace at all, the pod would be deleted before its kubelet had stopped it.
        options = {"preconditions": {"uid": pod_id.uid}, "gracePeriodSeconds": max(grace_seconds, 1)}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.metadata.name}}
        try:
            await self._cluster.api.call("POST", PODS.path(pod.key, "eviction"), eviction | {"deleteOptions": options})
        except KubeError as error:
            # A budget answers 429, two budgets for one pod 500, and an admission webhook what it likes.
            if error.status not in (0, 404, 409):
                note = f"{error} At the deadline, Rackwise stops the pod's work all the same."
                await self._events.warn(pod_id, "RackwiseEvictionBlocked", note)
            if error.status not in (404, 409, 429):
                raise
        else:
            log.info("evicted a pod", extra={"pod": pod.key, "allocation": allocation.id, "cause": why})
