"""Gives the shim to a workload that shares NVIDIA cards."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from rackwise.errors import FailedPreconditionError
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import LIFETIME_CONTAINER_RUN, SHARING_MODE_MIG
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.tool_output import MIB
from rackwise_node.hardware.shim_trials import ShimTrials, could_have_shim
from rackwise_node.hardware.wanted_modes import has_memory_share
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.hooks.sharing import hidden_from_commands
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard
from rackwise_node.settings import NodeSettings
from rackwise_node.shim import folders
from rackwise_node.shim.share_files import MAX_CARDS, CardTerms


def restarted_folder(mark: str) -> str:
    """The folder of a container that is allocated anew at each start. Its engine mounts that before it asks."""
    return f"{mark}-runs"


@dataclass(frozen=True, slots=True)
class ShimHook(Hook):
    """Makes the share's folder, and says how a process or a container is to be given it."""

    name = "shim"

    settings: NodeSettings
    monitor: Monitor
    trials: ShimTrials
    folders: folders.ShimFolders
    report_last: Callable[[str], Awaitable[None]]

    def applies(self, prepared: Prepared) -> bool:
        grants = [grant for grant, _ in self._nvidia_cards(prepared.assigned)]
        can_list_them = len(grants) <= MAX_CARDS and all(grant.mode != SHARING_MODE_MIG for grant in grants)
        return any(map(has_memory_share, grants)) and can_list_them and not prepared.assigned.job.no_shim

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        cards, kind = self._nvidia_cards(prepared.assigned), prepared.workload.kind
        shared = [(grant, card) for grant, card in cards if has_memory_share(grant)]
        for grant, card in shared:
            await self.trials.before_job(card)
            if grant.spill_mib and not (shard.record.shim_folder or self.trials.can_spill(card)):
                raise BackendError(f"a share of {grant.uuid} cannot spill now: `rackwise doctor` there says why")
        if not all(passes := [self.trials.passed(card) for _, card in shared]):
            return
        is_restarted = prepared.assigned.job.lifetime == LIFETIME_CONTAINER_RUN
        shard.write_ahead(shim_folder=restarted_folder(shard.record.mark) if is_restarted else shard.id)
        drivers = folders.drivers_libraries(self.settings.driver_root, cards[0][1].facts.driver_version)
        is_container = kind in (Kind.CONTAINER, Kind.CDI)
        try:
            files = self.folders.make(shard.record.shim_folder, drivers, for_host=not is_container)
            terms = [self._terms(grant, card, prepared) for grant, card in cards]
            files.begin(shard.id, terms, filters_private_table=not any(each and each.smi_failure for each in passes))
        except OSError as error:
            raise FailedPreconditionError(f"cannot write {error.filename} (shim_folder): {error.strerror}") from None
        if kind == Kind.COMMAND:
            _require_within_reach(files.folder, has_sandbox=shard.group is not None)
        prepared.shim = folders.container_needs(files, drivers) if is_container else folders.host_needs(files)

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        if shard.record.shim_folder:
            await self.report_last(shard.id)
            self.folders.remove(shard.id)

    def _nvidia_cards(self, assigned: AssignedShard) -> list[tuple[DeviceGrant, Card]]:
        cards = ((grant, self.monitor.cards.get(grant.uuid)) for grant in assigned.shard.devices)
        return [(grant, card) for grant, card in cards if card and could_have_shim(card)]

    def _terms(self, grant: DeviceGrant, card: Card, prepared: Prepared) -> CardTerms:
        if not has_memory_share(grant) or (result := self.trials.passed(card)) is None:
            return CardTerms(grant.uuid, 0)
        # MPS sizes a client's context by the part of the card's threads that it may use.
        percent = float(prepared.needs.environment.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", 100))
        context_bytes = int(result.context_bytes * percent / 100)
        return CardTerms(grant.uuid, grant.memory_mib * MIB, grant.spill_mib * MIB, context_bytes)


def _require_within_reach(folder: Path, *, has_sandbox: bool) -> None:
    """A remote command that could not load the shim would silently run without it."""
    if hidden := hidden_from_commands(folder, has_sandbox=has_sandbox):
        raise FailedPreconditionError(f"a command could not load the shim, which is in {hidden}: set shim_folder")
