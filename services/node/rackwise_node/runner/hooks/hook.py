"""What every hook is."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar

from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.backends.interface import BackendError
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.shard import Prepared, Shard


class Hook(ABC):
    """One step of a shard's preparation. A crash may repeat either direction, so both can be done twice.

    A BackendError on the way up ends the job, unless it may be running. On the way down it keeps the shard booked.
    """

    name: ClassVar[str]
    """In the journal."""
    is_hardware: ClassVar[bool] = False
    """The node also sets hardware from its assignment alone, so a reset undoes such a hook even if it never ran."""

    def applies(self, prepared: Prepared) -> bool:
        return True

    @abstractmethod
    async def run(self, shard: Shard, prepared: Prepared) -> None: ...

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        """After a forced release the node no longer knows the shard's devices, and `assigned` has none."""
        return


async def reset_each_card(
    shard: Shard, grants: Iterable[DeviceGrant], monitor: Monitor, reset: Callable[[DeviceGrant, Card], Awaitable[None]]
) -> None:
    """Side by side. It raises with every card's failure, once all have finished."""

    async def failure_of(grant: DeviceGrant) -> str:
        try:
            if card := monitor.cards.get(grant.uuid):
                await reset(grant, card)
            elif shard.may_have_run:
                raise BackendError("it is missing")
        except BackendError as failure:
            return f"{grant.uuid} cannot be reset: {failure}"
        return ""

    if failures := list(filter(None, await asyncio.gather(*map(failure_of, grants)))):
        raise BackendError("; ".join(failures))
