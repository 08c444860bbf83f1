"""Binds a shard's cards to vfio-pci, and binds them back. Their drivers are written down before the change."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

from pydantic import TypeAdapter

from rackwise.errors import FailedPreconditionError
from rackwise.v1 import workload_pb2 as pb
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.handover import Share
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.device_holders import wait_until_closed
from rackwise_node.hardware.lifecycle import Lifecycle
from rackwise_node.hardware.pci_bus import VFIO, WRITE_SECONDS, PciBus
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.settings import NodeSettings
from rackwise_node.state.write_ahead_file import WriteAheadFile

log = logging.getLogger(__name__)

_BIND_SECONDS = 2 * WRITE_SECONDS  # Longer than a write, whose own error says more.
_RETRY_SECONDS = 2.0

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Passed:
    """A card that was bound to vfio-pci, with what is needed to give it back."""

    allocation_id: str
    backend: str
    facts: DeviceFacts  # Its own driver no longer lists it, so a restarted service has only these.
    drivers: Mapping[str, str]  # By the address of each of its functions.
    was_persistent: bool = False


def passed_cards_file(path: Path) -> WriteAheadFile[Passed]:
    return WriteAheadFile(path, TypeAdapter(dict[str, Passed]), "leave cards bound to vfio-pci")


class Passthrough:
    """Binds a shard's cards to vfio-pci for a virtual machine, and gives them back."""

    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        passed: WriteAheadFile[Passed],
        holdings: Holdings,
        monitor: Monitor,
        lifecycle: Lifecycle,
    ) -> None:
        self.bus, self._root = PciBus(settings.driver_root), settings.driver_root
        self._machine, self._allowed, self._passed = machine, settings.allow_vfio, passed
        self._holdings, self._monitor, self._lifecycle = holdings, monitor, lifecycle
        self._kernel, self._lock = DriverCalls(_BIND_SECONDS), asyncio.Lock()
        for record in passed.records.values():
            for backend in machine.backends:
                if backend.vendor == record.backend:
                    monitor.keep_away(backend, record.facts)

    def plan(self, shard: Shard) -> pb.PrepareMachineResponse:
        """Changes nothing."""
        if not self._allowed or self._machine.simulated:
            why = "is simulated" if self._machine.simulated else "does not pass cards through (allow_vfio)"
            raise _refusal(f"node {self._machine.name} {why}")
        if not shard.devices or any(grant.mode != SHARING_MODE_EXCLUSIVE for grant in shard.devices):
            raise _refusal("a virtual machine needs whole cards")
        if not self.bus.has_driver(VFIO):
            raise _refusal("the vfio-pci driver is not loaded: run `modprobe vfio-pci`")
        cards = [self._card(grant.uuid) for grant in shard.devices]
        slots = {_slot(card.facts.pci_address) for card in cards}
        own = {card.facts.pci_address for card in cards}
        return pb.PrepareMachineResponse(
            cards=[self._planned(card.facts, slots) for card in cards],
            vfio_display_addresses=sorted(own.union(self.bus.displays_on_vfio())),
        )

    async def bind(self, allocation_id: str, plan: pb.PrepareMachineResponse) -> None:
        async with self._lock:
            for planned in plan.cards:
                if not self._holdings.is_running(allocation_id):
                    raise BackendError("the allocation has ended")
                card, earlier = self._card(planned.uuid), self._passed.records.get(planned.uuid)
                now = {each: self.bus.driver(each) for each in planned.pci_addresses}
                is_persistent = now[card.facts.pci_address] not in ("", VFIO) and await self._call(
                    card, partial(card.backend.is_persistent, planned.uuid)
                )
                record = Passed(allocation_id, card.backend.vendor, card.facts, now, is_persistent)
                if earlier:
                    record = replace(
                        record, drivers=earlier.drivers, was_persistent=earlier.was_persistent or is_persistent
                    )
                self._passed.write(planned.uuid, record)
                self._monitor.keep_away(card.backend, card.facts)
                if is_persistent:
                    await self._call(card, partial(card.backend.set_persistent, planned.uuid, False))
                await self._move(card, dict.fromkeys(record.drivers, VFIO))

    def holder_of(self, uuid: str) -> str:
        """The allocation for which the card is bound; empty if it is not."""
        return record.allocation_id if (record := self._passed.records.get(uuid)) else ""

    async def take_back(self, uuid: str) -> None:
        if uuid not in self._passed.records:
            return
        async with self._lock:
            if (record := self._passed.records.get(uuid)) is None:
                return
            card = self._monitor.cards[uuid]
            if pid := await asyncio.to_thread(self.bus.group_user, self.bus.group(record.facts.pci_address)):
                raise BackendError(f"process {pid} still has it through VFIO: stop that virtual machine")
            try:
                await self._move(card, record.drivers)
                if not await self._monitor.bring_back(card):
                    raise BackendError("its driver does not list it after it was bound back")
            except BackendError as failure:
                self._lifecycle.quarantine(card, str(failure))
                raise
            if record.was_persistent:
                try:
                    await self._call(card, partial(card.backend.set_persistent, uuid, True))
                except BackendError as failure:  # The card works without it, so it is not kept booked.
                    log.warning("cannot restore persistence mode", extra={"device": uuid, "cause": str(failure)})
            self._passed.write(uuid, None)

    async def run(self) -> NoReturn:
        """Takes back what a forced release left bound. Until then, such a card takes no work."""
        while True:
            await self._holdings.pulse.until(self._left_over)
            for uuid in self._left_over():
                self._monitor.set_aside(self._monitor.cards[uuid], "it is still bound to vfio-pci")
                with suppress(BackendError):
                    await self.take_back(uuid)
            await asyncio.sleep(_RETRY_SECONDS)

    def _left_over(self) -> list[str]:
        holdings, records = self._holdings, self._passed.records
        own = self._monitor.away if holdings.has_heard else ()
        return [uuid for uuid in own if not holdings.shard_of(records[uuid].allocation_id)]

    def _planned(self, facts: DeviceFacts, granted_slots: set[str]) -> pb.PassedCard:
        address = facts.pci_address
        if not (group := self.bus.group(address)):
            raise _refusal(f"{facts.uuid} is in no IOMMU group: turn on VT-d or AMD-Vi, and the kernel's IOMMU")
        members = self.bus.group_members(address)
        if others := [each for each in members if _slot(each) not in granted_slots]:
            raise _refusal(
                f"{facts.uuid} shares IOMMU group {group} with {', '.join(others)}, which this job does not hold"
            )
        functions = [address, *(each for each in members if each != address and _slot(each) == _slot(address))]
        return pb.PassedCard(
            uuid=facts.uuid,
            model=facts.model,
            architecture=facts.architecture,
            pci_addresses=functions,
            group_device=f"/dev/vfio/{group}",
        )

    async def _move(self, card: Card, drivers: Mapping[str, str]) -> None:
        leaving = [each for each, driver in drivers.items() if self.bus.driver(each) not in ("", driver)]
        nodes = frozenset().union(*map(self.bus.nodes, leaving))
        if card.facts.pci_address in leaving:
            nodes |= (await self._call(card, partial(card.backend.host_nodes, Share(card.facts), self._root))).own
        # This service's own handle on the driver would block an unbind, and would not see a card that comes back.
        async with self._monitor.without(card.backend):
            await asyncio.to_thread(wait_until_closed, nodes)
            for address, driver in drivers.items():
                await self._call(card, partial(self.bus.bind, address, driver))

    async def _call(self, card: Card, call: Callable[[], T]) -> T:
        return await self._kernel.run(card.backend, "bind", card.facts.uuid, call)

    def _card(self, uuid: str) -> Card:
        card = self._monitor.cards.get(uuid)
        if card is None or card.facts.kind or not card.facts.pci_address:
            raise _refusal(f"{uuid} is missing" if card is None else f"{uuid} is a plugin's, or has no PCI address")
        return card


def _slot(address: str) -> str:
    return address.rpartition(".")[0]


def _refusal(message: str) -> FailedPreconditionError:
    return FailedPreconditionError(message, reason="NO_PASSTHROUGH")
