"""Keeps each accelerator's allocations and CDI spec in step with its containers.

A container runs for as long as the process that its hook named is alive, and exists for as long as the engine lists it.
Both are looked up afresh, so a service that was down catches up on what it missed.
"""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from rackwise.addresses import node_socket
from rackwise.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    RackwiseError,
    RefusedError,
    UnavailableError,
    missing,
)
from rackwise.runtime.access.callers import Permission, caller_may, may_see, require_user
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1 import accelerator_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, ALLOCATION_STATE_RELEASING
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.agent.agent import Agent
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.interface import BackendError
from rackwise_node.containers import cdi
from rackwise_node.containers.engine import Engine
from rackwise_node.processes.marks import Started, signal_descendants, started
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.shim import restarted_folder
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Shard, Workload
from rackwise_node.settings import NodeSettings
from rackwise_node.state.write_ahead_file import WriteAheadFile

MAX_ACCELERATORS = 1000
MAX_PER_ALLOCATION = 16
MAX_CONTAINERS = 256
WAIT_SECONDS = 60.0
"""How long a claim waits for its container to be created, or started again."""

_POLL_SECONDS = 5.0
_RESET_POLL_SECONDS = 0.05
_RESET_SECONDS = 150.0


@dataclass(frozen=True, slots=True)
class Record:
    node: str
    tenant: str
    user: str
    mark: str
    persistent_id: str
    running_id: str
    of_one_container: bool
    warns: bool = True  # Its containers get SIGTERM at an eviction. An execution's get that from their own driver.
    container_id: str = ""  # Once the engine or the hook has shown it.
    boot_id: str = ""
    running: Mapping[str, Started] = field(default_factory=dict)  # First processes, by container.

    @property
    def allocation_ids(self) -> list[str]:
        return list(filter(None, (self.persistent_id, self.running_id)))


class Accelerators(Driver):
    """The CDI devices that this host offers to containers, each backed by one or two allocations."""

    def __init__(
        self, agents: Mapping[str, Agent], settings: NodeSettings, state: Path, scheduler: SchedulerLink, clock: Clock
    ) -> None:
        self.engine = Engine(settings.container_engine)
        self._agents, self._settings, self._scheduler, self._clock = agents, settings, scheduler, clock
        adapter = TypeAdapter(dict[str, Record])
        self._file = WriteAheadFile(
            state / "accelerators.json", adapter, "release all accelerators, and stop their containers"
        )
        socket = (settings.socket or node_socket(state)).resolve()
        self._hook = [sys.executable, "-P", "-m", "rackwise_node.containers.hook", str(socket), str(state.resolve())]
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wait_until = dict.fromkeys(self._file.records, clock.monotonic() + WAIT_SECONDS)
        self._kept_for_restart: set[str] = set()
        self._pulse, self._has_news = Pulse(), False
        self._outage = OutageLog("list the engine's containers")

    def holds(self, shard: Shard) -> bool:
        return bool(self._records_of(shard))

    async def stop(self, shard: Shard, assigned: AssignedShard, grace_seconds: float) -> None:
        named = {first for record in self._records_of(shard) if record.warns for first in record.running.values()}
        for first in named.intersection(shard.containers()):
            await asyncio.to_thread(signal_descendants, first, signal.SIGTERM)

    def first_process(self, shard: Shard, container_id: str) -> Started | None:
        """Of one of the shard's running containers."""
        named = (record.running.get(container_id) for record in self._records_of(shard))
        return next((first for first in named if first in shard.containers()), None)

    def look_again(self) -> None:
        self._has_news = True
        self._pulse.fire()

    def listed(self, node: str) -> list[pb.Accelerator]:
        own = (name for name, each in self._file.records.items() if may_see(each.tenant) and each.node in self._agents)
        return [self._message(name) for name in sorted(own) if node in ("", self._file.records[name].node)]

    async def create(self, agent: Agent, request: pb.CreateAcceleratorRequest, *, warns: bool = True) -> pb.Accelerator:
        name, ids = request.name, (request.persistent_allocation_id, request.running_allocation_id)
        jobs = [(await agent.runners.allocation(each)).job for each in ids if each]
        if len({(job.tenant, job.user) for job in jobs}) > 1:
            raise FailedPreconditionError("the two allocations belong to different users")
        mark = agent.holdings.mark_of(ids[0] or ids[1])
        record = Record(agent.machine.name, jobs[0].tenant, jobs[0].user, mark, *ids, request.of_one_container, warns)
        async with self._lock(name):
            earlier = self._file.records.get(name)
            if earlier and earlier.allocation_ids != record.allocation_ids:
                raise AlreadyExistsError(f"this host already has an accelerator named {name}")
            if not earlier and len(self._file.records) >= MAX_ACCELERATORS:
                raise FailedPreconditionError(f"this host has {MAX_ACCELERATORS} accelerators, which is the limit")
            if not earlier and sum(each.mark == mark for each in self._file.records.values()) >= MAX_PER_ALLOCATION:
                raise FailedPreconditionError(f"the job has {MAX_PER_ALLOCATION} accelerators, which is the limit")
            self._wait_until[name] = self._clock.monotonic() + WAIT_SECONDS
            self._save(name, earlier or record)
            try:
                await self._write_spec(name)
            except BaseException:
                if not earlier:
                    self._forget(name)
                raise
            self.look_again()
            return self._message(name)

    async def delete(self, name: str, *, force: bool) -> None:
        async with self._owned(name) as record:
            if (running := self._running(record)) and not force:
                containers = ", ".join(each[:12] for each in running)
                raise FailedPreconditionError(f"{name} is in use by container {containers}", reason="IN_USE")
            if not await self._remove(name, "its accelerator was removed"):
                raise UnavailableError("the scheduler cannot be told to release it")

    async def admit(self, request: pb.AdmitContainerRequest) -> None:
        name, container_id = request.name, request.container_id
        async with self._owned(name) as record:
            if record.of_one_container and record.container_id not in ("", container_id):
                raise FailedPreconditionError(f"{name} belongs to container {record.container_id[:12]}")
            if len(self._running(record).keys() - {container_id}) >= MAX_CONTAINERS:
                raise FailedPreconditionError(f"{MAX_CONTAINERS} containers run on {name}, which is the limit")
            if (first := started(request.pid)) is None:
                raise FailedPreconditionError(
                    "the node service cannot see the container: run it in the host's PID namespace"
                )
            if record.running_id:
                self._save(name, record := replace(record, running_id=await self._held_again(record)))
            if await self._write_spec(name) != request.spec_digest:
                # The engine has read the spec already, so this start would get the devices that it named before.
                self._wait_until[name] = self._clock.monotonic() + WAIT_SECONDS
                self._kept_for_restart.add(name)
                raise FailedPreconditionError(
                    f"{name} has other devices now, since its last ones are taken or gone: start the container again",
                    reason="DEVICES_CHANGED",
                )
            self._kept_for_restart.discard(name)
            if caller_may(Permission.OPERATE):  # Any other caller could name a process that it wants signalled.
                for shard in filter(None, map(self._agents[record.node].runners.shard, record.allocation_ids)):
                    shard.write_ahead(containers=(*shard.containers(), first))
            boot_id, running = self._agents[record.node].machine.boot_id, {**self._running(record), container_id: first}
            own = container_id if record.of_one_container else ""
            self._save(name, replace(record, container_id=own, boot_id=boot_id, running=running))

    async def run(self) -> NoReturn:
        following: asyncio.Task[NoReturn] | None = None
        async with asyncio.TaskGroup() as group:
            while True:
                self._has_news = False
                needs_engine = any(record.of_one_container for record in self._file.records.values())
                if needs_engine and not following:
                    following = group.create_task(self.engine.follow_events(self.look_again))
                elif following and not needs_engine:
                    following.cancel()
                    following = None
                await self._settle_all()
                await self._pulse.until(lambda: self._has_news, _POLL_SECONDS if self._file.records else None)

    async def _settle_all(self) -> None:
        before, containers = self._file.records.copy(), None
        if any(record.of_one_container for record in before.values()):
            try:
                containers = await self.engine.containers()
                self._outage.worked()
            except RackwiseError as error:
                self._outage.failed(error)
        for name, record in before.items():
            agent, lock = self._agents.get(record.node), self._lock(name)
            if agent and agent.holdings.has_heard and agent.acceptance.owns_name and not lock.locked():
                async with lock:
                    if self._file.records.get(name) is not record:  # It is newer than the listing.
                        self.look_again()
                        continue
                    with suppress(RackwiseError):  # It is tried again at the next look.
                        await self._settle(name, agent, containers)

    async def _settle(self, name: str, agent: Agent, containers: Mapping[str, str] | None) -> None:
        record, is_waiting = self._file.records[name], self._clock.monotonic() < self._wait_until.get(name, 0)
        if record.persistent_id and not agent.holdings.is_running(record.persistent_id):
            await self._remove(name, "its container's other allocation has ended")
            return
        running = self._running(record)
        if record.of_one_container and containers is not None and not running:
            found = record.container_id or next((key for key, each in containers.items() if each == name), "")
            if found not in containers and (found or not is_waiting):
                await self._remove(name, "its container was removed" if found else "its container was never created")
                return
            self._save(name, record := replace(record, container_id=found))
        is_held = agent.holdings.is_running(record.running_id)
        if is_held and record.container_id and not running and not (is_waiting and name in self._kept_for_restart):
            await agent.runners.release(record.running_id, "its container is not running")
        if not self._spec_path(name).exists():  # As after a reboot.
            await self._restore_spec(name, record)

    def _records_of(self, shard: Shard) -> list[Record]:
        own = (record for record in self._file.records.values() if record.node == shard.record.node)
        return [record for record in own if shard.id in record.allocation_ids]

    async def _restore_spec(self, name: str, record: Record) -> None:
        if record.running_id:
            # It gives nothing, and its digest makes the hook take the claim, write the true one and ask for a restart.
            cdi.write_spec(self._spec_path(name), cdi.spec_of(name, cdi.needs_of([], Path()), self._hook))
        else:
            await self._write_spec(name)

    async def _held_again(self, record: Record) -> str:
        """The devices that it had, if they are free, since the spec that the engine has read names those."""
        deadline = self._clock.monotonic() + _RESET_SECONDS
        while (state := (await self._scheduler.allocation(record.running_id)).state) == ALLOCATION_STATE_RELEASING:
            if self._clock.monotonic() > deadline:
                raise FailedPreconditionError("its devices have not been reset since its last run")
            await asyncio.sleep(_RESET_POLL_SECONDS)
        if state != ALLOCATION_STATE_RELEASED:
            return record.running_id
        with suppress(RefusedError):
            return (await self._scheduler.retake(record.node, record.running_id, same_devices=True)).id
        return (await self._scheduler.retake(record.node, record.running_id, same_devices=False)).id

    async def _write_spec(self, name: str) -> str:
        """Returns its digest."""
        record = self._file.records[name]
        runners, workload = self._agents[record.node].runners, Workload(Kind.CONTAINER, record.mark)
        shards = [await runners.prepare(each, workload) for each in record.allocation_ids]
        needs = cdi.needs_of(shards, self._settings.driver_root)
        cdi.write_spec(self._spec_path(name), cdi.spec_of(name, needs, self._hook))
        return cdi.digest_of(needs)

    async def _remove(self, name: str, why: str) -> bool:
        record = self._file.records[name]
        agent = self._agents[record.node]
        for allocation_id in filter(agent.holdings.is_running, record.allocation_ids):
            if not await agent.runners.release(allocation_id, why):
                return False
        self._forget(name)
        return True

    def _forget(self, name: str) -> None:
        with suppress(OSError):  # A spec that stays is refused by its hook.
            self._spec_path(name).unlink()
        record = self._file.records[name]
        self._save(name, None)
        if record.running_id and not any(each.mark == record.mark for each in self._file.records.values()):
            self._agents[record.node].shims.remove(restarted_folder(record.mark))
        self._wait_until.pop(name, None)
        self._kept_for_restart.discard(name)
        self.look_again()

    def _save(self, name: str, record: Record | None) -> None:
        try:
            self._file.write(name, record)
        except BackendError as failure:
            raise FailedPreconditionError(str(failure)) from None

    def _running(self, record: Record) -> dict[str, Started]:
        if record.boot_id != self._agents[record.node].machine.boot_id:
            return {}
        return {container: first for container, first in record.running.items() if first.is_alive()}

    def _message(self, name: str) -> pb.Accelerator:
        record = self._file.records[name]
        holdings = self._agents[record.node].holdings
        accelerator = pb.Accelerator(
            name=name,
            cdi_device=f"{cdi.KIND}={name}",
            tenant=record.tenant,
            of_one_container=record.of_one_container,
            running_containers=self._running(record),
            spec_path=str(self._spec_path(name)),
        )
        for each in record.allocation_ids:
            assigned = holdings.shard_of(each) if holdings.is_running(each) else None
            devices = assigned.shard.devices if assigned else None
            accelerator.claims.add(allocation_id=each, persistent=each == record.persistent_id, devices=devices)
        return accelerator

    @asynccontextmanager
    async def _owned(self, name: str) -> AsyncIterator[Record]:
        async with self._lock(name):
            record = self._file.records.get(name)
            if record is None or not may_see(record.tenant) or record.node not in self._agents:
                raise missing("accelerator", f"this host has no accelerator named {name}")
            require_user(record.user)
            yield record

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _spec_path(self, name: str) -> Path:
        return cdi.spec_path(self._settings.cdi_folder, name)
