"""Whether inventory has accepted this host under its node's name. Until then, the assignment may be another host's."""

from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from rackwise.errors import FailedPreconditionError, UnavailableError
from rackwise_node.machine import Machine
from rackwise_node.state.state_file import StateFile


def names_file(path: Path) -> StateFile[str]:
    """The host id under which each name was accepted."""
    return StateFile(path, TypeAdapter(dict[str, str]), "wait for inventory to accept this node again")


class Acceptance:
    """Whether inventory has accepted this host under its node's name."""

    def __init__(self, machine: Machine, names: StateFile[str], on_change: Callable[[], None]) -> None:
        self.owns_name = False
        """It outlasts other refusals than of the name, so that a retired node still resets what it had claimed."""
        self._machine, self._names, self._on_change = machine, names, on_change
        self._refusal = ""

    def accepted(self) -> None:
        self._refusal = ""
        self._settle(owns_name=True)

    def refused(self, why: str, *, name_taken: bool) -> None:
        self._refusal = why
        self._settle(owns_name=not name_taken and self._was_accepted())

    def unanswered(self) -> None:
        self._settle(owns_name=self._was_accepted())

    def require(self) -> None:
        name = self._machine.name
        if self._refusal:
            raise FailedPreconditionError(f"inventory refused node {name}: {self._refusal}", reason="NODE_REFUSED")
        if not self.owns_name:
            # As just after a start, when a grant can arrive first. Callers try this status again.
            raise UnavailableError(f"inventory has not yet accepted node {name}", reason="NODE_NOT_ACCEPTED")

    def _was_accepted(self) -> bool:
        return self.owns_name or self._names.records.get(self._machine.name) == self._machine.host_id

    def _settle(self, *, owns_name: bool) -> None:
        machine, records = self._machine, self._names.records
        if not machine.simulated and owns_name != (records.get(machine.name) == machine.host_id):
            self._names.records = {machine.name: machine.host_id} if owns_name else {}
            self._names.save_if_possible()
        if owns_name != self.owns_name:
            self.owns_name = owns_name
            self._on_change()
