"""Lowers a card's power limit for a job, and puts it back."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.interface import BackendError
from rackwise_node.monitor.card import Card
from rackwise_node.state.write_ahead_file import WriteAheadFile


class PowerCaps:
    """A card's own limit is written down before it is changed, so that no crash can make a cap permanent."""

    def __init__(self, path: Path) -> None:
        self._file = WriteAheadFile(
            path, TypeAdapter(dict[str, int]), "take the cards' present power limits for their own"
        )

    def own_limit_watts(self, uuid: str) -> int | None:
        """None unless the card is capped."""
        return self._file.records.get(uuid)

    async def apply(self, card: Card, driver: DriverCalls, watts: int) -> None:
        uuid = card.facts.uuid
        if uuid not in self._file.records:
            if card.facts.power_limit_watts is None:
                raise BackendError("its own power limit is unknown, so a cap could not be undone")
            self._file.write(uuid, card.facts.power_limit_watts, durably=not card.facts.simulated)
        await set_limit(card, driver, min(watts, self._file.records[uuid]))

    async def undo(self, card: Card, driver: DriverCalls) -> None:
        if (watts := self.own_limit_watts(card.facts.uuid)) is not None:
            try:
                # Even if it seems to have its own limit: a call that timed out may have set the cap since.
                await set_limit(card, driver, watts)
            except BackendError:
                if card.facts.power_limit_watts != watts:  # A card that refused the cap refuses this too.
                    raise
            self._file.write(card.facts.uuid, None, durably=not card.facts.simulated)


async def set_limit(card: Card, driver: DriverCalls, watts: int) -> None:
    uuid = card.facts.uuid
    await driver.run(card.backend, "power limit", uuid, lambda: card.backend.set_power_limit(uuid, watts))
    card.facts = replace(card.facts, power_limit_watts=watts)
    card.limit_changes += 1
