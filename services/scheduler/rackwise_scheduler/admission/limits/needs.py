"""What a pending job would count for against a guarantee. For a share, that depends on the card that it gets."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.admission.jobs import PendingJob
from rackwise_scheduler.planner import WHOLE_MILLI, CardKind, DeviceDemand, counted_milli

_SHAPES_KEPT = 1 << 16


class Need(NamedTuple):
    """What a job would count for on the cards where that is the least, and on those where it is the most."""

    least_milli: int
    most_milli: int

    def times(self, count: int) -> "Need":
        return Need(count * self.least_milli, count * self.most_milli)


@dataclass(frozen=True, slots=True, eq=False)
class Shares:
    """The requests of a shard that has a share. Equal ones are one object, since the queue often looks them up."""

    pool: str
    requests: tuple[DeviceDemand, ...]


_shares = lru_cache(maxsize=_SHAPES_KEPT)(Shares)


def shares_of(job: PendingJob) -> Shares | None:
    """None for a job of whole cards, or without a guarantee."""
    requests = job.demand.shard.requests
    has_share = job.owner.guaranteed and any(each.shared for each in requests)
    return _shares(job.owner.pool, requests) if has_share else None


@lru_cache(maxsize=_SHAPES_KEPT)
def shard_need(shares: Shares, kinds: frozenset[CardKind]) -> Need:
    """A share that none of these cards could serve counts as a whole one."""
    least_milli = most_milli = 0
    for request in shares.requests:
        able = (kind for kind in kinds if request.shared and _accepts(request, kind))
        amounts = [milli for kind in able if (milli := counted_milli(request, kind))] or [WHOLE_MILLI]
        least_milli += request.count * min(amounts)
        most_milli += request.count * max(amounts)
    return Need(least_milli, most_milli)


def _accepts(request: DeviceDemand, kind: CardKind) -> bool:
    is_named = not request.models or any(model_matches(name, kind.model) for name in request.models)
    return is_named and kind.memory_mib >= request.min_memory_mib
