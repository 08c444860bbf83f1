"""What a step has changed and must put back, written down before the change."""

from typing import TypeVar

from rackwise_node.backends.interface import BackendError
from rackwise_node.state.state_file import StateFile

V = TypeVar("V")


class WriteAheadFile(StateFile[V]):
    """A state file whose records reach the disk before the change that they describe is made."""

    def write(self, key: str, value: V | None, *, durably: bool = True) -> None:
        """None removes the record. A backend that touches no hardware leaves nothing behind to write down."""
        if self.records.get(key) == value:
            return
        before = self.records.pop(key, None)
        self.records.update({} if value is None else {key: value})
        try:
            if durably:
                self.save()
        except OSError as error:
            self.records.pop(key, None)
            self.records.update({} if before is None else {key: before})
            raise BackendError(f"cannot write {self.path}: {error.strerror}") from None
