"""Runs jobs that are busy and idle by turns, under the scheduler's own power controller, in virtual time.

The nodes are modelled as the real ones behave. A limit falls a second after its order, and is then confirmed. It rises
a second after its order too. Each node takes readings every five seconds, which reach the scheduler five seconds later,
and looks every second at the cards that have lent their watts.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rackwise.facts.watts import PRESSING
from rackwise.runtime.timing.slices import finish
from rackwise_scheduler.admission import Admission, Holder, Owner, use_of
from rackwise_scheduler.planner import JobDemand, Mask, Numbers, Placement, Reading, Reals
from rackwise_scheduler.power_sharing import Answer, PowerController
from rackwise_scheduler.replay.curves import Curve
from rackwise_scheduler.replay.packing import Setting

CYCLE_SECONDS = 300
"""The mean length of a busy phase and an idle one together."""
IDLE_DRAW = 0.175
"""Of a card's own limit: 70 W of 400."""
WARM_UP_SECONDS = 30
"""No work is counted while the limits first settle."""

_READ_SECONDS = _READING_DELAY_SECONDS = 5
_NS_PER_SECOND = 10**9


@dataclass(frozen=True, slots=True)
class Second:
    """The cards in one second. They are in the order of the setting's nodes."""

    time: int
    limits_watts: Numbers
    draw_watts: Reals
    is_held: Mask
    is_busy: Mask
    work: float
    """In cards at full speed."""


class Floor:
    """A fleet that is filled with jobs, each with a curve and with phases of its own."""

    def __init__(self, setting: Setting, jobs: Iterable[JobDemand], curves: Sequence[Curve], seed: int) -> None:
        self.admission = Admission(setting.planner(), _NS_PER_SECOND, 0)
        self.devices = [device for node in setting.nodes for device in node.devices]
        self.own_watts = np.array([device.power_limit_watts or 0 for device in self.devices], np.int64)
        self._index_of = {device.uuid: index for index, device in enumerate(self.devices)}
        self._nodes, self._curves, self._seed = setting.nodes, curves, seed
        # Today's booking counts what an empty card draws, so the readings come before the jobs.
        self._read(range(len(self.devices)), IDLE_DRAW * self.own_watts.astype(np.float64), 0)
        self.placed = self._fill(jobs)
        self._job_of = np.full(len(self.devices), -1)
        for number, placements in enumerate(self.placed):
            self._job_of[[self._index_of[share.uuid] for each in placements for share in each.devices]] = number
        # Every curve is used equally often, so that a seed's luck in them favours no setting.
        self.curve_of = np.array(random.Random(seed).sample(range(len(self.placed)), len(self.placed))) % len(curves)
        self.is_held = self._job_of >= 0

    def run(self, busy: float, seconds: int) -> Iterator[Second]:
        power, limits = PowerController(self.admission), self.own_watts.copy()
        phases, nodes = _Phases(len(self.placed), busy, self._seed), _Nodes(self._index_of, limits)
        node_of = np.repeat(np.arange(len(self._nodes)), [len(node.devices) for node in self._nodes])
        on_the_way: dict[int, tuple[list[int], Reals]] = {}
        is_shared = power.is_needed
        for time in range(-2, WARM_UP_SECONDS + seconds):  # The limits are first set before any job starts.
            nodes.carry_out(time)
            is_busy = self.is_held & phases.advance(time)[self._job_of] if self.placed else self.is_held
            speed, draw = self.speed_and_draw(limits, is_busy)
            if time >= 0:
                yield Second(time, limits, draw, self.is_held, is_busy, speed if time >= WARM_UP_SECONDS else 0.0)
            if is_shared:
                on_the_way[time + _READING_DELAY_SECONDS] = (
                    np.flatnonzero(node_of % _READ_SECONDS == time % _READ_SECONDS).tolist(),
                    draw,
                )
                if time in on_the_way:
                    self._read(*on_the_way.pop(time), time - _READING_DELAY_SECONDS)
                nodes.watch_lenders(power, draw, time)
                if raises := finish(power.round(time, may_raise=True)):
                    finish(power.make(raises, time))
                nodes.receive(power)

    def _fill(self, jobs: Iterable[JobDemand]) -> list[tuple[Placement, ...]]:
        placed, refused = list[tuple[Placement, ...]](), set[JobDemand]()
        for job in (each for each in jobs if each not in refused):
            if found := self.admission.planner.place(job).placements:
                # Granted long ago, so that no booking counts on top of a reading.
                found = tuple(_granted(each) for each in found)
                holder = Holder(str(len(placed)), Owner("default"), found, use_of(found), 0)
                self.admission.replace_holder(holder.id, holder, 0)
                placed.append(found)
            else:
                refused.add(job)
        return placed

    def speed_and_draw(self, limits: Numbers, is_busy: Mask) -> tuple[float, Reals]:
        """A job's slowest card sets its pace."""
        parts, draw = limits / self.own_watts, np.minimum(IDLE_DRAW * self.own_watts, limits)
        speeds = np.ones(len(self.placed))
        for number, curve in enumerate(self._curves if is_busy.any() else ()):
            cards = is_busy & (self.curve_of[self._job_of] == number)
            of_cards, drawn = curve.at(parts[cards])
            draw[cards] = np.minimum(drawn * self.own_watts[cards], limits[cards])
            np.minimum.at(speeds, self._job_of[cards], of_cards)
        return float(speeds[self._job_of[is_busy]].sum()), draw

    def _read(self, cards: Iterable[int], draw: Reals, time: int) -> None:
        readings = {self.devices[each].uuid: Reading(round(draw.item(each)), time * _NS_PER_SECOND) for each in cards}
        self.admission.planner.update.set_readings(readings, {})


def _granted(placement: Placement) -> Placement:
    long_ago_ns = -3600 * _NS_PER_SECOND
    shares = tuple(replace(share, granted_at_ns=long_ago_ns) for share in placement.devices)
    return replace(placement, devices=shares, granted_at_ns=long_ago_ns)


class _Phases:
    """Busy and idle phases of exponential length."""

    def __init__(self, jobs: int, busy: float, seed: int) -> None:
        self._chance, self._means = np.random.default_rng(seed), CYCLE_SECONDS * np.array([1 - busy, busy])
        self._is_busy = self._chance.random(jobs) < busy
        self._ends_at = self._lengths(self._is_busy) if busy < 1 else np.full(jobs, np.inf)

    def advance(self, time: int) -> Mask:
        while (ended := self._ends_at <= time).any():
            self._is_busy[ended] ^= True
            self._ends_at[ended] += self._lengths(self._is_busy[ended])
        return self._is_busy

    def _lengths(self, is_busy: Mask) -> Reals:
        lengths: Reals = self._chance.exponential(self._means[is_busy.astype(int)])
        return lengths


class _Nodes:
    """The nodes' side of the orders."""

    def __init__(self, index_of: dict[str, int], limits: Numbers) -> None:
        self._index_of, self._limits = index_of, limits
        self._is_lent = np.zeros(len(limits), np.bool_)
        self._uuids, self._node_of = list(index_of), dict[int, str]()
        self._later: list[Callable[[int], None]] = []

    def receive(self, power: PowerController) -> None:
        orders, sequence = power.take_orders(), power.sequence

        def carry_out(time: int) -> None:
            for node, (limits, awaits_report) in orders.items():
                for limit in limits:
                    index = self._index_of[limit.device_uuid]
                    self._limits[index], self._is_lent[index], self._node_of[index] = limit.watts, limit.lent, node
                if awaits_report:
                    power.take_report(node, sequence, (Answer(each.device_uuid, each.watts) for each in limits), time)

        self._later.append(carry_out)

    def carry_out(self, time: int) -> None:
        while self._later:
            self._later.pop()(time)

    def watch_lenders(self, power: PowerController, draw: Reals, time: int) -> None:
        for index in np.flatnonzero(self._is_lent & (draw >= PRESSING * self._limits)).tolist():
            self._is_lent[index], answer = False, Answer(self._uuids[index], self._limits.item(index), pressing=True)
            power.take_report(self._node_of[index], 0, [answer], time)
