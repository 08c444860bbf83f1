"""Pure rules: which of a service's replicas to add, and which to stop."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Replica:
    """One that is not being stopped."""

    index: int
    is_ready: bool
    is_running: bool
    is_outdated: bool  # It runs an earlier version.
    is_draining: bool  # A drain waits for it.
    was_ready: bool = False

    @property
    def stays(self) -> bool:
        return not (self.is_outdated or self.is_draining)


def plan(replicas: Sequence[Replica], wanted: int, max_unavailable: int) -> tuple[int, list[Replica]]:
    """How many to add, and which to stop. No ready one goes while that would leave fewer than are allowed."""
    staying = sorted((each for each in replicas if each.stays), key=_first_to_go)
    stopping = staying[: max(len(staying) - wanted, 0)]
    ready = sum(each.is_ready for each in replicas) - sum(each.is_ready for each in stopping)
    leaving = sorted((each for each in replicas if not each.stays), key=_first_to_go)
    # One that has crashed keeps its place until a new one is ready, since the new version may never be.
    resting = {each for each in leaving if each.was_ready and not (each.is_ready or each.is_draining)}
    for each in leaving:
        able = ready + len(resting) if each in resting else ready
        if not (each.is_ready or each in resting) or able > wanted - max_unavailable or wanted == 0:
            stopping.append(each)
            resting.discard(each)
            ready -= each.is_ready
    # An update adds one at a time, so that a version which never gets ready stops there. A drain cannot wait for that.
    left = set(replicas).difference(stopping)
    surge = max(1, sum(each.is_draining for each in left))
    return max(min(wanted - len(staying), wanted + surge - len(left)), 0), stopping


def _first_to_go(replica: Replica) -> tuple[bool, bool, bool, int]:
    return replica.is_ready, replica.is_running, not replica.is_draining, -replica.index
