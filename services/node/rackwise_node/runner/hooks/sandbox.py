"""Keeps a job's remote commands apart from other tenants', even those that run as the same user."""

import os
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rackwise.errors import FailedPreconditionError
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node import supervisor
from rackwise_node.backends.interface import BackendError
from rackwise_node.cgroups.group import Group
from rackwise_node.cgroups.names import INIT
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.processes.children import Child
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.killing import kill_group
from rackwise_node.runner.shard import Prepared, Shard
from rackwise_node.supervisor.confinement import TEMPORARY_FOLDERS, Sandbox


@dataclass(frozen=True, slots=True)
class SandboxHook(Hook):
    """Gives a job PID and IPC namespaces and temporary folders, which all of its commands share."""

    name = "sandbox"

    tree: GroupTree

    def applies(self, prepared: Prepared) -> bool:
        return prepared.workload.kind == Kind.COMMAND and self.tree.root is not None

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        assert shard.group is not None
        # Nobody can guess the name, and so make the folder first.
        shard.write_ahead(scratch_name=shard.record.scratch_name or f"rackwise-{shard.id}-{secrets.token_hex(8)}")
        shard.write_ahead(shared_memory=prepared.access.mps.shared_memory if prepared.access.mps else None)
        try:
            for own in map(Path, _folders(shard).values()):
                _make_scratch(own)
            if not (init := shard.group / INIT).is_populated():
                await _start_init(init)
        except OSError as error:
            raise FailedPreconditionError(f"cannot keep the job apart from other tenants: {error}") from None

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        if shard.group:
            await kill_group(shard.group)
        await _remove([str(Path(own).parent) for own in _folders(shard).values()])


def sandbox_of(shard: Shard) -> Sandbox | None:
    if not (shard.group and shard.record.scratch_name):
        return None
    if not (pids := (shard.group / INIT).pids()):
        raise FailedPreconditionError("the process that holds the job's namespaces was killed")
    of_mps = {"/dev/shm": str(shard.record.shared_memory)} if shard.record.shared_memory else {}
    return Sandbox(init_pid=pids[-1], folders=_folders(shard) | of_mps)


def _folders(shard: Shard) -> dict[str, str]:
    """By the place at which the job sees each."""
    name = shard.record.scratch_name
    return {place: f"{place}/{name}/files" for place in TEMPORARY_FOLDERS if name and Path(place).is_dir()}


def _make_scratch(own: Path) -> None:
    """Open to any user inside the job, below a folder that only root can pass."""
    own.parent.mkdir(mode=0o700, exist_ok=True)
    if own.parent.lstat().st_uid:  # The host has cleaned it away, and someone who saw its name has taken that.
        raise PermissionError(f"{own.parent} is not root's")
    own.mkdir(exist_ok=True)
    own.chmod(0o1777)


async def _remove(folders: list[str]) -> None:
    """Not with rmtree, whose recursion a job could exhaust with folders nested a thousand deep."""
    try:
        child = await Child.start([shutil.which("rm", path=os.defpath) or "rm", "-rf", "--", *folders])
    except OSError as error:
        raise BackendError(f"cannot remove its temporary folders: {error.strerror}") from None
    await child.wait()


async def _start_init(group: Group) -> None:
    group.make()
    quiet = subprocess.DEVNULL
    command = supervisor.command("init", str(group.path))
    child = await Child.start(
        command, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, env={}, start_new_session=True
    )
    complaint = await child.stderr.read()
    if await child.wait():
        raise OSError(f"{complaint.decode(errors='replace').strip()}; under systemd, see workloads.conf")
