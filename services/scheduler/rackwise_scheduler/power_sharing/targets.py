"""The limits that the cards should have, and which of those are worth a change."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner import Mask, Numbers, Reals
from rackwise_scheduler.power_sharing.budgets import ROUNDING_WATTS, Matrix, Room
from rackwise_scheduler.power_sharing.levelling import Jobs, level

_BAND = 0.05
"""A change of less than this part of a card's own limit is not worth an order, unless the limit has stood for long."""
_RESTED_SECONDS = 30.0
_RESTED_BAND = 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Moment:
    """The cards at the start of a round. One whose limit cannot be changed has that limit for all its figures."""

    matrix: Matrix
    room: Room
    jobs: Jobs
    least: Numbers
    floor: Numbers
    ceiling: Numbers
    wanted: Numbers
    present: Numbers
    unsettled: Mask
    unchanged_seconds: Reals


def next_limits(moment: Moment) -> Generator[None, None, Numbers]:
    """Floors come first, then what the jobs want, and what is left goes to the idle ones for their next burst."""
    matrix, room, jobs = moment.matrix, moment.room, moment.jobs
    owed = yield from level(matrix, room.for_floors, jobs, moment.least, np.minimum(moment.wanted, moment.floor))
    fair = yield from level(matrix, room.for_lending, jobs, owed, moment.wanted)
    ideal = yield from level(matrix, room.for_lending, jobs, fair, _cushioned(moment, fair))
    return _with_few_changes(moment, owed, ideal)


def within_room(moment: Moment, room_watts: Reals, ordered: Numbers, wanted: Numbers) -> Generator[None, None, Numbers]:
    """The part of some raises that fits now. A small part is left until the whole fits, unless a floor needs it."""
    matrix, jobs, watts = moment.matrix, moment.jobs, ordered
    for bound in (moment.least, moment.floor, wanted):
        watts = yield from level(matrix, room_watts, jobs, watts, np.minimum(wanted, bound))
    is_large = watts - ordered >= 2 * _BAND * jobs.full_watts
    is_worth_it = (watts > ordered) & ((watts == wanted) | is_large | (ordered < moment.floor))
    return np.where(jobs.any(is_worth_it), watts, ordered)


def _cushioned(moment: Moment, fair: Numbers) -> Numbers:
    """A job that did not get what it wants has a budget that is used up, and has been levelled already."""
    return np.where(moment.jobs.any(fair < moment.wanted), fair, moment.ceiling)


def _with_few_changes(moment: Moment, owed: Numbers, ideal: Numbers) -> Numbers:
    matrix, jobs, present = moment.matrix, moment.jobs, moment.present
    gain, band = ideal - present, _BAND * jobs.full_watts
    is_rested = (moment.unchanged_seconds >= _RESTED_SECONDS) & (gain >= _RESTED_BAND * jobs.full_watts)
    is_due = (gain > 0) & ((ideal == moment.ceiling) | ((present < owed) & (owed >= moment.floor)))
    moves = jobs.any(moment.unsettled | (gain >= band) | is_rested | is_due)
    watts = np.where(moves, ideal, present)
    # A limit falls only where its watts are needed, and those that are furthest above their share go first.
    allowed = np.maximum(moment.room.for_lending, matrix.totals(ideal)) + ROUNDING_WATTS
    for bands in (3, 1, 0.5, 0):
        if (is_over := matrix.totals(watts) > allowed).any():
            watts = np.where(jobs.any(matrix.cards_in(is_over) & (watts - ideal > bands * band)), ideal, watts)
    return watts
