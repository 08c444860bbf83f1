"""One shard as its hooks and drivers see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rackwise.errors import FailedPreconditionError
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.handover import Needs
from rackwise_node.cgroups.group import Group
from rackwise_node.cgroups.names import INIT
from rackwise_node.hardware.card_modes import Access
from rackwise_node.machine import Machine
from rackwise_node.processes.marks import Started, descendants, marked
from rackwise_node.runner.journal import Kind, ShardJournal, ShardRecord


@dataclass(frozen=True, slots=True)
class Workload:
    """What a shard is prepared for. Without a kind it is prepared by hand, and Rackwise starts nothing."""

    kind: Kind | None = None
    mark: str = ""  # For a container's second allocation, that of its first.
    launcher: Started | None = None
    is_nested: bool = False  # A container whose engine makes its control group below the job's.
    has_secrets: bool = False  # The node gives it the job's secrets.
    escrowed_secrets: Mapping[str, bytes] | None = None  # Those of a submitted job, as they waited.


@dataclass(slots=True)
class Prepared:
    """What the hooks have made ready for one workload."""

    workload: Workload
    allocation: Allocation
    assigned: AssignedShard = field(default_factory=AssignedShard)
    was_claimed: bool = True  # Before this workload asked.
    access: Access = field(default_factory=Access)
    needs: Needs = field(default_factory=Needs)
    shim: Needs = field(default_factory=Needs)
    secrets: Mapping[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        """For a process on the host."""
        return {**self.needs.environment, **self.shim.environment}


class Shard:
    """A shard's record, kept in the journal as it changes, and the processes that it leads to."""

    def __init__(self, record: ShardRecord, machine: Machine, holdings: Holdings, journal: ShardJournal) -> None:
        self.id, self.record = record.allocation_id, record
        self._machine, self._holdings, self._journal = machine, holdings, journal
        self._is_on_disk = bool(record.hooks or record.kinds)
        self._publish()

    @property
    def group(self) -> Group | None:
        return Group(self.record.group) if self.record.group else None

    @property
    def may_have_run(self) -> bool:
        return self.record.has_run is not False

    def note(self, **changes: Any) -> None:
        """For what must go on even if the disk refuses, such as a warning or a reset."""
        self._change(changes, must_be_stored=False)

    def write_ahead(self, **changes: Any) -> None:
        """For a step on the way up. Rackwise starts nothing that a restarted service would not know of."""
        self._change(changes, must_be_stored=bool(changes.get("kinds", self.record.kinds)))

    def forget(self) -> None:
        if self._is_on_disk:
            self._journal.remove(self.record)
        self._holdings.marks.pop(self.id, None)

    def containers(self) -> list[Started]:
        return list(filter(Started.is_alive, self.record.containers))

    def is_launcher_alive(self) -> bool:
        launcher = self.record.launcher
        return launcher is not None and self.record.boot_id == self._machine.boot_id and launcher.is_alive()

    def contained_pids(self) -> list[int]:
        workloads = self.group.children() if self.group else []
        return [pid for each in workloads if each.path.name != INIT for pid in each.pids()]

    def pids(self) -> set[int]:
        """It may read all of the host's processes, so it is for a thread."""
        in_containers = (each.pid for first in self.containers() for each in descendants(first))
        by_mark = marked(self.record.mark, {}) if self.record.has_uncontained_work else {}
        return {*self.contained_pids(), *in_containers, *by_mark}

    def _change(self, changes: dict[str, Any], *, must_be_stored: bool) -> None:
        record = replace(self.record, **changes)
        if record != self.record and (record.kinds or self._is_on_disk or not self._machine.simulated):
            try:
                self._journal.write(record)
                self._is_on_disk = True
            except OSError as error:
                if must_be_stored:
                    raise FailedPreconditionError(f"cannot write the shard's record: {error.strerror}") from None
        self.record = record
        self._publish()

    def _publish(self) -> None:
        if self.record.kinds:
            self._holdings.marks[self.id] = self.record.mark
        if self.record.has_run is not None:
            self._holdings.has_run[self.id] = self.record.has_run
