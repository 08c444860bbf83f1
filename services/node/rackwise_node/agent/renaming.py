"""Carries this host's records of its jobs over to the name under which it now runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rackwise.runtime.startup import StartupError
from rackwise_node.assignment.acceptance import names_file
from rackwise_node.runner.journal import ShardJournal
from rackwise_node.state.claim_files import ClaimFiles
from rackwise_node.state.state_file import StateFile


def carry_records_over(state: Path, name: str) -> None:
    """For a real host, before its records are read. The name is saved last, so a crash only repeats this."""
    last_run = StateFile(state / "name.json", TypeAdapter(dict[str, str]), "start without carrying its records over")
    if last_run.records.get("name") == name:
        return
    for former in {*last_run.records.values(), *names_file(state / "accepted.json").records} - {name}:
        try:
            _rename_shards(ShardJournal(state), former, name)
            _rename_in(state / "accelerators.json", former, name)
            _rename_claims(ClaimFiles(state / "claimed"), former, name)
            _rename_executions(state / "executions", former, name)
        except OSError as error:
            raise StartupError(f"cannot carry the records of node {former} over to {name}: {error}") from None
    last_run.records = {"name": name}
    last_run.save_if_possible()


def _rename_in(path: Path, former: str, name: str) -> None:
    file = StateFile(path, TypeAdapter(dict[str, dict[str, Any]]), "start without those records")
    if own := [record for record in file.records.values() if record.get("node") == former]:
        for record in own:
            record["node"] = name
        file.save()


def _rename_shards(journal: ShardJournal, former: str, name: str) -> None:
    for record in journal.left_by_last_run(former):
        journal.write(replace(record, node=name))
        journal.remove(record)


def _rename_claims(files: ClaimFiles, former: str, name: str) -> None:
    for assigned in files.left_by_last_run(former).values():
        assigned.shard.node = name
        files.write(assigned)


def _rename_executions(root: Path, former: str, name: str) -> None:
    """A link, since a running workload's supervisor still writes to the folder by its old path."""
    if (root / former).is_dir() and not (root / name).exists():
        (root / name).symlink_to((root / former).resolve().name)
