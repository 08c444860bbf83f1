"""What a run saw from outside the scheduler. Times are true ones, which never jump."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Call:
    """One delivery of a request. Its name is the actor of the events that it causes."""

    name: str
    request: object
    leader: object
    arrived_at: float
    response: object = None
    error: object = None
    stored_revision: int = 0
    """How far the store had got when the answer left."""


@dataclass
class Record:
    calls: list[Call] = field(default_factory=list)
    writers: dict = field(default_factory=dict)
    """The leader that stored each revision."""
    assigned: list = field(default_factory=list)
    """Each assignment that a node was sent, and how far the store had got."""
    processes: list = field(default_factory=list)
    """Each workload that a node has started."""
    problems: list[str] = field(default_factory=list)
    """What was plainly wrong as it happened."""
    faults: Counter = field(default_factory=Counter)
    lines: list[tuple[float, str]] = field(default_factory=list)
    """All that happened, for whoever looks into a failure."""
