"""Pure rules: how much of a card is used by processes that Rackwise did not grant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rackwise_node.backends.facts import GpuProcess

# A stranger's memory moves all the time. Steps keep that from waking the scheduler at every sample.
STEP_MIB = 256
_STEPS_BEFORE_LOWERING = 4


@dataclass(frozen=True, slots=True)
class Holder:
    """A shard's share of the card."""

    allocation_id: str
    claimed: bool
    whole: bool
    memory_mib: int | None


@dataclass(frozen=True, slots=True)
class ForeignUse:
    processes: int
    memory_mib: int | None


def foreign_use(
    processes: Sequence[GpuProcess],
    allocation_of: Mapping[int, str],
    holders: Sequence[Holder],
    before: ForeignUse | None,
) -> ForeignUse | None:
    """A claimed shard's processes carry its id. An unclaimed shard's carry nothing, so they are taken to be
    whatever runs on the card, up to the shard's memory.
    """
    granted = {holder.allocation_id for holder in holders}
    strangers = [process for process in processes if allocation_of.get(process.pid) not in granted]
    marked = set(allocation_of.values())
    unmarked = [holder for holder in holders if not holder.claimed and holder.allocation_id not in marked]
    if not strangers or any(holder.whole for holder in unmarked):
        return None
    if any(process.memory_mib is None for process in strangers):
        return None if len(strangers) <= len(unmarked) else ForeignUse(len(strangers), None)
    memory_mib = sum(process.memory_mib or 0 for process in strangers) - sum(
        holder.memory_mib or 0 for holder in unmarked
    )
    if unmarked and memory_mib <= 0:
        return None
    stepped_mib = -(-memory_mib // STEP_MIB) * STEP_MIB
    if before and before.memory_mib and 0 <= before.memory_mib - stepped_mib < _STEPS_BEFORE_LOWERING * STEP_MIB:
        return before
    return ForeignUse(len(strangers), stepped_mib)
