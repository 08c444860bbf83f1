"""What each tenant and user has held lately: an average over time, in which older use counts for less."""

from collections.abc import Iterator
from dataclasses import dataclass

Key = tuple[str, str | None]
"""A tenant and one of its users, or None for all of them."""

# What is held now counts too, or one tenant would take all that is freed at one moment.
_WEIGHT_OF_THE_PRESENT = 0.25


@dataclass(slots=True)
class _History:
    """What one tenant or user holds, and its moving average as of some moment."""

    held_milli: int = 0
    average_milli: float = 0.0
    at_ns: int = 0


class FairShare:
    """Each tenant's and user's recent use of GPUs, which orders the queue."""

    def __init__(self, half_life_ns: int) -> None:
        self._half_life_ns = half_life_ns
        self._histories: dict[Key, _History] = {}

    def change(self, tenant: str, user: str, gpu_milli: int, now_ns: int) -> None:
        for key in ((tenant, None), (tenant, user)):
            history = self._histories.get(key) or self._histories.setdefault(key, _History(at_ns=now_ns))
            self._advance(history, now_ns).held_milli += gpu_milli

    def restore(self, tenant: str, user: str, average_milli: float, at_ns: int, now_ns: int) -> None:
        """Adds a stored average, as it has faded since."""
        for key in ((tenant, None), (tenant, user)):
            history = self._advance(self._histories.setdefault(key, _History(at_ns=now_ns)), now_ns)
            history.average_milli += average_milli * 0.5 ** (max(now_ns - at_ns, 0) / self._half_life_ns)

    def recent_milli(self, key: Key, now_ns: int) -> float:
        if (history := self._histories.get(key)) is None:
            return 0.0
        average = self._average_milli(history, now_ns)
        return average + _WEIGHT_OF_THE_PRESENT * (history.held_milli - average)

    def averages(self, now_ns: int) -> Iterator[tuple[str, str, float]]:
        """Of each user. One whose use has faded away is given once as 0, and forgotten."""
        for (tenant, user), history in list(self._histories.items()):
            if faded := self._advance(history, now_ns).average_milli < 1 and not history.held_milli:
                del self._histories[tenant, user]
            if user is not None:
                yield tenant, user, 0.0 if faded else history.average_milli

    def _advance(self, history: _History, now_ns: int) -> _History:
        history.average_milli, history.at_ns = self._average_milli(history, now_ns), now_ns
        return history

    def _average_milli(self, history: _History, now_ns: int) -> float:
        if now_ns <= history.at_ns:
            return history.average_milli
        kept: float = 0.5 ** ((now_ns - history.at_ns) / self._half_life_ns)
        return history.held_milli + kept * (history.average_milli - history.held_milli)
