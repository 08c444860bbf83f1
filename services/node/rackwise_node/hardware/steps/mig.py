"""Switches a card's MIG mode, and makes the instances that are wanted on it. Idle ones stay until they are in the way.

The driver is the only record: each change starts from what it shows, so one that was cut short is simply made again.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from rackwise_node.backends.facts import Mig, MigInstance
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.mig_positions import Slot, in_the_way, instance_at, profile_at
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor


def device_uuid(card: Card, slot: Slot) -> str:
    """Of the MIG device that fills that slot; empty if there is none."""
    instance = instance_at(card.facts.mig, *slot)
    whole = instance and not instance.divided and len(instance.device_uuids) == 1
    return instance.device_uuids[0] if instance and whole else ""


class MigInstances:
    """`spoken_for` gives the slots that must not be removed, as they are when it is called."""

    def __init__(self, machine: Machine, monitor: Monitor, spoken_for: Callable[[str], Collection[Slot]]) -> None:
        self._machine, self._monitor, self._spoken_for = machine, monitor, spoken_for

    async def make(self, card: Card, slot: Slot) -> str:
        """Returns the UUID of its MIG device."""
        mig = await self._read(card)
        if not mig.enabled:
            mig = await self._switch(card, mig, enabled=True)
        if not device_uuid(card, slot):
            if not mig.manageable:
                raise BackendError("making a MIG instance needs root")
            await self._remove(card, in_the_way(mig, profile_at(mig, *slot), slot[1]), but_for=slot)
            await self._change(card, partial(card.backend.create_mig_instance, card.facts.uuid, *slot))
        if not (uuid := device_uuid(card, slot)):
            raise BackendError(f"the driver shows no MIG device in the new {slot[0]}")
        return uuid

    async def turn_off(self, card: Card) -> None:
        if (mig := await self._read(card)).enabled:
            await self._switch(card, mig, enabled=False)

    async def _switch(self, card: Card, mig: Mig, *, enabled: bool) -> Mig:
        problem = f"its MIG mode is {'on' if mig.enabled else 'off'}, and"
        if obstacle := self._machine.mig_switch_obstacle(mig):
            raise BackendError(f"{problem} {obstacle}")
        uuid = card.facts.uuid
        if users := await self._monitor.driver.run(card.backend, "users", uuid, partial(card.backend.processes, uuid)):
            raise BackendError(f"{problem} process {users[0].pid} is using it")
        await self._remove(card, mig.instances)
        return await self._change(card, partial(card.backend.set_mig_mode, uuid, enabled))

    async def _remove(self, card: Card, instances: Sequence[MigInstance], but_for: Slot | None = None) -> None:
        """None goes unless all can."""
        if not instances:
            return
        uuid = card.facts.uuid
        users = await self._monitor.driver.run(card.backend, "users", uuid, partial(card.backend.processes, uuid))
        for instance in instances:
            slot, name = (instance.profile, instance.start), f"the {instance.profile} at position {instance.start}"
            if slot != but_for and slot in self._spoken_for(uuid):
                raise BackendError(f"{name} is in the way, and is booked")
            # Where the driver does not say which instance a process is in, its own refusal protects that one.
            if busy := [user.pid for user in users if instance.gpu_instance_id in user.gpu_instance_ids]:
                raise BackendError(f"{name} is in the way, and process {busy[0]} is using it")
        for instance in instances:
            await self._change(card, partial(card.backend.destroy_mig_instance, uuid, instance.gpu_instance_id))

    async def _change(self, card: Card, change: Callable[[], None]) -> Mig:
        try:
            await self._monitor.driver.run(card.backend, "mig", card.facts.uuid, change)
        except BackendError:
            with suppress(BackendError):  # It may be half done.
                await self._read(card)
            raise
        return await self._read(card)

    async def _read(self, card: Card) -> Mig:
        uuid = card.facts.uuid
        mig = await self._monitor.driver.run(card.backend, "mig", uuid, partial(card.backend.read_mig, uuid))
        self._monitor.note_mig(card, mig)
        return mig
