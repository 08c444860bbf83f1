import shlex
import sys
import time

import psutil
import pytest

from rackwise_node.backends.interface import BackendError, Outcome
from rackwise_node.backends.tool import Tool

PYTHON = shlex.quote(sys.executable)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_both_streams_and_the_status_come_back_even_if_they_are_not_utf8(tools):
    tools.script("smi", r"printf 'out\377'; printf err >&2; exit 3")
    run = Tool("smi").run("-q")
    assert (run.stdout, run.stderr, run.status) == ("out\ufffd", "err", 3)


def test_a_late_tool_is_killed_with_its_children(tools, tmp_path):
    pid_file = tmp_path / "child"
    tools.script("smi", f"{PYTHON} -c 'import time; time.sleep(600)' & echo $! > {pid_file}; wait")
    with pytest.raises(BackendError, match="`smi -q` gave no answer within 1 s"):
        Tool("smi", timeout_seconds=1).run("-q")
    while not has_ended(int(pid_file.read_text())):
        time.sleep(0.01)


def test_a_tool_that_closes_its_output_and_stays_is_late_too(tools):
    tools.script("smi", f"exec {PYTHON} -c 'import time; time.sleep(60)' >&- 2>&-")
    with pytest.raises(BackendError, match="no answer"):
        Tool("smi", timeout_seconds=0.2).run()


def test_a_tool_that_never_stops_printing_is_killed(tools):
    tools.script("smi", f"exec {PYTHON} -c 'for _ in range(999): print(\"x\" * 2**20)'")
    with pytest.raises(BackendError, match="more than 16 MiB"):
        Tool("smi").run()


def test_a_tool_that_cannot_start_has_failed_and_is_not_missing(tools):
    tools.script("smi", "")
    (tools.folder / "smi").write_text("#!/no/such/python\n")
    tool = Tool("smi")
    probe = tool.probe("vendor", tool.run)
    assert probe.outcome is Outcome.FAILED
    assert "cannot start smi" in probe.detail
