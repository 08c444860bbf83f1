"""The allocations that this cluster's pods hold, as Rackwise last said. It is the bridge's only record of them."""

import asyncio
from collections.abc import Callable
from typing import NoReturn
from weakref import WeakValueDictionary

from rackwise import Allocation, AsyncClient, RackwiseError
from rackwise.facts.kubernetes import CLAIM
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT_END
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise_kubernetes.asks import PodId, pod_of
from rackwise_kubernetes.cluster import RETRY_SECONDS

HELD_STATES = (ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING)


class Bookings:
    def __init__(self, client: AsyncClient, cluster_id: str) -> None:
        self.by_pod: dict[PodId, dict[str, Allocation]] = {}
        self.has_listed = False
        self.pulse = Pulse()
        self.observers: list[Callable[[Allocation], None]] = []
        """Each is given every allocation of the fleet that changes."""
        self._client, self._cluster_id = client, cluster_id
        self._by_claim: dict[str, PodId] = {}
        self._revision = 0
        self._locks: WeakValueDictionary[PodId, asyncio.Lock] = WeakValueDictionary()

    def of(self, pod: PodId) -> list[Allocation]:
        return list(self.by_pod.get(pod, {}).values())

    def holder_of(self, claim_uid: str) -> PodId | None:
        return self._by_claim.get(claim_uid)

    def lock(self, pod: PodId) -> asyncio.Lock:
        """Held while a pod's allocation is booked, bound or released."""
        return self._locks.setdefault(pod, asyncio.Lock())

    async def allocate(self, request: AllocateRequest) -> Allocation:
        """Needs no request_id: a delayed copy books for a pod that is gone or bound, and is released as any such."""
        allocation: Allocation = (await self._client.call(request)).allocation
        self._note_answer(allocation)
        return allocation

    async def release(self, allocation: Allocation) -> None:
        if ended := await self._client.release(allocation, final=True):
            self._note_answer(ended)

    async def run(self) -> NoReturn:
        outage = OutageLog("watch Rackwise's allocations")
        while True:
            try:
                async for update in self._client.watch_allocations():
                    outage.worked()
                    if update.position.phase == WATCH_PHASE_SNAPSHOT_END:
                        self.by_pod, self._by_claim, self.has_listed = {}, {}, True
                    self._revision = update.position.revision
                    for change in update.changes:
                        self._note(change.allocation)
                    self.pulse.fire()
            except RackwiseError as error:
                outage.failed(error)
            await asyncio.sleep(RETRY_SECONDS)

    def _note_answer(self, allocation: Allocation) -> None:
        if allocation.revision > self._revision:  # Otherwise the watch has given this, or something newer.
            self._note(allocation)

    def _note(self, allocation: Allocation) -> None:
        if pod := pod_of(allocation, self._cluster_id):
            held, claim_uid = self.by_pod.setdefault(pod, {}), allocation.job.annotations.get(CLAIM, "")
            if allocation.state in HELD_STATES:
                held[allocation.id] = kept = Allocation()
                kept.CopyFrom(allocation)  # Or it would keep the whole message that it came in alive.
                self._by_claim[claim_uid] = pod
            else:
                held.pop(allocation.id, None)
                still_used = any(each.job.annotations.get(CLAIM) == claim_uid for each in held.values())
                if self._by_claim.get(claim_uid) == pod and not still_used:
                    del self._by_claim[claim_uid]
            if not held:
                del self.by_pod[pod]
        for observe in self.observers:
            observe(allocation)
