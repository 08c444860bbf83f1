"""What each job would use, judged from what its cards draw."""

from collections.abc import Mapping

import numpy as np

from rackwise.facts.watts import PRESSING
from rackwise_scheduler.planner import Indexes, Numbers, Reading
from rackwise_scheduler.power_sharing.cards import Cards
from rackwise_scheduler.power_sharing.levelling import Jobs

READING_SECONDS = 15.0
"""A reading can be this old when it arrives, and so say nothing of a new job or a new limit."""

_HELD_BACK = 0.9
_HEADROOM = 1.3  # Well above 1 / PRESSING, so that a steady job does not press against the limit that it is given.
_BURST_SECONDS, _LULL_SECONDS = 20.0, 60.0
_FIRST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 10.0, 320.0


def wanted_watts(table: Cards, cards: Indexes, jobs: Jobs, readings: Mapping[str, Reading], now: float) -> Numbers:
    """The same for all of a job's cards. One without a live reading may want everything."""
    found = map(readings.get, map(table.uuids.__getitem__, cards.tolist()))
    draw = np.array([each.watts if each and not each.silent else -1 for each in found], np.int64)
    ordered, ceiling, held = table.ordered[cards], table.ceiling[cards], table.held[cards]
    limit = np.where(now < table.recent_limit_until[cards], np.minimum(table.recent_limit[cards], ordered), ordered)
    presses = held & jobs.any(draw >= PRESSING * limit)
    _note_bursts(table, cards[presses & ~table.wants_all[cards]], now)
    busy = cards[presses]
    table.wants_all_until[busy] = np.maximum(table.wants_all_until[busy], now + table.hold_seconds[busy])
    wants_all = presses | jobs.any((draw < 0) | (now < table.wants_all_until[cards]))
    table.idle_since[cards[table.wants_all[cards] & ~wants_all]] = now
    table.wants_all[cards] = wants_all
    table.held_back[cards] = held & jobs.any((draw >= _HELD_BACK * limit) & (ordered < ceiling))
    modest = np.clip(jobs.most(np.ceil(draw * _HEADROOM).astype(np.int64)), table.least[cards], ceiling)
    return np.where(wants_all, ceiling, modest)


def note_new_job(table: Cards, index: int, now: float) -> None:
    table.wants_all[index], table.wants_all_until[index], table.hold_seconds[index] = True, now + READING_SECONDS, 0


def note_pressing(table: Cards, index: int, now: float) -> None:
    """On its node's word, which comes well before the reading."""
    if not table.wants_all[index]:
        _note_bursts(table, np.array([index]), now)
    table.wants_all[index] = True
    table.wants_all_until[index] = now + max(READING_SECONDS, table.hold_seconds[index])


def note_raise(table: Cards, cards: Indexes, now: float) -> None:
    """Before their limits change."""
    ordered, is_recent = table.ordered[cards], now < table.recent_limit_until[cards]
    table.recent_limit[cards] = np.where(is_recent, np.minimum(table.recent_limit[cards], ordered), ordered)
    table.recent_limit_until[cards] = now + READING_SECONDS


def _note_bursts(table: Cards, cards: Indexes, now: float) -> None:
    """A job that wants its watts back soon after lending them keeps them for longer each time."""
    idle_seconds, hold = now - table.idle_since[cards], table.hold_seconds[cards]
    longer = np.clip(2 * hold, _FIRST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS)
    shorter = np.where(hold > _FIRST_HOLD_SECONDS, hold / 2, 0)
    table.hold_seconds[cards] = np.select(
        [idle_seconds < _BURST_SECONDS, idle_seconds > _LULL_SECONDS], [longer, shorter], hold
    )
