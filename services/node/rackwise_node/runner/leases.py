"""Renews the leases of the jobs whose holders the node sees alive."""

from contextlib import suppress
from typing import NoReturn

from rackwise.errors import RackwiseError
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.runner.runners import Runners

_MOST_SECONDS = 5.0


class Leases:
    """Stands in for a holder that is suspended, or whose token has ended, and so cannot renew its own lease."""

    def __init__(self, holdings: Holdings, runners: Runners, scheduler: SchedulerLink) -> None:
        self.vouched: set[str] = set()
        """Allocations without a known launcher, whose leases the node renews all the same."""
        self._holdings, self._runners, self._scheduler = holdings, runners, scheduler

    async def run(self) -> NoReturn:
        while True:
            await self._holdings.pulse.until(self._attended)
            await self._renew(self._attended())

    async def _renew(self, leases: dict[str, float]) -> None:
        with suppress(RackwiseError):
            await self._scheduler.attend(self._holdings.assignment.node, list(leases))
        wait_seconds = min(_MOST_SECONDS, min(leases.values(), default=0) / 4)
        await self._holdings.pulse.until(lambda: self._attended().keys() - leases.keys(), wait_seconds)

    def _attended(self) -> dict[str, float]:
        """The length of each one's lease, in seconds."""
        return {
            each.allocation_id: each.job.lease.ToTimedelta().total_seconds()
            for each in self._holdings.assignment.shards
            if each.job.lease.ToNanoseconds() and (each.allocation_id in self.vouched or self._sees(each.allocation_id))
        }

    def _sees(self, allocation_id: str) -> bool:
        shard = self._runners.shard(allocation_id)
        return shard is not None and shard.is_launcher_alive()
