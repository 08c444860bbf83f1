"""Pure rules: who accounts for each process on a card, and how much is used by those that Rackwise did not grant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rackwise_node.backends.facts import GpuProcess
from rackwise_node.backends.mig_positions import Slot

# A foreign process's memory moves all the time. Steps keep that from waking the scheduler at every sample.
STEP_MIB = 256
_STEPS_BEFORE_LOWERING = 4
# An idle card shows the driver's share and a desktop's buffers as used, with no compute process to account for them.
_IDLE_MOST_MIB = 4096
UNLISTED = -1
"""The process id under which memory goes that belongs to no listed process."""


@dataclass(frozen=True, slots=True)
class CardHolder:
    """A shard's share of the card."""

    allocation_id: str
    claimed: bool
    whole: bool
    memory_mib: int | None
    adopted: bool = False
    slot: Slot | None = None  # Its MIG instance.
    gpu_instance_id: int | None = None  # The driver's number for that, if it exists.
    mark: str = ""  # What its processes carry, if that is not its allocation's id.
    forgotten: bool = False  # The scheduler has no record of it.

    def covers(self, gpu_instance_id: int) -> bool:
        return self.slot is None or self.gpu_instance_id == gpu_instance_id


@dataclass(frozen=True, slots=True)
class ForeignUse:
    processes: int
    memory_mib: int | None


@dataclass(frozen=True, slots=True)
class Finding:
    foreign: ForeignUse | None = None
    excusing: tuple[CardHolder, ...] = ()  # Those taken to own work that does not carry their mark.
    foreign_instance_ids: frozenset[int] = frozenset()  # The MIG instances that foreign processes use, or may be using.


def unlisted_use(listed: Sequence[GpuProcess], used_mib: int | None, card_mib: int | None) -> list[GpuProcess]:
    if used_mib is None or any(process.memory_mib is None for process in listed):
        return []
    rest_mib = used_mib - sum(process.memory_mib or 0 for process in listed)
    idle_mib = min(_IDLE_MOST_MIB, card_mib // 2) if card_mib else _IDLE_MOST_MIB
    return [GpuProcess(UNLISTED, rest_mib)] if rest_mib > idle_mib else []


def possible_owners(pid: int, holders: Sequence[CardHolder], earlier: Sequence[str] | None) -> tuple[str, ...]:
    """Settled when a process is first seen: a holder that comes later cannot have started it."""
    everyone = tuple(holder.allocation_id for holder in holders)
    if earlier is None:
        return everyone
    # Unlisted memory is a sum, to which each new neighbour of its owner adds.
    return everyone if pid == UNLISTED and set(earlier) & set(everyone) else tuple(earlier)


def account(
    processes: Sequence[GpuProcess],
    marks: Mapping[int, str],
    owners: Mapping[int, Sequence[str]],
    holders: Sequence[CardHolder],
    before: ForeignUse | None,
    instance_ids: Sequence[int] = (),
) -> Finding:
    """A mark decides. Work without one goes to its possible owners, oldest first, up to the memory of each."""
    using_marks = set(marks.values())

    def is_granted(process: GpuProcess) -> bool:
        own = [holder for holder in holders if holder.allocation_id == marks.get(process.pid)]
        return bool(own) and all(any(holder.covers(at) for holder in own) for at in process.gpu_instance_ids)

    def may_excuse(holder: CardHolder, process: GpuProcess) -> bool:
        pid = process.pid
        if not all(map(holder.covers, process.gpu_instance_ids)):
            return False
        if holder.adopted:
            return True
        if marks.get(pid) or holder.allocation_id not in owners.get(pid, ()):
            return False
        return pid == UNLISTED or not (holder.claimed or holder.allocation_id in using_marks)

    room_mib = {holder: holder.memory_mib or 0 for holder in sorted(holders, key=lambda each: each.allocation_id)}
    excusing: set[CardHolder] = set()
    unexcused_mib: list[int | None] = []
    foreign_ids: set[int] = set()
    for process in sorted(processes, key=lambda each: len(owners.get(each.pid, ()))):
        if is_granted(process):
            continue
        rest_mib = process.memory_mib
        for holder in (each for each in room_mib if may_excuse(each, process)):
            if holder.whole or (rest_mib is None and holder not in excusing):
                excusing.add(holder)
                break
            if rest_mib is not None and room_mib[holder]:
                excusing.add(holder)
                taken_mib = min(rest_mib, room_mib[holder])
                room_mib[holder] -= taken_mib
                if not (rest_mib := rest_mib - taken_mib):
                    break
        else:
            unexcused_mib.append(rest_mib)
            foreign_ids.update(filter(process.may_use, instance_ids))
    return Finding(
        _stepped(unexcused_mib, before),
        tuple(holder for holder in room_mib if holder in excusing),
        frozenset(foreign_ids),
    )


def with_forgotten(finding: Finding, holders: Sequence[CardHolder]) -> Finding:
    """All that a forgotten job was given counts as foreign, whether or not it has reached the card yet."""
    forgotten = [each for each in holders if each.forgotten]
    if not forgotten or any(each.adopted for each in holders):
        return finding
    sizes_mib = [None if each.whole else each.memory_mib for each in forgotten]
    if finding.foreign:
        sizes_mib += [finding.foreign.memory_mib, *[0] * (finding.foreign.processes - 1)]
    instance_ids = {each.gpu_instance_id for each in forgotten if each.gpu_instance_id is not None}
    excusing = tuple(each for each in finding.excusing if not each.forgotten)
    return Finding(_stepped(sizes_mib, None), excusing, finding.foreign_instance_ids | instance_ids)


def _stepped(sizes_mib: Sequence[int | None], before: ForeignUse | None) -> ForeignUse | None:
    if not sizes_mib:
        return None
    if None in sizes_mib:
        return ForeignUse(len(sizes_mib), None)
    stepped_mib = -(-sum(size or 0 for size in sizes_mib) // STEP_MIB) * STEP_MIB
    if before and before.memory_mib and 0 <= before.memory_mib - stepped_mib < _STEPS_BEFORE_LOWERING * STEP_MIB:
        return before
    return ForeignUse(len(sizes_mib), stepped_mib)
