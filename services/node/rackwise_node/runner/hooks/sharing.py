"""Puts a shard's cards in the modes that it booked: MIG, MPS and time slices."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rackwise.errors import FailedPreconditionError
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.backends.interface import BackendError
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.hardware import wanted_modes as wanted
from rackwise_node.hardware.card_modes import CardModes
from rackwise_node.hardware.steps.mps import closed_to_others
from rackwise_node.hardware.turns.arbiter import Arbiter
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard
from rackwise_node.supervisor.confinement import TEMPORARY_FOLDERS


@dataclass(frozen=True, slots=True)
class MigHook(Hook):
    """Makes a shard's MIG instances, or takes its cards out of MIG mode. Instances stay, for the next job."""

    name = "mig"

    modes: CardModes

    def applies(self, prepared: Prepared) -> bool:
        return self.modes.has_work_for(prepared.assigned.shard)

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        prepared.access = replace(prepared.access, mig_devices=await self.modes.set_up_mig(prepared.assigned.shard))


@dataclass(frozen=True, slots=True)
class MpsHook(Hook):
    """Starts the MPS daemon of a shard's cards, and stops it after its last client."""

    name = "mps"
    is_hardware = True

    modes: CardModes
    tree: GroupTree

    def applies(self, prepared: Prepared) -> bool:
        return bool(wanted.mps_cards(prepared.assigned.shard))

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        kind = prepared.workload.kind
        # Without root a daemon serves one account, whose processes can read each other's memory anyway.
        is_container = kind in (Kind.CONTAINER, Kind.CDI) and not os.geteuid()
        apart = is_container or (kind == Kind.COMMAND and self.tree.root is not None)
        prepared.access = replace(prepared.access, mps=await self.modes.start_mps(prepared.assigned, apart=apart))
        if kind == Kind.COMMAND and prepared.access.mps:
            _require_within_reach(prepared.access.mps.pipe, has_sandbox=apart)

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        try:
            await self.modes.stop_mps(assigned)
        except BackendError as failure:
            _raise_if_it_ran(shard, failure)


@dataclass(frozen=True, slots=True)
class TimeSliceHook(Hook):
    """Sets each card's time slice to the shortest that its shards ask for."""

    name = "time-slice"
    is_hardware = True

    modes: CardModes

    def applies(self, prepared: Prepared) -> bool:
        return any(map(wanted.is_time_sliced, prepared.assigned.shard.devices))

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        await self.modes.settle_slices(prepared.assigned.shard)

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        try:
            await self.modes.settle_slices(assigned.shard)
        except BackendError as failure:
            _raise_if_it_ran(shard, failure)


def hidden_from_commands(folder: Path, *, has_sandbox: bool) -> Path | str | None:
    """The folder on the way to it that a remote command cannot enter, or has its own of."""
    own = (each for each in TEMPORARY_FOLDERS if has_sandbox and folder.resolve().is_relative_to(each))
    return None if os.geteuid() else closed_to_others(folder) or next(own, None)


def _require_within_reach(pipe: Path, *, has_sandbox: bool) -> None:
    """A remote command that could not reach its daemon would silently run without its limits."""
    if folder := hidden_from_commands(pipe, has_sandbox=has_sandbox):
        raise FailedPreconditionError(f"a command could not reach MPS, whose pipes are in {folder}: set mps_folder")


def _raise_if_it_ran(shard: Shard, failure: BackendError) -> None:
    """Otherwise the shard is freed, and its cards' modes are put right later."""
    if shard.may_have_run:
        raise BackendError(f"its cards' sharing cannot be undone: {failure}")


@dataclass(frozen=True, slots=True)
class TurnHook(Hook):
    """Waits until a task that takes turns may use its cards."""

    name = "turn"

    arbiter: Arbiter

    def applies(self, prepared: Prepared) -> bool:
        return any(map(wanted.takes_turns, prepared.assigned.shard.devices))

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        await self.arbiter.first_turn(prepared.assigned)
