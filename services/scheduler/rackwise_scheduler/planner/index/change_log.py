"""Which rows have changed since a reader last looked."""

_ROWS_KEPT = 8192


class ChangeLog:
    """The rows that have changed, in order, for readers that each remember a position."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self._start = 0
        self.position = 0
        self.epoch = 0
        """It moves when even a row whose columns are as before may be judged otherwise."""

    def add(self, row: int) -> None:
        if len(self._rows) == 2 * _ROWS_KEPT:
            del self._rows[:_ROWS_KEPT]
            self._start += _ROWS_KEPT
        self._rows.append(row)
        self.position += 1

    def add_everything(self) -> None:
        self._start = self.position = self.position + 1
        self.epoch += 1
        self._rows.clear()

    def since(self, position: int) -> set[int] | None:
        """None if any row may have changed."""
        return None if position < self._start else set(self._rows[position - self._start :])
