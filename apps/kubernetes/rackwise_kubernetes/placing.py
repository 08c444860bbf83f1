"""Books a pod's job when the scheduler filters its nodes, and binds the pod there.

Booking cannot wait for the bind, which runs beside the next pod's filter: both pods would be promised the same cards.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rackwise import Allocation, AlreadyExistsError, FailedPreconditionError, RackwiseError
from rackwise.facts.kubernetes import CLAIM
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise_kubernetes.api import CLAIMS, PODS, KubeError
from rackwise_kubernetes.asks import PodId, claim_in_use, id_of, read_ask
from rackwise_kubernetes.bookings import Bookings
from rackwise_kubernetes.claim_status import clear_claim, reserve_claim
from rackwise_kubernetes.cluster import Cluster
from rackwise_kubernetes.objects import PREFIX, Claim, Pod, key_of

# Annotations of a bound pod.
ALLOCATION = f"{PREFIX}allocation"
DEVICES = f"{PREFIX}devices"

_TEMPLATE_SECONDS = 0.25
_NEW_POD_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Placing:
    cluster: Cluster
    bookings: Bookings
    asked_at: dict[PodId, float] = field(default_factory=dict)
    """When the scheduler last asked about each pod that is booked and not bound, on the monotonic clock."""

    async def ask_of(self, pod: Pod, claim: Claim | None = None) -> AllocateRequest:
        own = pod.metadata
        if claim is None and pod.claim_name:
            claim = await self.cluster.claims.get(key_of(own.namespace, pod.claim_name))
        if (namespace := await self.cluster.namespaces.get(own.namespace)) is None:
            raise FailedPreconditionError(f"there is no namespace {own.namespace}")
        ask = read_ask(pod, claim, namespace, self.cluster.id)
        holder = self.bookings.holder_of(ask.job.annotations[CLAIM])
        if claim and holder and holder != id_of(pod):
            raise claim_in_use(claim, holder.key.partition("/")[2])
        return ask

    async def with_its_claim(self, pod: Pod) -> Pod:
        """A new pod reaches the scheduler just before its claim is made from the template. Refusing costs a second."""

        def named() -> Pod | None:
            known = self.cluster.known_pod(*id_of(pod))
            return known if known and known.claim_name else None

        if pod.claim_name:
            return pod
        if (created := pod.metadata.creation_timestamp) and time.time() - created.timestamp() < _NEW_POD_SECONDS:
            await self.cluster.pods.pulse.until(named, _TEMPLATE_SECONDS)
        return named() or pod

    async def choose(self, pod: Pod, ask: AllocateRequest, nodes: Sequence[str]) -> str:
        """Returns the node on which the job is now booked, or raises its refusal."""
        async with self.bookings.lock(id_of(pod)):
            # A late call. A new booking would pass for the pod's own, and hide the end of the one that it runs on.
            if (known := self.cluster.known_pod(*id_of(pod))) and known.spec.node_name:
                raise FailedPreconditionError("the pod is bound already")
            return (await self._book(pod, ask, nodes)).shards[0].node

    async def bind(self, pod_id: PodId, node: str) -> None:
        async with self.bookings.lock(pod_id):
            try:
                await self._bind(pod_id, node)
            except (RackwiseError, KubeError) as error:
                # A binding that got no clear answer may yet take effect, so that booking is left to its timeout.
                if not (isinstance(error, KubeError) and (error.status == 0 or error.status >= 500)):
                    with suppress(RackwiseError, KubeError):
                        await self._give_back(pod_id)
                raise

    async def _bind(self, pod_id: PodId, node: str) -> None:
        api, annotations = self.cluster.api, {}
        pod = await self.cluster.pod_now(*pod_id)
        if pod and pod.spec.node_name == node:
            return
        if pod is None or pod.is_over or pod.spec.node_name:
            raise FailedPreconditionError("the pod is gone, or is bound already")
        if pod.spec.resource_claims:
            claim = await api.find(CLAIMS, key_of(pod.metadata.namespace, pod.claim_name)) if pod.claim_name else None
            if claim is None:
                raise FailedPreconditionError("the pod's ResourceClaim is gone")
            # Asking again confirms the booking, or makes it anew if it ended while volumes were being provisioned.
            allocation = await self._book(pod, await self.ask_of(pod, claim), [node])
            await reserve_claim(api, claim, pod, allocation.shards[0])
            devices = ",".join(each.uuid for each in allocation.shards[0].devices)
            annotations = {ALLOCATION: allocation.id, DEVICES: devices}
        # The API server copies a binding's annotations to the pod, in the same write.
        metadata = {"name": pod.metadata.name, "uid": pod_id.uid, "annotations": annotations}
        await api.call("POST", PODS.path(pod.key, "binding"), {"metadata": metadata, "target": {"name": node}})

    async def _book(self, pod: Pod, ask: AllocateRequest, nodes: Sequence[str]) -> Allocation:
        pod_id = id_of(pod)
        request = AllocateRequest(
            job=ask.job, for_tenant=ask.for_tenant, tenant_unverified=ask.tenant_unverified, allowed_nodes=nodes
        )
        if all(each.job.tenant == ask.job.tenant for each in self.bookings.of(pod_id)):
            with suppress(AlreadyExistsError):
                allocation = await self._allocate(pod_id, request)
                if _serves(allocation, nodes):
                    return allocation
        # What an earlier try booked no longer suits.
        await self._give_back(pod_id)
        if not _serves(allocation := await self._allocate(pod_id, request), nodes):
            raise FailedPreconditionError(f"the pod's job is live as {allocation.id}, which it cannot use")
        return allocation

    async def _allocate(self, pod_id: PodId, request: AllocateRequest) -> Allocation:
        allocation = await self.bookings.allocate(request)
        self.asked_at[pod_id] = time.monotonic()
        return allocation

    async def _give_back(self, pod_id: PodId) -> None:
        """Unless the pod is bound, as it is when only the answer to a bind was lost."""
        pod = await self.cluster.pod_now(*pod_id)
        if pod is None or not pod.spec.node_name:
            await self.undo(pod_id, pod)

    async def undo(self, pod_id: PodId, pod: Pod | None) -> None:
        """For a pod that is not bound. The claim goes first, since only the allocation reminds anyone of it."""
        if pod and self.bookings.of(pod_id):
            await clear_claim(self.cluster.api, pod)
        for allocation in self.bookings.of(pod_id):
            await self.bookings.release(allocation)


def _serves(allocation: Allocation, nodes: Sequence[str]) -> bool:
    active = allocation.state == ALLOCATION_STATE_ACTIVE and not allocation.asked_by_tenant
    return active and allocation.shards[0].node in nodes
