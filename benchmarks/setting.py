"""What the benchmarks run on: the public fleet, a simulated one, and this machine."""

import argparse
import json
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import psutil

from tests.alibaba_trace import fleet_document
from tests.processes import Server
from tests.public_data import public_data_folder


def skip(needs: str) -> NoReturn:
    print(f"Skipped: needs {needs}.")
    sys.exit(0)


def trace_file(name: str) -> Path:
    path: Path = public_data_folder() / "traces" / name
    if not path.exists():
        skip(f"Alibaba's traces/{name}. Set RACKWISE_PUBLIC_DATA to the folder that holds traces/")
    return path


def trace_fleet() -> dict[str, Any]:
    return fleet_document(trace_file("openb_node_list_gpu_node.csv"))


@contextmanager
def simulated(fleet: dict[str, Any], *flags: str) -> Iterator[tuple[Server, Path]]:
    """`rackwise up` on that fleet, once it is ready, and its state folder."""
    with tempfile.TemporaryDirectory() as name:
        file, state = Path(name, "fleet.yaml"), Path(name, "state")
        file.write_text(json.dumps(fleet))
        arguments = ("up", "--simulate", file, "--state", state, "--listen", "127.0.0.1:0", *flags)
        with Server(Path(name, "up.log"), *arguments) as server:
            yield server.wait_ready(600), state


def memory_mb(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def cpu_seconds(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def only_option(description: str | None, flag: str, default: float) -> Any:
    """Reads the command line of a benchmark that takes one number."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(flag, type=type(default), default=default)
    return getattr(parser.parse_args(), flag.removeprefix("--"))


def met(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def describe_machine() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; clients share the cores."
