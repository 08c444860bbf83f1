"""What each shard's runner has done, in a file that is written before it does it."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rackwise_node.processes.marks import Started

log = logging.getLogger(__name__)


class Kind(StrEnum):
    """A kind of workload that Rackwise starts, and so ends."""

    LOCAL = "local"  # A process that a launcher on this host starts, as its own user.
    COMMAND = "command"  # A process that the node starts for a remote caller.
    CONTAINER = "container"
    CDI = "cdi"  # A claim whose containers a kubelet starts.
    VM = "vm"


@dataclass(frozen=True, slots=True)
class ShardRecord:
    """All that a restarted service must know to go on with a shard, or to undo it."""

    node: str
    allocation_id: str
    boot_id: str
    mark: str  # A container keeps one mark through all the allocations that it takes in turn.
    hooks: tuple[str, ...] = ()  # Those that were begun and are not undone.
    is_undoing: bool = False
    has_run: bool | None = None  # Whether it was ever given its devices. None where this node cannot tell.
    kinds: frozenset[Kind] = frozenset()
    launcher: Started | None = None  # The allocation is released when this process has gone.
    containers: tuple[Started, ...] = ()  # Their first processes, which a reset kills whatever their marks.
    has_uncontained_work: bool = False  # Some of its processes can be found only by their mark.
    group: Path | None = None
    scratch_name: str = ""  # Of its folder in each of the host's temporary folders.
    shared_memory: Path | None = None  # Its tenant's MPS daemon's, which its commands have for /dev/shm.
    shim_folder: str = ""  # Its name, among those of the shares that have the shim.
    was_warned: bool = False  # Of its eviction.
    declines_requeue: bool = False  # Nobody would start its workload again.


_RECORD = TypeAdapter(ShardRecord)


class ShardJournal:
    """A file for each shard. They outlast the service but need not outlast the host, whose processes end with it."""

    def __init__(self, state: Path) -> None:
        self._folder = folder = state / "shards"
        self._at_start: defaultdict[str, list[ShardRecord]] = defaultdict(list)
        for path in folder.glob("*.json"):
            try:
                record = _RECORD.validate_json(path.read_bytes())
                self._at_start[record.node].append(record)
            except (OSError, ValidationError):
                log.warning("a shard's record is damaged, so its reset will undo every hook", extra={"path": path})
                with suppress(OSError):
                    path.unlink()

    def left_by_last_run(self, node: str) -> list[ShardRecord]:
        return self._at_start.pop(node, [])

    def write(self, record: ShardRecord) -> None:
        draft = self._path(record).with_suffix(".partial")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft.write_bytes(_RECORD.dump_json(record))
        draft.replace(self._path(record))

    def remove(self, record: ShardRecord) -> None:
        with suppress(OSError):
            self._path(record).unlink()

    def _path(self, record: ShardRecord) -> Path:
        return self._folder / f"{record.allocation_id}@{record.node}.json"
