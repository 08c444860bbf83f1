"""For how long each job's cards would have drawn more than their limits allowed."""

from collections import Counter
from collections.abc import Container, Iterable

from rackwise_scheduler.power_sharing.cards import Cards, User


class HeldBack:
    """Each round adds to the cards' own counts. They are put down to jobs only when someone asks, or a job changes."""

    def __init__(self, table: Cards) -> None:
        self.totals: Counter[str] = Counter()
        """By allocation, in milli-GPU milliseconds."""
        self._table = table
        self._unbilled: dict[str, Counter[str]] = {}

    def credit(self, index: int, users: Iterable[User]) -> None:
        if milliseconds := int(1000 * self._table.held_back_seconds.item(index)):
            self._table.held_back_seconds[index] -= milliseconds / 1000
            for user in users:
                self.totals[user.allocation_id] += milliseconds * user.gpu_milli
                self._unbilled.setdefault(user.allocation_id, Counter())[user.model] += milliseconds * user.gpu_milli

    def collect(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self.credit(index, self._table.users[index])

    def take(self, allocation_id: str) -> Counter[str]:
        """By model, what has been collected for it since it was last taken."""
        return self._unbilled.pop(allocation_id, Counter())

    def take_all(self, live: Container[str]) -> dict[str, Counter[str]]:
        """The same for every job. Those that are gone are forgotten."""
        self.collect(self._table.held_back_seconds.nonzero()[0].tolist())
        taken, self._unbilled = self._unbilled, {}
        self.totals = Counter({key: total for key, total in self.totals.items() if key in live})
        return taken
