"""Turns a workload into what its supervisor runs: the command itself, or the container engine."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import filterfalse
from pathlib import Path
from typing import Any

from rackwise.launchers import with_shim
from rackwise.runtime.messages import copy_of
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.containers import cdi, limits
from rackwise_node.drivers.execution.policy import User, job_uids, volume
from rackwise_node.settings import NodeSettings

_PATH = "/usr/local/bin:/usr/bin:/bin"
_CONFINED = ("--cap-drop=ALL", "--security-opt=no-new-privileges")
# The engine's own log would store the echo of what is typed, and its keys for detaching would end the workload.
_ON_A_TERMINAL = ("--interactive", "--tty", "--log-driver=none", "--detach-keys=")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
_LONGEST_LINE_BYTES = 65_000  # The engines refuse a file of variables with a line of 64 KiB.


def rendezvous_variables(assigned: AssignedShard, rendezvous: pb.Rendezvous) -> dict[str, str]:
    """torchrun reads each of its options from PET_ and its name. Other launchers read the plain ones."""
    plain = {
        # A lone shard's container has a network of its own, in which its host's address is another machine.
        "MASTER_ADDR": rendezvous.address if assigned.job.nodes > 1 else "127.0.0.1",
        "MASTER_PORT": rendezvous.port,
        "NNODES": max(assigned.job.nodes, 1),
        "NODE_RANK": assigned.rank,
        "NPROC_PER_NODE": max(len(assigned.shard.devices), 1),
    }
    return {prefix + name: str(value) for name, value in plain.items() for prefix in ("", "PET_")}


def attempt_variables(assigned: AssignedShard) -> dict[str, str]:
    if not assigned.HasField("attempt"):
        return {}
    attempt = assigned.attempt
    own = {
        "RACKWISE_JOB_ID": assigned.job_id,
        "RACKWISE_JOB_NAME": attempt.name,
        "RACKWISE_ATTEMPT": str(attempt.number),
    }
    if attempt.in_array or attempt.is_replica:
        own["RACKWISE_ARRAY_INDEX" if attempt.in_array else "RACKWISE_REPLICA_INDEX"] = str(attempt.index)
    return own


def output_file(workload: pb.Workload, assigned: AssignedShard, user: User, homes: dict[str, str]) -> dict[str, Any]:
    """An image's working directory is inside its container, so only its caller's own counts."""
    attempt = assigned.attempt
    values = {
        "%j": assigned.job_id.replace("/", "_"),
        "%a": attempt.index,
        "%t": attempt.number,
        "%r": assigned.rank,
        "%%": "%",
    }
    directories = ("" if workload.image else workload.working_directory, workload.preferred_directory, user.home)
    return {
        "path": re.sub("%.", lambda found: str(values[found[0]]), workload.output_path),
        "directories": list(filter(None, directories)),
        "user": asdict(user),
        "homes": homes,
    }


def of_rank(workload: pb.Workload, rank: int) -> pb.Workload:
    """A copy for one shard. Only rank 0 has the caller's input and terminal."""
    own = copy_of(workload)
    if rank:
        own.ClearField("standard_input")
        own.ClearField("terminal")
    return own


def command_plan(
    workload: pb.Workload, user: User, defaults: Mapping[str, str], own: Mapping[str, str]
) -> dict[str, Any]:
    """The workload's variables win over `defaults`, and lose to `own`. It gets none of this service's."""
    home = user.home if Path(user.home).is_dir() else "/"
    login = {"PATH": _PATH, "HOME": home, "USER": user.name, "LOGNAME": user.name, "LANG": "C.UTF-8"}
    return {
        "command": list(workload.command),
        "script": [workload.script_position, workload.script.hex()] if workload.script else None,
        "environment": with_shim({**login, **defaults, **workload.environment, **own}),
        "directory": workload.working_directory or workload.preferred_directory or home,
        "fallback_directory": "" if workload.working_directory else home,
        **_streams(workload),
        "user": asdict(user),
        "clean_up": [],
    }


def container_options(workload: pb.Workload, assigned: AssignedShard, user: User, settings: NodeSettings) -> list[str]:
    options = [f"--user={user.uid}:{user.gid}", *_CONFINED, "--shm-size=1g", limits.process_bound(settings)]
    permitted, uids = settings.permitted_mounts, job_uids(settings)
    options += [f"--volume={volume(mount, permitted, assigned.tenant, uids)}" for mount in workload.mounts]
    options += [
        f"--publish={port.host_port}:{port.container_port}/{'udp' if port.udp else 'tcp'}" for port in workload.ports
    ]
    if workload.working_directory:
        options.append(f"--workdir={workload.working_directory}")
    if assigned.job.nodes > 1:
        options += ["--network=host", *["--ulimit=memlock=-1:-1"] * bool(cdi.rdma_nodes(settings.driver_root))]
    return [*options, *settings.container_options]


def image_plan(
    workload: pb.Workload,
    engine: Sequence[str],
    options: Sequence[str],
    name: str,
    defaults: Mapping[str, str],
    secrets: Mapping[str, str],
    variables_file: Path,
) -> dict[str, Any]:
    """The engine runs as root, so a job's variables must not be its own. A file keeps them out of `ps` too."""
    own = {key: value for key, value in os.environ.items() if not key.startswith("RACKWISE_")}
    # The engine pulls through this service's proxies. Podman would also hand them, and their passwords, to the job.
    no_proxies = {key: "" for key in own if key.lower() in _PROXY_VARIABLES}
    lines = [f"{key}={value}" for key, value in {**no_proxies, **defaults, **workload.environment}.items()]
    variables_file.write_bytes("".join(f"{line}\n" for line in lines if _fits_in_a_file(line)).encode())
    passed = [f"--env={each}" for each in (*filterfalse(_fits_in_a_file, lines), *secrets)]
    run = [
        "run",
        f"--name={name}",
        f"--cidfile={variables_file.with_name('container')}",
        f"--env-file={variables_file}",
        *passed,
        *options,
        "--pull=never",  # A pull here would use the node's own logins.
    ]
    if workload.HasField("terminal"):
        run += _ON_A_TERMINAL
    elif workload.standard_input:
        run.append("--interactive")
    return {
        "command": [*engine, *run, workload.image, *workload.command],
        "environment": {**own, **secrets},
        "directory": str(variables_file.parent),
        "container": name,
        **_streams(workload),
        "user": None,
        # The engine forgets this with the container, which is therefore not run with --rm.
        "ask_if_out_of_memory": [*engine, "container", "inspect", "--format", "{{.State.OOMKilled}}", name],
        "clean_up": [[*engine, "kill", name], [*engine, "rm", "--force", "--volumes", name]],
    }


def _streams(workload: pb.Workload) -> dict[str, Any]:
    size = [workload.terminal.rows, workload.terminal.columns] if workload.HasField("terminal") else None
    return {"has_input": workload.standard_input, "terminal_size": size}


def _fits_in_a_file(line: str) -> bool:
    return line.isprintable() and len(line.encode()) < _LONGEST_LINE_BYTES
