"""Kills a shard's processes, and no others."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS
from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.backends.mig_positions import instance_at
from rackwise_node.cgroups.group import Group
from rackwise_node.hardware.card_modes import CardModes
from rackwise_node.hardware.lifecycle import Lifecycle
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.processes.marks import Identity, identify, kill, marked
from rackwise_node.runner.shard import Shard

_TRIES = 20
_TRY_SECONDS = 0.1
_GROUP_POLL_SECONDS = 0.005


class StuckError(BackendError):
    """A process outlives SIGKILL."""


async def kill_group(group: Group) -> None:
    deadline = time.monotonic() + _TRIES * _TRY_SECONDS
    while group.is_populated():
        if time.monotonic() > deadline:
            raise StuckError(f"process {min(group.pids(), default='?')} was killed, and has not gone")
        with suppress(OSError):  # A workload's supervisor may remove its group meanwhile.
            group.kill()
        await asyncio.sleep(_GROUP_POLL_SECONDS)


@dataclass(frozen=True, slots=True)
class Killer:
    """Ends a shard's processes, on its cards and off them, and waits until they have gone."""

    monitor: Monitor
    modes: CardModes
    lifecycle: Lifecycle

    async def kill_all(self, shard: Shard, assigned: AssignedShard) -> None:
        """Those that Rackwise started. MPS clients go first, since one that is just killed can harm its neighbours."""
        if not (shard.group or shard.record.has_uncontained_work):
            return
        known = self.monitor.identities()
        await self._try_to_clear(
            shard, assigned, [each for each in assigned.shard.devices if each.mode == SHARING_MODE_MPS]
        )
        try:
            if shard.group:
                await kill_group(shard.group)
            if shard.record.has_uncontained_work:
                await _kill_marked(shard, known)
        except StuckError:
            await self._try_to_clear(shard, assigned, list(assigned.shard.devices))  # It tells which card is held.
            raise

    async def clear_card(self, shard: Shard, assigned: AssignedShard, grant: DeviceGrant, card: Card) -> None:
        """Raises unless the driver then shows that the shard's part of the card has no process."""
        try:
            await self._clear(shard, assigned, grant, card)
        except StuckError as failure:
            self.lifecycle.note_stuck(card, shard.id, str(failure))
            raise

    async def _try_to_clear(self, shard: Shard, assigned: AssignedShard, grants: list[DeviceGrant]) -> None:
        for grant in grants:
            if card := self.monitor.cards.get(grant.uuid):
                with suppress(BackendError):  # The card's own reset gives the cause.
                    await self.clear_card(shard, assigned, grant, card)

    async def _clear(self, shard: Shard, assigned: AssignedShard, grant: DeviceGrant, card: Card) -> None:
        def list_users() -> tuple[list[GpuProcess], dict[int, Identity]]:
            processes = card.backend.processes(grant.uuid)
            # Remembered from one try to the next, since a dying process no longer shows its environment.
            card.found_by_reset = listed = identify(processes, {**known, **card.found_by_reset})
            return [process for process in processes if process.pid in listed], listed

        mark, known, warned = shard.record.mark, self.monitor.identities(), set[int]()
        for _ in range(_TRIES):
            try:
                users, listed = await self.monitor.driver.run(card.backend, "reset", grant.uuid, list_users)
            except UnsupportedError:
                if card.backend.may_block:  # Any of the job's processes may have this real device open.
                    await _kill_marked(shard, known)
                return
            dying = {pid: identity for pid, identity in listed.items() if mark and identity.mark == mark}
            if not dying:
                if foreign := [user.pid for user in users if _is_in_share(card, grant, user)]:
                    raise BackendError(f"process {min(foreign)}, which Rackwise did not grant, is using it")
                return
            for pid in dying.keys() - warned:
                await self.modes.terminate_client(assigned.shard, card, pid)
            warned.update(dying)
            for pid, identity in dying.items():
                kill(pid, identity)
            await asyncio.sleep(_TRY_SECONDS)
        raise StuckError(f"process {min(dying)} was killed, and has not gone")


async def _kill_marked(shard: Shard, known: Mapping[int, Identity]) -> None:
    """Also those that they start meanwhile. A container's first process goes whatever its mark, and ends last."""
    mark, dying = shard.record.mark, dict[int, Identity]()
    for _ in range(_TRIES):
        dying = await asyncio.to_thread(marked, mark, {**known, **dying})
        dying |= {first.pid: Identity(first.started_ms, mark) for first in shard.containers()}
        if not dying:
            return
        for pid, identity in dying.items():
            kill(pid, identity)
        await asyncio.sleep(_TRY_SECONDS)
    raise StuckError(f"process {min(dying)} was killed, and has not gone")


def _is_in_share(card: Card, grant: DeviceGrant, process: GpuProcess) -> bool:
    """Whether the process is on a part of the card that the grant had to itself."""
    if instance := instance_at(card.facts.mig, grant.mig_profile, grant.mig_start):
        return instance.gpu_instance_id in process.gpu_instance_ids
    return grant.mode == SHARING_MODE_EXCLUSIVE
