"""A real Slurm of one node, in a folder of its own, on loopback."""

import getpass
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.processes import eventually, free_address

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "sinfo", "squeue")
EAGER = "batch_sched_delay=0,sched_min_interval=0"
"""By default it waits up to 3 s to gather batch jobs."""


@dataclass(frozen=True, slots=True)
class Slurm:
    """Runs Slurm's commands against one cluster."""

    folder: Path

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *command: str) -> str:
        return subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True).stdout


@contextmanager
def slurm(folder: Path, slots: int, scheduler_parameters: str = "") -> Iterator[Slurm]:
    host, user, cluster = socket.gethostname().partition(".")[0], getpass.getuser(), Slurm(folder)
    settings = {
        "ClusterName": "bench",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_address().rpartition(":")[2],
        "SlurmdPort": free_address().rpartition(":")[2],
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "SlurmUser": user,
        "SlurmdUser": user,
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/pgid",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": scheduler_parameters,
        "MaxArraySize": 100_001,
        "MaxJobCount": 200_000,
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={slots}",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items() if value))
    with ExitStack() as stack:
        log = stack.enter_context((folder / "slurm.log").open("w"))
        for daemon in PROGRAMS[:2]:
            started = subprocess.Popen([daemon, "-D"], env=cluster.environment, stdout=log, stderr=log)
            stack.enter_context(started)
            stack.callback(started.terminate)
        eventually(lambda: cluster.run("sinfo", "--noheader", "--format=%T").strip() == "idle", 60, 0.5)
        yield cluster
