"""The token bucket behind every rate limit."""


class Buckets:
    """A token bucket for each key, counted in seconds: each use costs its part of a second, and time pays that off."""

    def __init__(self, most_keys: int | None = None) -> None:
        """Past `most_keys`, the key that has been quiet for longest is forgiven."""
        self._most_keys = most_keys
        self._paid_at: dict[str, float] = {}

    def owed_seconds(self, key: str, now: float) -> float:
        return max(self._paid_at.get(key, now) - now, 0.0)

    def spend(self, key: str, seconds: float, now: float) -> None:
        self._paid_at[key] = max(self._paid_at.pop(key, now), now) + seconds
        if self._most_keys and len(self._paid_at) > self._most_keys:
            del self._paid_at[next(iter(self._paid_at))]

    def forget_paid(self, now: float) -> None:
        self._paid_at = {key: paid_at for key, paid_at in self._paid_at.items() if paid_at > now}
