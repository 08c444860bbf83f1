"""What the tests of confined jobs share."""

import fcntl
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from rackwise.v1.node_pb2 import GetHostRequest
from rackwise_node.backends.nvidia import mps_memory
from rackwise_node.cgroups.group import Group
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.hardware.steps.mps import default_folder
from rackwise_node.runner.journal import ShardRecord
from rackwise_node.supervisor.confinement import TEMPORARY_FOLDERS
from tests.processes import eventually

HOLD_LOCK = "exec 9>>lock; flock --shared 9"
"""For a job's script, in the test's folder. Every process that it then starts holds the lock until it ends."""


def require_groups(host):
    for gap in host.client.call(GetHostRequest()).confinement_gaps:
        if gap.startswith("jobs get no control groups"):
            pytest.skip(f"needs root and control groups of version 2: {gap}")


def all_have_gone(folder):
    """Whatever their ids, names and variables, and in whichever PID namespace."""
    with (folder / "lock").open() as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def records_below(folder):
    records = []
    for path in folder.rglob("shards/*.json"):
        with suppress(FileNotFoundError):  # The service has just removed it.
            records.append(TypeAdapter(ShardRecord).validate_json(path.read_bytes()))
    return records


def scratch_folders(record):
    return [Path(place, record.scratch_name) for place in TEMPORARY_FOLDERS if record.scratch_name]


def remove_what_killed_services_left(folder):
    for journal in list(folder.rglob("mps-daemons.json")):
        with suppress(ValueError):  # A test may have spoilt it.
            for daemon_folder in json.loads(journal.read_text()).values():
                mps_memory.remove(Path(daemon_folder))
        shutil.rmtree(default_folder(journal.parent), ignore_errors=True)
    for record in records_below(folder):
        if record.group:
            (group := Group(record.group)).kill()
            eventually(lambda group=group: not group.is_populated())
            GroupTree().remove(group)
        for scratch in scratch_folders(record):
            shutil.rmtree(scratch, ignore_errors=True)
