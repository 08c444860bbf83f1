"""Speaks to an MPS control daemon through `nvidia-cuda-mps-control`. The pipe folder says which daemon."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rackwise_node.backends.interface import BackendError, StillServingError
from rackwise_node.backends.nvidia import mps_memory
from rackwise_node.backends.tool import ToolMissingError, ToolRun

PROGRAM = "nvidia-cuda-mps-control"
TIMEOUT_SECONDS = 4.0

_MOST_OUTPUT_BYTES = 2**16
_START_TRIES = 20
_TRY_SECONDS = 0.1


class MpsControl:
    def __init__(self, *, privileged: bool, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self._privileged, self._timeout_seconds = privileged, timeout_seconds

    def start(self, uuids: Sequence[str], folder: Path) -> Path:
        """Adopts a daemon that answers there already."""
        if not self._answers(folder):
            _make_folders(folder)
            # Otherwise one user's jobs wait until all of another's have ended. Older drivers lack the option.
            for_all_users = self._privileged and not self._run(folder, "-d", "-multiuser-server", uuids=uuids).status
            if not for_all_users and (run := self._run(folder, "-d", uuids=uuids)).status:
                raise BackendError(run.complaint())
            self._configure(folder)
        return folder / "pipe"

    def terminate_client(self, folder: Path, pid: int) -> None:
        for server, client in self._clients(folder):
            if client == str(pid):
                run = self._run(folder, command=f"terminate_client {server} {pid}")
                if run.stdout.strip() != "0":  # A CUDA status.
                    raise BackendError(run.complaint())

    def stop(self, folder: Path) -> None:
        """The logs stay, for whoever asks why a job failed."""
        if (folder / "pipe").exists() and self._answers(folder):
            # After `quit` it would wait for them, and turn the next job's clients away meanwhile.
            if clients := self._clients(folder):
                raise StillServingError(f"process {clients[0][1]} is still its client")
            if (run := self._run(folder, command="quit")).status:
                raise BackendError(run.complaint())
        shutil.rmtree(folder / "pipe", ignore_errors=True)

    def _answers(self, folder: Path) -> bool:
        return self._run(folder, command="get_server_list").status == 0

    def _clients(self, folder: Path) -> list[tuple[str, str]]:
        """The process ids of each one's server, and its own."""

        def pids(command: str) -> list[str]:
            lines = (line.strip() for line in self._run(folder, command=command).stdout.splitlines())
            return list(dict.fromkeys(filter(str.isdecimal, lines)))  # A complaint may have a number in it too.

        return [(server, client) for server in pids("get_server_list") for client in pids(f"get_client_list {server}")]

    def _configure(self, folder: Path) -> None:
        """Clients can only lower the daemon's limit, and each brings its own. It may not be listening yet."""
        for _ in range(_START_TRIES):
            if not (run := self._run(folder, command="set_default_active_thread_percentage 100")).status:
                return
            time.sleep(_TRY_SECONDS)
        raise BackendError(f"the MPS daemon does not answer (see {folder / 'log'}): {run.complaint()}")

    def _run(self, folder: Path, *arguments: str, command: str = "", uuids: Sequence[str] = ()) -> ToolRun:
        if (program := shutil.which(PROGRAM)) is None:
            raise ToolMissingError(f"{PROGRAM} is not on PATH")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("CUDA_", "RACKWISE_"))}
        environment |= {
            "LC_ALL": "C",
            "CUDA_VISIBLE_DEVICES": ",".join(uuids),
            "CUDA_MPS_PIPE_DIRECTORY": str(folder / "pipe"),
            "CUDA_MPS_LOG_DIRECTORY": str(folder / "log"),
        }
        shown = " ".join((PROGRAM, *arguments, *command.split()))
        try:
            # A file, since the daemon may inherit it, and a pipe would then never close.
            with tempfile.TemporaryFile() as output:
                status = subprocess.run(
                    [*(mps_memory.launcher(folder) if "-d" in arguments else ()), program, *arguments],
                    input=f"{command}\n".encode(),
                    stdout=output,
                    stderr=output,
                    env=environment,
                    timeout=self._timeout_seconds,
                    start_new_session=True,
                    check=False,
                ).returncode
                output.seek(0)
                return ToolRun(shown, status, output.read(_MOST_OUTPUT_BYTES).decode(errors="replace"), "")
        except subprocess.TimeoutExpired:
            raise BackendError(f"`{shown}` gave no answer within {self._timeout_seconds:g} s, and was killed") from None
        except OSError as error:
            raise BackendError(f"cannot start {PROGRAM}: {error}") from error


def _make_folders(folder: Path) -> None:
    try:
        for name in ("pipe", "log"):
            mps_memory.make_open_folder(folder / name)
    except OSError as error:
        raise BackendError(f"cannot make {error.filename} (mps_folder): {error.strerror}") from None
