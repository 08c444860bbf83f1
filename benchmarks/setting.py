"""What the benchmarks run on: the public fleet, and this machine."""

import os
import platform
import sys
from pathlib import Path

from tests.public_data import public_data_folder


def trace_file(name: str) -> Path:
    path: Path = public_data_folder() / "traces" / name
    if not path.exists():
        print(f"Skipped: needs Alibaba's traces/{name}. Set RACKWISE_PUBLIC_DATA to the folder that holds traces/.")
        sys.exit(0)
    return path


def describe_machine() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; clients share the cores."
