"""Runs the turns of one node's tasks: it watches which have work, and makes the switches that the credits call for."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from rackwise.errors import FailedPreconditionError, RackwiseError
from rackwise.facts.names import clipped
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.turns.credits import Standing, charge, due_switches, first_credit, rivals_of
from rackwise_node.hardware.turns.swapping import Swapping
from rackwise_node.hardware.turns.task import Task, weight_of
from rackwise_node.hardware.wanted_modes import takes_turns
from rackwise_node.machine import Machine
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.processes.marks import marked_by
from rackwise_node.settings import NodeSettings

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.01
_SCAN_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_START_SECONDS = 2.0
_FIRST_TURN_SECONDS = 240.0
_LOOK_SECONDS = 0.1
# With less CPU time than this in one look, a task is doing nothing but the driver's housekeeping: 0.08 ms on an H100.
_STIR_SECONDS = 0.0003
# NVML's utilisation is that of its last sample period, of up to 1 s. Until two have passed, it may be a rival's.
_FRESH_READING_SECONDS = 2.0


def _is_due_a_look(task: Task, now: float) -> bool:
    return now - task.looked_at >= _LOOK_SECONDS and not task.lock.locked()


class Arbiter:
    """Gives the tasks that share a card their turns on it."""

    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        acceptance: Acceptance,
        holdings: Holdings,
        monitor: Monitor,
        scheduler: SchedulerLink,
    ) -> None:
        self.tasks: dict[str, Task] = {}
        self._machine, self._settings, self._acceptance, self._holdings = machine, settings, acceptance, holdings
        self._monitor, self._scheduler = monitor, scheduler
        self._ending: set[str] = set()
        self._confirming: set[Task] = set()
        self._ticked = Pulse()
        self._group = asyncio.TaskGroup()

    async def first_turn(self, assigned: AssignedShard) -> None:
        """Returns when the task has its cards, which it keeps until its launcher has started a process."""

        def has_turn() -> bool:
            if (task := self.tasks.get(allocation_id)) is None:
                return not self._holdings.is_running(allocation_id)
            task.starting_until = time.monotonic() + _START_SECONDS
            task.known_at_start = frozenset(task.swapping.processes)
            return bool(task.problem) or (task.standing.running and not task.standing.switching)

        allocation_id = assigned.allocation_id
        if self._arbitrates(assigned) and not await self._ticked.until(has_turn, _FIRST_TURN_SECONDS):
            raise FailedPreconditionError(f"its first turn did not come within {_FIRST_TURN_SECONDS:g} s")

    async def run(self) -> NoReturn:
        try:
            async with self._group:
                self._spawn(self._keep_scanning())
                while True:
                    await self._holdings.pulse.until(lambda: self.tasks or self._assigned())
                    self._follow_assignment()
                    self._decide(time.monotonic())
                    self._ticked.fire()
                    await asyncio.sleep(_TICK_SECONDS)
        finally:
            for task in self.tasks.values():
                task.swapping.close()

    def _arbitrates(self, assigned: AssignedShard) -> bool:
        return not self._machine.simulated and any(map(takes_turns, assigned.shard.devices))

    def _assigned(self) -> dict[str, AssignedShard]:
        if not self._acceptance.owns_name or self._machine.observe_only:
            return {}
        shards = (each for each in self._holdings.assignment.shards if each.shard.state == SHARD_STATE_CLAIMED)
        return {each.allocation_id: each for each in shards if self._arbitrates(each)}

    def _standings(self) -> list[Standing]:
        return [task.standing for task in self.tasks.values() if not task.problem or task.standing.switching]

    def _follow_assignment(self) -> None:
        assigned = self._assigned()
        self._ending &= assigned.keys() | self.tasks.keys()
        for allocation_id in assigned.keys() - self.tasks.keys() - self._ending:
            self.tasks[allocation_id] = task = self._new_task(assigned[allocation_id])
            self._spawn(self._adopt(task))
        for allocation_id, task in self.tasks.items():
            ended = (
                allocation_id not in assigned or assigned[allocation_id].allocation_state == ALLOCATION_STATE_RELEASING
            )
            if ended and allocation_id not in self._ending and not task.standing.switching:
                self._ending.add(allocation_id)
                task.standing.switching, task.standing.wants = task.standing.running, False
                task.problem = task.problem or "it has ended"
                self._spawn(self._end(task))

    def _new_task(self, assigned: AssignedShard) -> Task:
        grants = list(filter(takes_turns, assigned.shard.devices))
        cards = frozenset(grant.uuid for grant in grants)
        standing = Standing(cards, weight_of(assigned, self._settings.max_turn_weight), 0.0, switching=True)
        standing.credit = first_credit(standing, self._standings())
        mark, timeout_seconds = self._holdings.mark_of(assigned.allocation_id), self._settings.swap_timeout_seconds
        return Task(assigned, grants, standing, Swapping(mark, cards, partial(self._pids_on, cards), timeout_seconds))

    def _charge(self, task: Task, until: float) -> None:
        seconds, task.charged_until = max(until - task.charged_until, 0), until
        charge(task.standing, self._standings(), seconds)
        task.run_seconds += seconds * task.standing.wants

    def _decide(self, now: float) -> None:
        by_standing = {task.standing: task for task in self.tasks.values()}
        for task in self.tasks.values():
            if task.problem:
                continue
            if not task.standing.switching:
                self._watch(task, now)
            elif _is_due_a_look(task, now):  # A request can come while its rival is swapped in.
                self._look_for_work(task, now)
        for switch in due_switches(self._standings()):
            incoming, outgoing = by_standing[switch.incoming], [by_standing[each] for each in switch.outgoing]
            if incoming.standing.running and not outgoing:
                self._begin_turn(incoming)
                continue
            for task in (incoming, *outgoing):
                task.standing.switching = True
            self._spawn(self._switch(incoming, outgoing))

    def _watch(self, task: Task, now: float) -> None:
        """Nothing shows that a parked task waits in a CUDA call, so one that was idle is tried again now and then."""
        standing = task.standing
        if standing.running:
            self._charge(task, now)
            task.is_judged |= task.swapping.cpu_seconds() - task.cpu_seconds >= _STIR_SECONDS
        starting = now < task.starting_until and task.known_at_start.issuperset(task.swapping.processes)
        if _is_due_a_look(task, now):
            stirred = self._look_for_work(task, now)
            if not stirred and standing.running and standing.wants and not starting and task not in self._confirming:
                self._confirming.add(task)
                self._spawn(self._confirm_idle(task))
        pause_seconds = self._settings.idle_retry_seconds
        if task.swapping.frozen:  # Which cannot even stir.
            pause_seconds = min(pause_seconds, _LOOK_SECONDS * 2 ** min(task.idle_turns, 30))
        came_late = not task.idle_on_card.issuperset(task.swapping.parked)  # So it was not what was found idle.
        is_due = not standing.running and (came_late or now - task.idle_since >= pause_seconds)
        standing.wants = starting or (bool(task.swapping.processes) and (standing.wants or is_due))
        is_used_up = task.is_judged and now - task.turn_began >= standing.turn_seconds
        standing.turn_over = not starting and (is_used_up or not standing.wants)

    def _look_for_work(self, task: Task, now: float) -> bool:
        looks = max((now - task.looked_at) / _LOOK_SECONDS, 1)
        if stirred := task.look(now) >= _STIR_SECONDS * looks:
            task.standing.wants, task.idle_turns, task.stirred_at = True, 0, now
        return stirred

    async def _confirm_idle(self, task: Task) -> None:
        """A task can sleep while its kernels run. The reading is void if it stirred or was parked meanwhile."""
        turn, stirred_at, on_card = task.turns, task.stirred_at, set[int]()
        with suppress(BackendError):
            on_card = await task.swapping.at_work()
        cards = [self._monitor.cards[uuid] for uuid in task.standing.cards if uuid in self._monitor.cards]
        await asyncio.gather(*map(self._monitor.read, cards))
        self._confirming.discard(task)
        if not task.standing.running or task.turns != turn:
            return
        if task.stirred_at != stirred_at:
            task.is_judged = True
        elif any(card.sample and card.sample.utilization_percent for card in cards):
            task.is_judged |= time.monotonic() - task.turn_began >= _FRESH_READING_SECONDS
        else:
            task.is_judged = True
            task.standing.wants, task.idle_since, task.idle_turns = False, time.monotonic(), task.idle_turns + 1
            task.idle_on_card = frozenset(on_card)

    def _begin_turn(self, task: Task) -> None:
        """A turn is stretched when switches are slow, or the card would do little but switch."""
        standing = task.standing
        standing.turn_seconds = max(task.quantum_seconds, task.last_switch_seconds * self._settings.turn_stretch)
        standing.running, standing.turn_over = True, False
        task.turn_began = task.charged_until = time.monotonic()
        task.turns, task.is_judged = task.turns + 1, False

    async def _switch(self, incoming: Task, outgoing: list[Task]) -> None:
        began = time.monotonic()
        for task in outgoing:
            task.standing.running = False
            await self._leave(task, swaps_out=task.is_alone_on_cards)
            self._charge(task, task.swapping.stopped_at)  # Its last kernels ran on.
        rivals = [
            task for task in self.tasks.values() if task.standing in rivals_of(incoming.standing, self._standings())
        ]
        for rival in sorted(rivals, key=lambda each: each.standing.credit):
            if await self._must_make_room(rival, incoming):
                await self._leave(rival, swaps_out=True)
        try:
            async with incoming.lock:
                was_parked = bool(incoming.swapping.parked)
                await incoming.swapping.enter()
        except BackendError as failure:
            await self._stop(incoming, f"it cannot be swapped back in ({failure})")
        else:
            if outgoing or was_parked:
                incoming.last_switch_seconds = time.monotonic() - began
                incoming.switches += 1
                incoming.switch_seconds += incoming.last_switch_seconds
            self._begin_turn(incoming)
        incoming.look(time.monotonic())  # A switch costs its tasks CPU time, which is no sign of work.
        for task in (incoming, *outgoing):
            task.standing.switching = False

    async def _must_make_room(self, rival: Task, incoming: Task) -> bool:
        for grant in incoming.grants:
            try:
                facts = self._monitor.cards[grant.uuid].facts
                listed = await self._processes_on(grant.uuid)
            except (BackendError, KeyError):
                return True
            others_mib = sum(each.memory_mib or 0 for each in listed if each.pid not in incoming.swapping.processes)
            room_mib = (facts.memory_mib or 0) - (facts.reserved_memory_mib or 0) - others_mib
            is_short = incoming.is_alone_on_cards or grant.memory_mib > room_mib
            if is_short and any(each.pid in rival.swapping.processes for each in listed):
                return True
        return False

    async def _leave(self, task: Task, *, swaps_out: bool) -> None:
        try:
            async with task.lock:
                if not (task.standing.running or task.problem):
                    self._look_for_work(task, time.monotonic())  # Before the switch's own CPU time hides it.
                    await task.swapping.leave(swaps_out=swaps_out)
                    task.look(time.monotonic())
            return
        except BackendError as failure:
            cause = f"it cannot be swapped out ({failure})"
        if not task.is_alone_on_cards:
            with suppress(BackendError):
                async with task.lock:
                    await task.swapping.enter()
                task.problem = clipped(f"{cause}, so it runs beside the others")
                log.warning("a task takes no turns", extra={"allocation": task.assigned.allocation_id, "cause": cause})
                return
        await self._stop(task, f"{cause}, which its pool requires. Unified and IPC memory cannot be swapped")

    async def _stop(self, task: Task, cause: str) -> None:
        """Without waiting for the scheduler, since the other tasks wait for the card."""
        task.problem, task.standing.running = clipped(f"the task was stopped: {cause}"), False
        log.warning("a task is stopped", extra={"allocation": task.assigned.allocation_id, "cause": cause})
        telling = self._group.create_task(self._tell_scheduler(task))
        await asyncio.wait([telling], timeout=_RETRY_SECONDS)  # So that its holder can give the reason.
        async with task.lock:
            await task.swapping.find()
            task.swapping.end(kills_all=True)
        await self._wait_until_off(task)

    async def _tell_scheduler(self, task: Task) -> None:
        while self._holdings.is_running(task.assigned.allocation_id):
            with suppress(RackwiseError):
                await self._scheduler.fail(self._machine.name, task.assigned.allocation_id, task.problem)
                return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _wait_until_off(self, task: Task) -> None:
        while self._holdings.shard_of(task.assigned.allocation_id):
            with suppress(BackendError):
                if not await self._pids_on(task.standing.cards) & task.swapping.processes.keys():
                    return
            await asyncio.sleep(5 * _TICK_SECONDS)

    async def _adopt(self, task: Task) -> None:
        while True:
            try:
                async with task.lock:
                    at_work = await task.swapping.adopt()
                break
            except BackendError:
                if not self._holdings.is_running(task.assigned.allocation_id):
                    at_work = False
                    break
                await asyncio.sleep(_RETRY_SECONDS)
        task.standing.wants = bool(task.swapping.processes)
        # A switch was cut short unless all of it is at work. Then it leaves properly, and comes back in its turn.
        task.standing.running = at_work and not (task.swapping.parked or task.swapping.frozen)
        if at_work and not task.standing.running:
            await self._leave(task, swaps_out=task.is_alone_on_cards)
        task.standing.switching, task.charged_until = False, time.monotonic()

    async def _end(self, task: Task) -> None:
        async with task.lock:
            task.swapping.end()
        await self._wait_until_off(task)
        del self.tasks[task.assigned.allocation_id]

    async def _keep_scanning(self) -> NoReturn:
        """Finds new processes, and takes off the card any that reached it out of turn."""
        while True:
            await self._ticked.until(lambda: self.tasks)
            tasks = list(self.tasks.values())
            before = {task: task.swapping.processes for task in tasks}
            known = {pid: identity for processes in before.values() for pid, identity in processes.items()}
            for task in tasks:
                task.swapping.mark = self._holdings.mark_of(task.assigned.allocation_id)
            found = await asyncio.to_thread(marked_by, {task.swapping.mark for task in tasks}, known)
            for task in tasks:
                if task.lock.locked() or task.problem or task.swapping.processes is not before[task]:
                    continue
                task.swapping.note(found[task.swapping.mark])
                if not (task.standing.running or task.standing.switching) and await self._is_out_of_turn(task):
                    task.standing.wants = True
                    self._spawn(self._leave(task, swaps_out=task.is_alone_on_cards))
            starting = any(task.starting_until > time.monotonic() for task in tasks)
            await asyncio.sleep(_LOOK_SECONDS if starting else _SCAN_SECONDS)

    async def _is_out_of_turn(self, task: Task) -> bool:
        if not task.swapping.loose():
            return False
        with suppress(BackendError):
            return task.is_alone_on_cards or bool(await task.swapping.at_work())
        return False

    async def _processes_on(self, uuid: str) -> tuple[GpuProcess, ...]:
        if (card := self._monitor.cards.get(uuid)) is None:
            raise BackendError(f"{uuid} is missing")
        await self._monitor.has_hold_of(card.backend)
        return await self._monitor.driver.run(card.backend, "turns", uuid, partial(card.backend.processes, uuid))

    async def _pids_on(self, cards: frozenset[str]) -> set[int]:
        return {process.pid for uuid in cards for process in await self._processes_on(uuid)}

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        self._group.create_task(work)
