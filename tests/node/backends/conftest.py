import os

import pytest

from tests.node.backends.nvidia_process import NvidiaProcess
from tests.node.backends.nvml_double import NvmlDouble
from tests.node.backends.stand_in_tools import StandInTools


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Stand-in tools, with the host's own out of reach."""
    stand_ins = StandInTools(tmp_path / "bin")
    monkeypatch.setenv("PATH", str(stand_ins.folder))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    return stand_ins


@pytest.fixture
def nvidia_host(tmp_path):
    """Starts a backend on these cards. Its tools are in tmp_path/bin, and its /proc in tmp_path/proc."""
    started = []

    def start(*gpus, **options):
        options.setdefault("privileged", True)
        double = NvmlDouble(tmp_path, gpus)
        environment = {**double.environment, "PATH": os.fspath(tmp_path / "bin")}
        started.append(NvidiaProcess(environment, proc_driver=tmp_path / "proc", **options))
        return double, started[-1]

    yield start
    assert [backend.stop() for backend in started] == [0] * len(started)
