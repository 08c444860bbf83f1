"""The programs of which a check is made: the backend's self-test, DCGM's diagnostic, and the operator's own."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from rackwise.facts.names import clipped
from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.repairs import MAX_STEP_BYTES
from rackwise.v1 import check_pb2 as pb
from rackwise_node.backends.interface import CheckStatus, HostNotReadyError
from rackwise_node.monitor.card import Card
from rackwise_node.settings import NodeSettings
from rackwise_node.upkeep import dcgm
from rackwise_node.upkeep.programs import Ending, run_program

_MARK = "check"  # No allocation's, so that no job is taken to own a check's process.
_HOST_PROBE_SECONDS = 60.0
_OUTCOMES: dict[int | None, "pb.CheckOutcome.ValueType"] = {
    CheckStatus.PASSED: pb.CHECK_OUTCOME_PASSED,
    CheckStatus.NOT_RUN: pb.CHECK_OUTCOME_NOT_RUN,
}


class CheckSteps:
    def __init__(self, node: str, settings: NodeSettings) -> None:
        self._node, self._settings = node, settings
        # DCGM runs one diagnostic at a time, and no budget has booked the power that a stress test draws.
        self._one_card = asyncio.Lock()

    def has_any_for(self, card: Card) -> bool:
        return bool(self._settings.check_programs) or self._has_self_test(card) or self._has_dcgm(card)

    async def run(self, card: Card, reason: str) -> list[pb.CheckStep]:
        """Raises HostNotReadyError if the card cannot be judged yet."""
        steps = []
        async for name, ending in self._endings(card, reason):
            outcome = _OUTCOMES.get(ending.status, pb.CHECK_OUTCOME_FAILED)
            steps.append(pb.CheckStep(name=name, outcome=outcome, message=clipped(ending.last_line, MAX_STEP_BYTES)))
        return steps

    async def host_fault(self, card: Card) -> str:
        """Why the card's backend could start no work on this host; empty if it could."""
        ending = await run_program(card.backend.self_test, self._variables(card, ""), _HOST_PROBE_SECONDS)
        return ending.last_line if ending.status in (CheckStatus.HOST_NOT_READY, None) else ""

    async def _endings(self, card: Card, reason: str) -> AsyncIterator[tuple[str, Ending]]:
        settings, uuid, variables = self._settings, card.facts.uuid, self._variables(card, reason)
        ending, seconds = Ending(CheckStatus.PASSED, ""), settings.check_timeout_seconds
        if self._has_self_test(card):
            if obstacle := _obstacle(card):
                ending = Ending(CheckStatus.NOT_RUN, obstacle)
            else:
                ending = await run_program([*card.backend.self_test, uuid], variables, seconds)
            if ending.status == CheckStatus.HOST_NOT_READY:
                raise HostNotReadyError(ending.last_line)
            yield "self-test", ending
        if ending.status in _OUTCOMES and self._has_dcgm(card):
            async with self._one_card:
                ending = await dcgm.diagnose(uuid, settings.dcgm_level, seconds)
            yield "dcgmi diag", ending
        for command in settings.check_programs:
            if ending.status in _OUTCOMES:
                async with self._one_card:
                    ending = await run_program(command, variables, seconds)
                yield clipped(Path(command[0]).name, MAX_STEP_BYTES // 4), ending

    def _has_self_test(self, card: Card) -> bool:
        return self._settings.self_test and bool(card.backend.self_test)

    def _has_dcgm(self, card: Card) -> bool:
        is_nvidias = card.backend.vendor == "nvidia" and not card.facts.kind
        return bool(is_nvidias and self._settings.dcgm_level and shutil.which(dcgm.PROGRAM))

    def _variables(self, card: Card, reason: str) -> dict[str, str]:
        uuid = card.facts.uuid
        return {
            ALLOCATION_VARIABLE: _MARK,
            "RACKWISE_NODE": self._node,
            "RACKWISE_DEVICES": uuid,
            "RACKWISE_CHECK_REASON": reason,
            "CUDA_VISIBLE_DEVICES": uuid,
        }


def _obstacle(card: Card) -> str:
    if card.facts.mig and card.facts.mig.enabled:
        return "the card is in MIG mode"
    return "" if card.facts.memory_mib else "the card uses the host's memory, all of which the test would take"
