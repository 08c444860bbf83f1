"""Sends the nodes' power reports to the scheduler, until each has arrived or a newer one has replaced it."""

import asyncio
from itertools import islice
from typing import NoReturn

from rackwise.errors import RackwiseError
from rackwise.limits import MAX_BATCH_SIZE
from rackwise.runtime.peers.channels import RETRY_SECONDS
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.power_sharing_pb2 import PowerReport
from rackwise_node.assignment.scheduler_link import SchedulerLink


class PowerLink:
    """The newest power report of each node that the scheduler has not yet had."""

    def __init__(self, scheduler: SchedulerLink) -> None:
        self._scheduler, self._pulse, self._outage = scheduler, Pulse(), OutageLog("report power limits")
        self._unsent: dict[str, PowerReport] = {}

    def send(self, report: PowerReport) -> None:
        self._unsent[report.node] = report
        self._pulse.fire()

    async def run(self) -> NoReturn:
        while True:
            await self._pulse.until(lambda: self._unsent)
            reports = [self._unsent.pop(node) for node in list(islice(self._unsent, MAX_BATCH_SIZE))]
            try:
                await self._scheduler.report_power(reports)
            except RackwiseError as error:
                self._outage.failed(error)
                self._unsent = {each.node: each for each in reports} | self._unsent
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._outage.worked()
