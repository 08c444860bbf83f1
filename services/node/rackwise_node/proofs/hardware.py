"""Answers one node's hardware challenges."""

import logging
from collections.abc import Iterable
from functools import partial

from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE
from rackwise_node.backends.interface import BackendError
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.proofs import confidential

log = logging.getLogger(__name__)


def nvidia_cards(monitor: Monitor) -> dict[str, Card]:
    """Only real ones: a simulated card offers no proof of being hardware."""
    return {
        uuid: card
        for uuid, card in monitor.cards.items()
        if card.backend.vendor == "nvidia" and not card.facts.simulated
    }


class HardwareProver:
    def __init__(self, monitor: Monitor, *, sets_ready: bool) -> None:
        self._monitor, self._sets_ready = monitor, sets_ready
        self._passed: set[str] = set()
        self._refusal = ""

    async def offered(self) -> list[str]:
        cards = nvidia_cards(self._monitor)
        if not cards:
            return []
        backend = next(iter(cards.values())).backend
        try:
            is_on = await self._monitor.driver.run(backend, "confidential mode", "", confidential.is_confidential)
        except BackendError:
            return []
        return list(cards) if is_on else []

    async def prove(self, challenge: pb.Challenge, bound_nonce: bytes) -> pb.Proof:
        uuid = challenge.device_uuid
        try:
            if (card := self._monitor.cards.get(uuid)) is None:
                raise BackendError("the card is missing")
            collect = partial(confidential.collect, uuid, bound_nonce)
            return pb.Proof(
                challenge=challenge, nvidia=await self._monitor.driver.run(card.backend, "evidence", uuid, collect)
            )
        except BackendError as error:
            return pb.Proof(challenge=challenge, error=str(error))

    async def hear(self, verdicts: Iterable[pb.DeviceVerdict]) -> None:
        """The driver's ready state is the whole host's, so it waits until every card has passed."""
        if not self._sets_ready:
            return
        cards = nvidia_cards(self._monitor)
        for verdict in verdicts:
            self._passed.discard(verdict.device_uuid)
            if verdict.tier == TRUST_TIER_HARDWARE:
                self._passed.add(verdict.device_uuid)
        if cards and self._passed >= cards.keys():
            try:
                backend = next(iter(cards.values())).backend
                await self._monitor.driver.run(backend, "ready state", "", confidential.accept_work)
            except BackendError as error:
                if str(error) != self._refusal:
                    log.warning("the GPUs passed, but cannot be set ready for work", extra={"cause": str(error)})
                self._refusal = str(error)
            else:
                self._refusal = ""
