"""The real scheduler, with its gate, its store and its controllers, as a process of its own that times its event loop.

Its caller plays inventory and facility, and sends it the messages of their watches.
"""

import asyncio
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import grpc
import uvloop

from rackwise.runtime.identity.authenticators import EveryoneIs
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.host import Background, Host, Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.event_pb2 import WATCH_PHASE_CHANGES, WatchPosition
from rackwise.v1.facility_pb2 import WatchFacilityResponse
from rackwise.v1.inventory_pb2 import WatchNodesResponse
from rackwise_scheduler.service import Scheduler
from rackwise_scheduler.settings import SchedulerSettings
from rackwise_server.suite.memory import collect_only_the_young, reuse_freed_memory

CONTROL = "rackwise.Benchmark"
_LOOK_SECONDS = 0.002


class Peerless:
    """Feeds the scheduler's views, and measures the CPU time for which no timer gets to run."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._views, self._longest_seconds = scheduler.state.views, 0.0

    def handler(self) -> Any:
        methods = {"Nodes": self._take_nodes, "Facility": self._take_facility, "LongestStall": self._longest_stall}
        handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
        return grpc.method_handlers_generic_handler(CONTROL, handlers)

    async def keep_fresh(self) -> NoReturn:
        while True:
            for view in self._views.all:
                view.note_latest(
                    WatchPosition(revision=view.mirror.revision, store_id=view.mirror.store_id), time.monotonic()
                )
            await asyncio.sleep(0.5)

    async def keep_timing(self) -> NoReturn:
        while True:
            began = time.thread_time()
            await asyncio.sleep(_LOOK_SECONDS)
            self._longest_seconds = max(self._longest_seconds, time.thread_time() - began)

    async def _longest_stall(self, _body: bytes, _context: object) -> bytes:
        await asyncio.sleep(2 * _LOOK_SECONDS)
        seconds, self._longest_seconds = self._longest_seconds, 0.0
        return str(seconds).encode()

    async def _take_nodes(self, body: bytes, _context: object) -> bytes:
        return _receive(self._views.nodes, WatchNodesResponse.FromString(body))

    async def _take_facility(self, body: bytes, _context: object) -> bytes:
        return _receive(self._views.building, WatchFacilityResponse.FromString(body))


def _receive(mirror: Any, response: WatchNodesResponse | WatchFacilityResponse) -> bytes:
    response.position.phase, response.position.revision = WATCH_PHASE_CHANGES, mirror.revision + 1
    mirror.receive(response)
    return b""


async def serve(state: Path) -> None:
    clock, settings, failure = Clock(), SchedulerSettings(), asyncio.Future[None]()
    scheduler = Scheduler(settings, Surroundings(state, clock, Peers(lambda _: f"unix:{state}/nobody")))
    peers, host = Peerless(scheduler), Host(settings, EveryoneIs(), clock, failure.set_exception)
    background: tuple[Background, ...] = (
        scheduler.store.journal.supervise,
        scheduler.controllers.run,
        scheduler.power.run,
    )
    background += peers.keep_fresh, peers.keep_timing
    host.add(Service(scheduler.servicers, (*background, collect_only_the_young)))
    host._server.add_generic_rpc_handlers([peers.handler()])
    address = host.listen("127.0.0.1:0")
    await host.start()
    reuse_freed_memory()
    print(f"ready on {address}", flush=True)
    await failure


if __name__ == "__main__":
    uvloop.run(serve(Path(sys.argv[1])))
