"""Makes one allocation's share of a card fit for the next job."""

import asyncio

from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.driver_calls import DriverCalls
from rackwise_node.monitor.card import Card
from rackwise_node.workloads.processes import allocations_of, kill_if_owned

_TRIES = 20
_TRY_SECONDS = 0.1


async def reset_card(card: Card, driver: DriverCalls, allocation_id: str, *, whole: bool) -> None:
    """Kills the allocation's processes, and no others. Raises unless the driver then shows that they have gone."""
    uuid = card.facts.uuid

    def kill_and_list() -> list[int]:
        processes = card.backend.processes(uuid)
        for pid, owner in allocations_of(processes).items():
            if owner == allocation_id:
                kill_if_owned(pid, allocation_id)
                card.killed[pid] = allocation_id
        pids = [process.pid for process in processes]
        # Remembered from one reset to the next, since a dying process no longer shows its environment.
        card.killed = {pid: card.killed[pid] for pid in pids if pid in card.killed}
        return pids

    for _ in range(_TRIES):
        try:
            pids = await driver.run(card.backend, "reset", uuid, kill_and_list)
        except UnsupportedError:
            return  # This backend cannot see processes, so there is nothing that it could wait for.
        dying = [pid for pid in pids if card.killed.get(pid) == allocation_id]
        if not dying:
            if whole and pids:
                raise BackendError(f"process {min(pids)}, which Rackwise did not grant, is using it")
            return
        await asyncio.sleep(_TRY_SECONDS)
    raise BackendError(f"process {min(dying)} was killed, and has not gone")
