"""What attestation asks the scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from rackwise.errors import NotFoundError
from rackwise.limits import MAX_PAGE_SIZE
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.status import from_rpc_error
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.capacity_pb2 import GetCapacityRequest, GetCapacityResponse
from rackwise.v1.capacity_pb2_grpc import CapacityServiceStub
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from rackwise.v1.tenant_pb2 import CheckTenantRequest
from rackwise.v1.tenant_pb2_grpc import TenantServiceStub


class Bookings:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._stub = SchedulerServiceStub(peers.channel("scheduler"))
        self._capacity = CapacityServiceStub(peers.channel("scheduler"))
        self._tenants = TenantServiceStub(peers.channel("scheduler"))

    async def allocation(self, allocation_id: str) -> Allocation | None:
        request = pb.GetAllocationRequest(allocation_id=allocation_id)
        try:
            with self._calling():
                response: pb.GetAllocationResponse = await self._stub.GetAllocation(
                    request, timeout=CALL_TIMEOUT_SECONDS
                )
        except NotFoundError:
            return None
        return response.allocation

    async def devices_held_on(self, node: str) -> set[str]:
        request, held = pb.ListAllocationsRequest(node=node, page_size=MAX_PAGE_SIZE), set[str]()
        while True:
            with self._calling():
                page = await self._stub.ListAllocations(request, timeout=CALL_TIMEOUT_SECONDS)
            held.update(grant.uuid for each in page.allocations for shard in each.shards for grant in shard.devices)
            if not page.next_page_token:
                return held
            request.page_token = page.next_page_token

    async def capacity_of(self, pool: str) -> GetCapacityResponse:
        with self._calling():
            return await self._capacity.GetCapacity(GetCapacityRequest(pool=pool), timeout=CALL_TIMEOUT_SECONDS)

    async def check_tenant(self, tenant: str) -> None:
        with self._calling():
            await self._tenants.CheckTenant(CheckTenantRequest(tenant=tenant), timeout=CALL_TIMEOUT_SECONDS)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise from_rpc_error(error, self._peers.address_of("scheduler")) from None
