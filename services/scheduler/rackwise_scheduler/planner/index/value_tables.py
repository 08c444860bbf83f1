"""What a pool's job mix could make of any node, worked out ahead as tables, so that valuing one is a few look-ups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.planner.index.card_kinds import CardKind
from rackwise_scheduler.planner.index.columns import Columns, DeviceFlag, NodeFlag
from rackwise_scheduler.planner.index.job_mix import JobMix, Need, Shape
from rackwise_scheduler.planner.model.arrays import Mask, Numbers
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI

Floats = NDArray[np.float64]

ONE = 1024  # In `ValueTables.worth`.
MAX_KINDS = 16  # The commonest of a pool. The others' cards count only for what fills their gaps.
_CPU_LEVELS, _MEMORY_LEVELS, _SHARE_LEVELS = 48, 16, 48
_LEAST_SHARE_MILLI = 100  # A smaller share weighs no more than this one.
_MOST_SCARCITY, _MOST_PRESSURE = 20, 2
_SCARCITY_POWER_OF_SETS = 1.5
_STEADYING_CARDS = 8  # Added to both sides of a ratio of free cards, which would swing wildly near zero.
_MOST_DRAIN_WEIGHT, _ENOUGH_IN_SETS, _ENOUGH_SPARE = 0.25, 0.05, 0.2
_PATIENCE = 50  # A gap that only one share in this many would fit is filled half the time.


@dataclass(frozen=True, slots=True, eq=False)
class ValueTables:
    """What free room is worth to one pool's coming jobs, as the tables that the default packing policy reads."""

    worth: NDArray[np.int32]
    """Of each milli-GPU that is free, by kind of card and the levels of the node's CPU, its memory and the card."""
    kind_starts: Numbers  # By kind code: where its part of the flattened `worth` begins.
    cpu_levels: Numbers
    memory_levels: Numbers
    card_levels: Numbers  # By free milli. An empty card's is higher by the number of such cards in its node.
    fill_milli: Numbers  # By free milli: how much of it shares can be expected to take.
    fed_by_cpu: float  # The milli-GPUs that a milli-core can feed; 0 if no job asks for CPU.
    fed_by_memory: float
    drain_weight: float  # How much more a fuller node is preferred, so that the others drain.
    in_sets: float  # The part of the demand that comes from jobs of several cards.
    identity: object = field(default_factory=object)
    """Tells it from a later one, without keeping its tables alive."""


@dataclass(frozen=True, slots=True)
class _Jobs:
    """The mix as columns. A job without GPUs has no cards."""

    weight: Floats
    cards: Numbers
    cpu_milli: Numbers
    memory_mib: Numbers
    milli: Numbers  # By job and kind: what it takes of such a card, or 0 if that will not do.

    def where(self, kept: Mask) -> "_Jobs":
        return _Jobs(self.weight[kept], self.cards[kept], self.cpu_milli[kept], self.memory_mib[kept], self.milli[kept])

    @property
    def mean_milli(self) -> Floats:
        mean: Floats = self.milli.sum(axis=1) / np.maximum(np.count_nonzero(self.milli, axis=1), 1)
        return mean

    @property
    def gpu_milli(self) -> Floats:
        return self.weight * self.cards * self.mean_milli


def value_tables(mix: JobMix, columns: Columns, kinds: Sequence[CardKind], pool_code: int) -> ValueTables | None:
    """None unless some job of the mix could have one of the pool's cards."""
    ours = (columns.pool_code == pool_code) & (columns.device_flags & DeviceFlag.ABSENT.value == 0)
    if not mix.weights or not len(rows := ours.any(axis=1).nonzero()[0]):
        return None
    counts = np.bincount(columns.kind_code[ours])
    codes = [code for code in np.argsort(-counts, kind="stable")[:MAX_KINDS].tolist() if counts[code]]
    every = _as_columns(mix.weights, [kinds[code] for code in codes])
    # One that could never be placed, perhaps for a typing error, must not bend the averages.
    possible = every.cpu_milli <= int(columns.cpu_milli[rows].max())
    possible &= every.memory_mib <= int(columns.host_memory_mib[rows].max())
    possible &= every.cards <= int(ours.sum(axis=1).max())
    every = every.where(possible & ((every.cards == 0) | (every.mean_milli > 0)))
    if not len((jobs := every.where(every.mean_milli > 0)).weight):
        return None
    place_of = np.full(len(kinds), len(codes))
    place_of[codes] = range(len(codes))
    cpu_levels, memory_levels = _levels(jobs.cpu_milli, _CPU_LEVELS), _levels(jobs.memory_mib, _MEMORY_LEVELS)
    share_levels = _levels(jobs.milli[(jobs.milli > 0) & (jobs.milli < WHOLE_MILLI)], _SHARE_LEVELS)
    slots = ours.shape[1]

    # The empty cards that there are now, by kind, by the levels of their node, and by how many that node has.
    is_empty = (
        ours & (columns.room_milli == WHOLE_MILLI) & (columns.node_flags & ~NodeFlag.IN_DOMAIN.value == 0)[:, None]
    )
    row, slot = is_empty.nonzero()
    empty = np.zeros((len(codes) + 1, len(cpu_levels) + 1, len(memory_levels) + 1, slots + 1))
    at_cpu = cpu_levels.searchsorted(columns.free_cpu_milli[row], "right")
    at_memory = memory_levels.searchsorted(columns.free_host_memory_mib[row], "right")
    np.add.at(empty, (place_of[columns.kind_code[row, slot]], at_cpu, at_memory, is_empty.sum(axis=1)[row]), 1.0)

    of_jobs = cpu_levels.searchsorted(jobs.cpu_milli, "right"), memory_levels.searchsorted(jobs.memory_mib, "right")
    worth = _usable(jobs, _weights(jobs, of_jobs, empty), of_jobs, share_levels, empty.shape)
    worth[:-1] += _pressures(jobs, empty.sum(axis=(1, 2, 3))[:-1])[:, None, None, None]
    card_levels = share_levels.searchsorted(np.arange(WHOLE_MILLI + 1), "right")
    fed_by = _fed_by(every.cpu_milli, every), _fed_by(every.memory_mib, every)
    hosts = int(columns.cpu_milli[rows].sum()), int(columns.host_memory_mib[rows].sum())
    fed_milli = min((each * amount for each, amount in zip(fed_by, hosts, strict=True) if each), default=np.inf)
    in_sets = float(jobs.gpu_milli[jobs.cards > 1].sum() / jobs.gpu_milli.sum())
    return ValueTables(
        np.rint(ONE * worth).astype(np.int32),
        place_of * worth[0].size,
        cpu_levels,
        memory_levels,
        card_levels,
        _fill_milli(jobs, share_levels),
        *fed_by,
        _drain_weight(mix.turnover, in_sets, fed_milli / (WHOLE_MILLI * int(ours.sum()))),
        in_sets,
    )


def _as_columns(mix: Mapping[Shape, float], kinds: Sequence[CardKind]) -> _Jobs:
    milli = {need: [_milli(need, kind) for kind in kinds] for need in {need for need, _, _ in mix}}
    cards, cpu_milli, memory_mib = np.array([(need.cards, cpu, memory) for need, cpu, memory in mix]).T
    weights = np.array(list(mix.values()), np.float64)
    return _Jobs(weights, cards, cpu_milli, memory_mib, np.array([milli[need] for need, _, _ in mix]))


def _milli(need: Need, kind: CardKind) -> int:
    if not need.cards or kind.memory_mib < max(need.min_memory_mib, need.memory_mib):
        return 0
    if need.models and not any(model_matches(wanted, kind.model) for wanted in need.models):
        return 0
    if need.mig is not None:
        if kind.geometry is None or (profile := kind.geometry.resolve(need.mig)) is None:
            return 0
        return profile.compute_slices * WHOLE_MILLI // kind.geometry.compute_slices
    of_memory = need.memory_mib and max(need.memory_mib * WHOLE_MILLI // kind.memory_mib, 1)
    return min(max(need.compute_milli, of_memory) or WHOLE_MILLI, WHOLE_MILLI)


def _levels(amounts: Numbers, most: int) -> Numbers:
    """The amounts that tell jobs apart. If there are too many, the least stands for those within some ratio of it."""
    levels, ratio = np.unique(amounts), 1.02
    while len(levels) > most:
        levels = levels[np.unique((np.log1p(levels) / np.log(ratio)).astype(np.int64), return_index=True)[1]]
        ratio *= ratio**0.25
    return levels


def _weights(jobs: _Jobs, levels: tuple[Numbers, Numbers], empty: Floats) -> Floats:
    """Room counts for a job by how often it comes, how many of it a card holds, and how few places it has left."""
    weights = jobs.weight * WHOLE_MILLI / np.maximum(jobs.mean_milli, _LEAST_SHARE_MILLI)
    at_least = np.flip(np.flip(empty[:-1], (1, 2, 3)).cumsum(1).cumsum(2).cumsum(3), (1, 2, 3))
    open_to = (at_least[:, levels[0], levels[1], jobs.cards].T * (jobs.milli > 0)).sum(axis=1)
    scarcity = np.minimum((empty.sum() + _STEADYING_CARDS) / (open_to + _STEADYING_CARDS), _MOST_SCARCITY)
    # One small job can spoil a whole node for a job of several cards, so its places run out faster.
    scaled: Floats = weights / weights.sum() * scarcity ** np.where(jobs.cards > 1, _SCARCITY_POWER_OF_SETS, 1)
    return scaled


def _usable(
    jobs: _Jobs, weights: Floats, levels: tuple[Numbers, Numbers], share_levels: Numbers, shape: tuple[int, ...]
) -> Floats:
    """The weight of the jobs that could use a card. One of several cards can use only whole sets of the empty ones."""
    job, kind = jobs.milli.nonzero()
    milli, place = jobs.milli[job, kind], (kind, levels[0][job], levels[1][job])
    is_share, empty_cards = milli < WHOLE_MILLI, np.arange(1, shape[-1])
    cards = np.where(is_share, 1, jobs.cards[job])[:, None]
    of_gaps = is_share[:, None] & (
        share_levels.searchsorted(milli, "right")[:, None] <= np.arange(len(share_levels) + 1)
    )
    by_level: Floats = np.hstack((of_gaps, empty_cards // cards * cards / empty_cards))
    usable = np.zeros((*shape[:-1], by_level.shape[1]))
    np.add.at(usable, place, by_level * weights[job, None])
    return usable.cumsum(1).cumsum(2)


def _pressures(jobs: _Jobs, empty_cards: Floats) -> Floats:
    """For each kind of card: the part of the demand that is tied to it, over its part of the empty cards."""
    may_use = jobs.milli > 0
    tied = jobs.gpu_milli / jobs.gpu_milli.sum() * ~may_use.all(axis=1)
    scarcity = (empty_cards.sum() + _STEADYING_CARDS) / ((may_use * empty_cards).sum(axis=1) + _STEADYING_CARDS)
    pressures: Floats = np.minimum((may_use * (tied * scarcity)[:, None]).sum(axis=0), _MOST_PRESSURE)
    return pressures


def _fill_milli(jobs: _Jobs, sizes: Numbers) -> Numbers:
    """A gap takes the first share to come that fits, and then so does what is left of it."""
    fill = np.zeros(WHOLE_MILLI + 1)
    if len(sizes):
        job, kind = ((jobs.milli > 0) & (jobs.milli < WHOLE_MILLI)).nonzero()
        each = jobs.weight[job] / np.count_nonzero(jobs.milli, axis=1)[job]
        chances = np.bincount(sizes.searchsorted(jobs.milli[job, kind], "right") - 1, each / each.sum(), len(sizes))
        # A gap depends only on those that are smaller by a share, so that many are done at once.
        for start in range(sizes[0], WHOLE_MILLI, sizes[0]):
            gaps = np.arange(start, min(start + sizes[0], WHOLE_MILLI))
            left = gaps[:, None] - sizes
            fits = chances * (left >= 0)
            fill[gaps] = (fits * (sizes + fill[np.maximum(left, 0)])).sum(axis=1) / (fits.sum(axis=1) + 1 / _PATIENCE)
    fill[WHOLE_MILLI] = WHOLE_MILLI
    return np.rint(fill).astype(np.int64)


def _drain_weight(turnover: float, in_sets: float, fed: float) -> float:
    """`fed` is how many times over the hosts could feed their cards. Crowding hosts that are short strands cards."""
    return _MOST_DRAIN_WEIGHT * turnover * min(in_sets / _ENOUGH_IN_SETS, 1) * min(max(fed - 1, 0) / _ENOUGH_SPARE, 1)


def _fed_by(amounts: Numbers, jobs: _Jobs) -> float:
    """Jobs without GPUs count too, since they take their part from the same hosts."""
    asked = float((amounts * jobs.weight).sum())
    return float(jobs.gpu_milli.sum()) / asked if asked else 0
