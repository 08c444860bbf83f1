"""Waits for a pending allocation. A wait that is interrupted takes its job out of the queue."""

from contextlib import aclosing, closing, suppress
from typing import TYPE_CHECKING

from rackwise._sdk.allocation_calls import HOLDERS_LEASE_SECONDS, lacks_lease
from rackwise.errors import FailedPreconditionError, RackwiseError, RefusedError, UnavailableError
from rackwise.v1 import allocation_pb2 as pb

if TYPE_CHECKING:
    from rackwise._sdk.async_client import AsyncClient
    from rackwise._sdk.client import Client


def wait(client: "Client", allocation: pb.Allocation | str, *, leased: bool = False) -> pb.Allocation:
    """With `leased`, the job has a lease meanwhile, so that a program killed in the queue is not granted for ever."""
    found = client.get_allocation(allocation) if isinstance(allocation, str) else allocation
    try:
        if leased := leased and _is_pending(found) and lacks_lease(found):
            with suppress(FailedPreconditionError, UnavailableError):
                found = client.renew(found, lease=HOLDERS_LEASE_SECONDS)
        while _is_pending(found):
            # The queue outlasts an outage, so the wait does too.
            with suppress(UnavailableError), closing(client.watch_allocations(allocation_id=found.id)) as updates:
                changes = next(updates).changes
                while changes and _is_pending(changes[-1].allocation):
                    changes = next(updates).changes
                found = client.get_allocation(found)
        if leased:
            found = client.renew(_granted(found), lease=0)
    except BaseException:
        with suppress(RackwiseError):
            client.release(found, final=True)
        raise
    return _granted(found)


async def wait_async(client: "AsyncClient", allocation: pb.Allocation | str, *, leased: bool = False) -> pb.Allocation:
    found = await client.get_allocation(allocation) if isinstance(allocation, str) else allocation
    try:
        if leased := leased and _is_pending(found) and lacks_lease(found):
            with suppress(FailedPreconditionError, UnavailableError):
                found = await client.renew(found, lease=HOLDERS_LEASE_SECONDS)
        while _is_pending(found):
            with suppress(UnavailableError):
                async with aclosing(client.watch_allocations(allocation_id=found.id)) as updates:
                    changes = (await anext(updates)).changes
                    while changes and _is_pending(changes[-1].allocation):
                        changes = (await anext(updates)).changes
                found = await client.get_allocation(found)
        if leased:
            found = await client.renew(_granted(found), lease=0)
    except BaseException:
        with suppress(RackwiseError):
            await client.release(found, final=True)
        raise
    return _granted(found)


def _is_pending(allocation: pb.Allocation) -> bool:
    return allocation.state == pb.ALLOCATION_STATE_PENDING


def _granted(allocation: pb.Allocation) -> pb.Allocation:
    if allocation.state in (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING):
        return allocation
    why = f": {allocation.end_message}" if allocation.end_message else ""
    message = f"job {allocation.job.id!r} ended as {allocation.id} before it could be used{why}"
    if allocation.end_reason == pb.END_REASON_QUEUE_TIMEOUT:
        raise RefusedError(message, reason="QUEUE_TIMEOUT")
    raise FailedPreconditionError(message, reason="ALLOCATION_ENDED")
