"""Brings the state folder of release 0.1.0 up to date, under its running jobs."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from rackwise.runtime.startup import StartupError
from rackwise_node.processes.marks import Started
from rackwise_node.runner.journal import Kind, ShardJournal, ShardRecord
from rackwise_node.state.state_file import StateFile


@dataclass(frozen=True, slots=True)
class _Supervised:
    node: str
    boot_id: str
    mark: str
    launcher: Started | None = None
    containers: tuple[Started, ...] = ()


def migrate(state: Path) -> None:
    """The old file goes last, so a crash only repeats this."""
    if not (path := state / "supervised.json").exists():
        return
    old = StateFile(path, TypeAdapter(dict[str, _Supervised]), "leave running what jobs started apart from their cards")
    journal = ShardJournal(state)
    try:
        for allocation_id, job in old.records.items():
            kind = Kind.LOCAL if job.launcher else Kind.CONTAINER if job.containers else Kind.COMMAND
            journal.write(
                ShardRecord(
                    job.node,
                    allocation_id,
                    job.boot_id,
                    job.mark,
                    has_run=True,
                    kinds=frozenset({kind}),
                    launcher=job.launcher,
                    containers=job.containers,
                    has_uncontained_work=True,
                )
            )
        path.unlink()
    except OSError as error:
        raise StartupError(f"cannot bring {path} up to date: {error}") from None
