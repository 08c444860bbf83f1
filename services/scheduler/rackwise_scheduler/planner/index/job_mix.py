"""What has lately been asked of one pool, whether or not it was granted, and how fast its jobs leave."""

from typing import NamedTuple

from rackwise_scheduler.planner.model.demand import JobDemand, ShardDemand
from rackwise_scheduler.planner.model.mig_geometry import MigWant

MAX_SHAPES = 512
_MOST_NODES = 64  # One vast job is not the whole mix.
_FIRST_REVIEW, _LEAST_PERIOD = 8, 256
_HALF_LIFE_PERIODS = 2
_SIGNIFICANT_BITS = 6  # Of CPU and memory, so that jobs that differ by a hair are one shape.


class Need(NamedTuple):
    """What decides which cards can serve a request, and how much of each it takes."""

    cards: int = 0
    models: tuple[str, ...] = ()
    min_memory_mib: int = 0
    memory_mib: int = 0
    compute_milli: int = 0
    mig: MigWant | None = None


class Shape(NamedTuple):
    """One request's need of cards, with the CPU and the host memory that come with it."""

    need: Need
    cpu_milli: int
    host_memory_mib: int


_NO_CARD = Need()


class JobMix:
    """The shapes of job that one pool has lately been asked for, each with a weight that fades."""

    def __init__(self) -> None:
        self.weights: dict[Shape, float] = {}
        """As of the last review."""
        self.turnover = 0.0
        """Departures for each arrival, likewise: 0 while the pool only fills, and at most 1."""
        self._came = self._left = 0.0
        self._departures = 0
        self._lately: dict[Shape, float] = {}
        self._arrivals = self._reviewed = 0
        self._last: tuple[ShardDemand | None, list[Shape]] = None, []

    def note(self, job: JobDemand, fleet_nodes: int) -> bool:
        """Says whether the weights have changed.

        A review makes every cost out of date, so they come ever less often, down to one for each period: as many
        arrivals as the fleet has nodes.
        """
        if job.shard is not self._last[0]:  # Jobs that are asked for alike share one demand.
            self._last = job.shard, _shapes(job.shard)
        for shape in self._last[1]:
            self._lately[shape] = self._lately.get(shape, 0) + min(job.nodes, _MOST_NODES)
        self._arrivals += 1
        period, since = max(fleet_nodes, _LEAST_PERIOD), self._arrivals - self._reviewed
        if since < _FIRST_REVIEW or since < min(self._reviewed // 4, period):
            return False
        self.review(0.5 ** (since / period / _HALF_LIFE_PERIODS))
        return True

    def note_departure(self) -> None:
        self._departures += 1

    def review(self, kept: float = 1) -> None:
        """`kept` is the part of their weight that earlier arrivals keep."""
        self._came = kept * self._came + self._arrivals - self._reviewed
        self._left, self._departures = kept * self._left + self._departures, 0
        self.turnover = min(self._left / max(self._came, 1), 1)
        weights, self._lately, self._reviewed = self._lately, {}, self._arrivals
        for shape, weight in self.weights.items():
            weights[shape] = weights.get(shape, 0) + kept * weight
        heaviest = sorted(weights.items(), key=lambda each: -each[1])[:MAX_SHAPES]
        self.weights = {shape: weight for shape, weight in heaviest if weight > 0.01}


def _shapes(shard: ShardDemand) -> list[Shape]:
    needs = [
        Need(each.count, each.models, each.min_memory_mib, each.memory_mib, each.compute_milli, each.mig)
        for each in shard.requests
    ] or [_NO_CARD]
    host = _rounded(shard.cpu_milli // len(needs)), _rounded(shard.host_memory_mib // len(needs))
    return [Shape(need, *host) for need in needs]


def _rounded(amount: int) -> int:
    dropped = max(amount.bit_length() - _SIGNIFICANT_BITS, 0)
    return amount >> dropped << dropped
