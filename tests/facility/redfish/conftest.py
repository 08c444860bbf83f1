import asyncio
import os
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import pytest

from rackwise_facility.redfish.poller import RedfishPoller
from rackwise_facility.redfish.settings import RedfishSettings
from tests.facility.redfish.device import Device


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RACKWISE_") and name != "RACKWISE_PUBLIC_DATA"]:
        monkeypatch.delenv(name)


@pytest.fixture
def device():
    started = []

    def start(routes, tls=None):
        started.append(Device(routes, tls))
        return started[-1]

    yield start
    for each in started:
        each.stop()


class Outcomes:
    """For each meter, the watts or the cause of failure of each poll."""

    def __init__(self):
        self.of = defaultdict(list)
        self._changed = asyncio.Event()

    def add(self, meter, outcome):
        self.of[meter.pdu].append(outcome)
        self._changed.set()

    async def until(self, check):
        async with asyncio.timeout(30):
            while not check():
                self._changed.clear()
                await self._changed.wait()

    async def next(self, name, count=1):
        seen = len(self.of[name])
        await self.until(lambda: len(self.of[name]) >= seen + count)
        return self.of[name][seen : seen + count]


@pytest.fixture
def polling():
    """Runs a poller on meters given as {PDU name: URL, or the meter's fields}."""

    @asynccontextmanager
    async def run(meters, **settings):
        listed = [{"pdu": name} | ({"url": at} if isinstance(at, str) else at) for name, at in meters.items()]
        outcomes = Outcomes()
        settings = RedfishSettings(redfish_meters=listed, redfish_poll_seconds=0.02, **settings)
        task = asyncio.create_task(RedfishPoller(settings, outcomes.add, outcomes.add).run())
        try:
            yield outcomes
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    return run
