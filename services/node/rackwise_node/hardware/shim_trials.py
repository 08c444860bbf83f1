"""Decides for each driver and model whether the node offers the shim, by a trial on an idle card."""

import asyncio
import logging
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter, ValidationError

from rackwise.facts.names import clipped
from rackwise.launchers import SHIM_VARIABLE, with_shim
from rackwise.runtime.timing.clock import Clock
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.tool_output import MIB
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.health import Condition
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.processes.children import Child
from rackwise_node.settings import NodeSettings
from rackwise_node.shim import trial
from rackwise_node.shim.folders import ShimFolders, build_digest, drivers_libraries
from rackwise_node.shim.share_files import CardTerms
from rackwise_node.state.state_file import StateFile

log = logging.getLogger(__name__)

TIMEOUT_SECONDS, RETRY_SECONDS, RETRY_OF_A_PART_SECONDS = 90.0, 600.0, 3600.0
_LOOK_SECONDS, _DYING_SECONDS = 5.0, 5.0
_TRIES_BEFORE_A_JOB = 8


def trials_file(path: Path) -> StateFile[trial.Result]:
    return StateFile(path, TypeAdapter(dict[str, trial.Result]), "try the shim again")


def could_have_shim(card: Card) -> bool:
    facts = card.facts
    can_be_shared = facts.supports_mps or facts.supports_time_slicing or facts.supports_swapping
    return facts.vendor == "nvidia" and not facts.kind and can_be_shared


class ShimTrials:
    """Runs the trials. A pass stands until a newer shim fails, since a busy node may have no idle card for weeks."""

    def __init__(
        self,
        settings: NodeSettings,
        acceptance: Acceptance,
        holdings: Holdings,
        monitor: Monitor,
        folders: ShimFolders,
        passes: StateFile[trial.Result],
        clock: Clock,
    ) -> None:
        self._settings, self._acceptance, self._holdings, self._monitor = settings, acceptance, holdings, monitor
        self._folders, self._passes, self._clock = folders, passes, clock
        self._failures: dict[str, str] = {}
        self._next_try_at: dict[str, float] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def passed(self, card: Card) -> trial.Result | None:
        return self._passes.records.get(_key(card)) if self._settings.shim and could_have_shim(card) else None

    def can_spill(self, card: Card) -> bool:
        return card.facts.simulated or bool((result := self.passed(card)) and not result.spill_failure)

    def gaps(self) -> list[str]:
        """For `doctor`."""
        return sorted(
            {gap for card in self._monitor.cards.values() if could_have_shim(card) for gap in self._gaps(card)}
        )

    async def run(self) -> NoReturn:
        while True:
            for card in list(self._monitor.cards.values()):
                if self._is_due(card) and self._holdings.of_card(card.facts.uuid) == []:
                    await self._try_if_idle(card)
            await asyncio.sleep(min(self._settings.monitor_seconds, _LOOK_SECONDS))

    async def before_job(self, card: Card) -> None:
        """A card that was granted before its trial is idle still. Each neighbour's claim cuts a trial short."""
        for _ in range(_TRIES_BEFORE_A_JOB):
            if self._has_passed_with_this_shim(card) or not (self._is_due(card) and await self._try_if_idle(card)):
                return

    def _gaps(self, card: Card) -> list[str]:
        if not self._settings.shim:
            return ["shares get no shim, since the setting shim is off"]
        which = f"{card.facts.model} with driver {card.facts.driver_version}"
        if (result := self.passed(card)) is None:
            why = self._failures.get(_key(card), "no such card has been idle for its trial")
            return [f"shares of {which} get no shim: {why}"]
        gaps = {
            f"shares of {which} cannot spill": result.spill_failure,
            f"nvidia-smi in a share of {which} may show its neighbours' processes": result.smi_failure,
        }
        return [f"{what}: {why}" for what, why in gaps.items() if why]

    def _has_passed_with_this_shim(self, card: Card) -> bool:
        return bool((result := self.passed(card)) and result.build == build_digest())

    def _is_due(self, card: Card) -> bool:
        return (
            self._settings.shim
            and could_have_shim(card)
            and self._acceptance.owns_name
            and not (self._has_passed_with_this_shim(card) and not self._gaps(card))
            and self._clock.monotonic() >= self._next_try_at.get(_key(card), float("-inf"))
        )

    def _is_idle(self, card: Card) -> bool:
        holders, has_run = self._holdings.of_card(card.facts.uuid), self._holdings.has_run
        return (
            holders is not None
            and not any(has_run.get(each.allocation_id) for each in holders)
            and card.facts.uuid not in self._monitor.loans
            and card.sample is not None
            and card.sample.processes is not None
            and not card.processes
            and card.health.status.condition is Condition.HEALTHY
            and not (card.facts.mig and card.facts.mig.enabled)
        )

    async def _try_if_idle(self, card: Card) -> bool:
        """Says whether a trial began. It has a task of its own, since whoever wants the card cancels that."""
        async with self._locks[_key(card)]:
            if not self._is_due(card):
                return False
            try:
                drivers = drivers_libraries(self._settings.driver_root, card.facts.driver_version)
            except BackendError as failure:
                self._note_failure(card, failure)
                return False
            if self._is_idle(card):
                await self._monitor.read(card)  # The last reading is seconds old.
            if not self._is_idle(card):
                return False
            async with asyncio.TaskGroup() as group:
                group.create_task(self._try(card, drivers))
            return True

    async def _try(self, card: Card, drivers: dict[str, Path]) -> None:
        uuid, used_before_mib = card.facts.uuid, (card.sample and card.sample.memory_used_mib) or 0
        names = [f"trial-{uuid}-{each}" for each in ("own", "other")]
        try:
            with self._monitor.loans.lent(uuid):
                folders = []
                for name in names:
                    self._folders.remove(name)
                    folders.append((files := self._folders.make(name, drivers, for_host=False)).folder)
                    files.begin(
                        name, [CardTerms(uuid, trial.SHARE_BYTES, trial.SHARE_BYTES)], filters_private_table=True
                    )
                result = await run_trial(uuid, *folders)
        except (BackendError, OSError) as failure:
            self._note_failure(card, failure)
            log.warning("the shim failed its trial", extra={"device": uuid, "cause": failure})
        else:
            # A desktop's graphics memory is on the card too, and is no part of a context.
            context_bytes = max(result.context_bytes - used_before_mib * MIB, 0)
            self._record(card, replace(result, context_bytes=context_bytes, build=build_digest()))
            self._next_try_at[_key(card)] = self._clock.monotonic() + RETRY_OF_A_PART_SECONDS
        finally:
            for name in names:
                self._folders.remove(name)

    def _note_failure(self, card: Card, failure: Exception) -> None:
        self._failures[_key(card)] = clipped(str(failure))
        self._next_try_at[_key(card)] = self._clock.monotonic() + RETRY_SECONDS
        if self.passed(card) and not self._has_passed_with_this_shim(card):
            self._record(card, None)

    def _record(self, card: Card, result: trial.Result | None) -> None:
        others = set(map(_key, self._monitor.cards.values())) - {_key(card)}
        self._passes.records = {key: each for key, each in self._passes.records.items() if key in others}
        if result:
            self._passes.records[_key(card)] = result
        self._passes.save_if_possible()
        self._monitor.report_soon()


def _key(card: Card) -> str:
    return f"{card.facts.model}, driver {card.facts.driver_version}"


async def run_trial(uuid: str, own: Path, other: Path) -> trial.Result:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("CUDA_", "RACKWISE_"))}
    child = await Child.start(
        [sys.executable, "-P", "-m", trial.__name__, uuid, str(own), str(other)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=with_shim(inherited | {"CUDA_VISIBLE_DEVICES": uuid, SHIM_VARIABLE: str(own)}),
    )
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            said = (await child.stdout.read()).decode(errors="replace").strip().rpartition("\n")[2]
            status = await child.wait()
        return TypeAdapter(trial.Result).validate_json(said * (not status))
    except TimeoutError:
        raise BackendError(f"its trial took more than {TIMEOUT_SECONDS:g} s") from None
    except ValidationError:
        raise BackendError(said or f"its trial ended with status {status}") from None
    finally:
        child.kill()
        with suppress(TimeoutError):  # One that is stuck in the driver then shows as a foreign process.
            # Its second process ends with it, and has the same pipe open until then.
            await asyncio.wait_for(asyncio.gather(child.wait(), child.stdout.read()), _DYING_SECONDS)
