"""Which rows have changed since a reader last looked."""

_ROWS_KEPT = 8192


class ChangeLog:
    def __init__(self) -> None:
        self._rows: list[int] = []
        self._start = 0

    @property
    def position(self) -> int:
        return self._start + len(self._rows)

    def add(self, row: int) -> None:
        if len(self._rows) == 2 * _ROWS_KEPT:
            del self._rows[:_ROWS_KEPT]
            self._start += _ROWS_KEPT
        self._rows.append(row)

    def add_everything(self) -> None:
        self._start = self.position + 1
        self._rows.clear()

    def since(self, position: int) -> set[int] | None:
        """None if any row may have changed."""
        return None if position < self._start else set(self._rows[position - self._start :])
