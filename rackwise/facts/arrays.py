"""An array's indexes, as people write them."""

import re
from dataclasses import dataclass

from rackwise import limits
from rackwise.facts.names import quoted


@dataclass(frozen=True, slots=True)
class Array:
    """The indexes of an array's jobs, and how many of them may run at once, where 0 means any number."""

    indexes: range
    most_at_once: int


def read_array(text: str) -> Array:
    if not (found := re.fullmatch(r"([0-9]{1,30})-([0-9]{1,30})(?:%([0-9]{1,30}))?", text.strip())):
        why = "an array has no gaps or steps" if "," in text or ":" in text else "it must be FIRST-LAST[%MOST]"
        raise ValueError(f"is {quoted(text)}, but {why}")
    first, last, most = int(found[1]), int(found[2]), int(found[3] or 0)
    if last < first:
        raise ValueError(f"is {quoted(text)}, whose last index is below its first")
    if (size := last - first + 1) > limits.MAX_ARRAY_JOBS:
        raise ValueError(f"has {size:,} jobs; the limit is {limits.MAX_ARRAY_JOBS:,}")
    if last > limits.MAX_ARRAY_INDEX:
        raise ValueError(f"has the index {last:,}; the limit is {limits.MAX_ARRAY_INDEX:,}")
    if found[3] and not most:
        raise ValueError(f"is {quoted(text)}, which would let none of its jobs run")
    return Array(range(first, last + 1), min(most, size))
