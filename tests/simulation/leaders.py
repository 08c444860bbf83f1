"""The scheduler's processes. Each is the real service, with all its background tasks, less gRPC and the election."""

import asyncio
from math import inf

from rackwise.errors import RackwiseError, UnavailableError
from rackwise.runtime.access.callers import Caller, Permission, current_caller
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.store.database import DeposedError
from rackwise_scheduler import service
from rackwise_scheduler.settings import SchedulerSettings
from tests.simulation.disk import Store
from tests.simulation.loop import Process
from tests.simulation.publishers import Links

STALE_SECONDS = 15
_SETTINGS = {
    "insecure": True,  # There are no tokens to ask about.
    "stale_seconds": STALE_SECONDS,
    "default_grace_seconds": 5,
    "max_power_grace_seconds": 5,
    "drain_pacing_seconds": 10,
    "ramp_seconds": 5,
    "reservation_lead_seconds": 5,
    "fair_share_half_life_seconds": 60,
}


class Leader(Process):
    def __init__(self, world, name):
        super().__init__()
        self.name, self.started_at, self.is_dead = name, world.loop.now, False
        self.pauses, self.disk_outages = [], []
        """Each as [from, until]."""
        self._world, self._methods = world, {}

    def open(self):
        world = self._world

        def open_store(_name, migrations):
            self.store = Store(world, self, migrations)
            return self.store

        around = Surroundings(world.disk.path.parent, world.clock, Links(world, self), open_elsewhere=open_store)
        built = service.build(SchedulerSettings.model_construct(**_SETTINGS), around)
        for contract, servicer in built.servicers:
            self._methods |= {each.input_type: getattr(servicer, each.name) for each in contract.methods}
        for background in built.background:
            self.start(self._watch_over(background))

    async def serve(self, call):
        """As the gate does: a process that no longer leads begins and answers nothing, but what has begun runs on."""
        current_caller.set(Caller(call.name, frozenset(Permission)))
        request = type(call.request).FromString(call.request.SerializeToString())
        try:
            self._check_leading()
            try:
                response = await self._methods[request.DESCRIPTOR](request)
            finally:
                self._check_leading()
        except RackwiseError as error:
            call.error = error
        except Exception as error:
            self._world.blame(f"{self.name} failed on {call.name}", error)
            call.error = UnavailableError("it failed", reason="NO_SERVER")
        else:
            call.response = type(response).FromString(response.SerializeToString())
        call.stored_revision = self._world.disk.revision

    def stream(self, request):
        return self._methods[request.DESCRIPTOR](request)

    def freeze(self):
        self.frozen = True
        self.pauses.append([self._world.loop.now, inf])

    def wake(self):
        if not self.is_dead:
            self.pauses[-1][1] = self._world.loop.now
            self.thaw()

    def crash(self):
        if not self.is_dead:
            self.is_dead = self.frozen = True
            self.store.close()
            self._world.leaders.replace_soon(self)

    async def crash_here(self):
        self.crash()
        await asyncio.get_running_loop().create_future()

    def cannot_commit(self):
        if not self.disk_outages or self.disk_outages[-1][1] < inf:
            self.disk_outages.append([self._world.loop.now, inf])

    def has_committed(self):
        if self.disk_outages:
            self.disk_outages[-1][1] = min(self.disk_outages[-1][1], self._world.loop.now)

    def _check_leading(self):
        if self is not self._world.leaders.newest:
            raise DeposedError("another has the lock")

    async def _watch_over(self, background):
        try:
            await background()
        except DeposedError as error:
            if self is self._world.leaders.newest:
                self._world.blame(f"{self.name} gave up with nobody to depose it", error)
        except Exception as error:
            self._world.blame(f"a background task of {self.name} failed", error)
        else:
            return
        self.crash()


class Leaders:
    def __init__(self, world):
        self.all, self.newest = [], None
        self._world, self._chance, self._standby = world, world.chance("leaders"), Process()

    def start(self):
        self.newest = Leader(self._world, f"leader-{len(self.all) + 1}")
        self.all.append(self.newest)
        self._world.note(f"{self.newest.name} starts")
        self.newest.open()

    def replace_soon(self, leader):
        async def replace():
            await asyncio.sleep(self._chance.choice([0.1, 1, 3, 30]) * self._chance.random())
            if leader is self.newest:
                self.start()

        if leader is self.newest:
            self._standby.start(self._world.guarded(replace))

    def close(self):
        for leader in self.all:
            if hasattr(leader, "store"):
                leader.store.close()
