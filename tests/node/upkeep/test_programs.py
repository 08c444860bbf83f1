"""A check's program, when the process that started it is killed."""

import subprocess
import sys

from tests.node.workshop import is_gone
from tests.processes import eventually

SERVICE = """
import asyncio, sys
from rackwise_node.upkeep.programs import run_program
asyncio.run(run_program(["/bin/sh", "-c", sys.argv[1]], {}, 600))
"""


def test_a_program_and_all_that_it_started_end_with_a_service_that_is_killed(tmp_path):
    pids = tmp_path / "pids"
    # It prints more than any buffer holds, and so goes on only once the service has finished starting it.
    script = f"trap '' TERM HUP; head -c 1000000 /dev/zero; sleep 60 & echo $$ $! > {pids}; wait"
    with subprocess.Popen([sys.executable, "-c", SERVICE, script]) as service:
        try:
            started = eventually(lambda: pids.exists() and pids.read_text().split())
        finally:
            service.kill()
    eventually(lambda: all(is_gone(int(pid)) for pid in started), 20)
