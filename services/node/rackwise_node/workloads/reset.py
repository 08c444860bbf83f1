"""Makes one allocation's share of a card fit for the next job."""

import asyncio
from collections.abc import Mapping

from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.driver_calls import DriverCalls
from rackwise_node.monitor.card import Card
from rackwise_node.workloads.processes import Identity, identify, kill

_TRIES = 20
_TRY_SECONDS = 0.1


async def reset_card(
    card: Card, driver: DriverCalls, allocation_id: str, known: Mapping[int, Identity], *, whole: bool
) -> None:
    """Kills the allocation's processes, and no others. Raises unless the driver then shows that they have gone."""
    uuid = card.facts.uuid

    def kill_and_list() -> dict[int, Identity]:
        listed = identify(card.backend.processes(uuid), {**known, **card.found_by_reset})
        # Remembered from one try to the next, since a dying process no longer shows its environment.
        card.found_by_reset = listed
        for pid, identity in listed.items():
            if identity.mark == allocation_id:
                kill(pid, identity)
        return listed

    for _ in range(_TRIES):
        try:
            listed = await driver.run(card.backend, "reset", uuid, kill_and_list)
        except UnsupportedError:
            return  # This backend cannot see processes, so there is nothing that it could wait for.
        dying = [pid for pid, identity in listed.items() if identity.mark == allocation_id]
        if not dying:
            if whole and listed:
                raise BackendError(f"process {min(listed)}, which Rackwise did not grant, is using it")
            return
        await asyncio.sleep(_TRY_SECONDS)
    raise BackendError(f"process {min(dying)} was killed, and has not gone")
