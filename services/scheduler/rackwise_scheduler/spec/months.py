"""Calendar months, in UTC."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple


class Month(NamedTuple):
    """One month, in milliseconds since 1970. Its end is the next one's start."""

    start_ms: int
    end_ms: int

    @property
    def name(self) -> str:
        return f"{datetime.fromtimestamp(self.start_ms // 1000, UTC):%Y-%m}"


def month_at(time_ms: int) -> Month:
    first = datetime.fromtimestamp(time_ms // 1000, UTC).replace(day=1, hour=0, minute=0, second=0)
    following = (first + timedelta(days=31)).replace(day=1)
    return Month(int(first.timestamp()) * 1000, int(following.timestamp()) * 1000)
