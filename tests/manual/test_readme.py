"""Follows the README as a newcomer would. tests/end_to_end/test_install.py runs its line that installs."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.manual.pages import blocks, check_steps, run_steps, shell_environment, steps
from tests.processes import Server, free_pair
from tests.programs import require_program
from tests.public_data import ROOT

FIRST_SCREEN, INSTALL, UP, JOIN, TOUR = blocks("README.md")
# Each of these opens with commands for the first fleet.
NEXT_PAGES = ("jobs", "services", "shared-power", "maintenance", "usage", "allocating", "queue", "calling", "limits")


def test_its_test_command_is_the_one_that_ci_runs():
    _, test = steps(FIRST_SCREEN)
    assert f"\n{test.command} " in (ROOT / ".ci/run").read_text()


@pytest.mark.slow
def test_make_demo_serves_until_ctrl_c(tmp_path):
    if sys.prefix != str(ROOT / ".venv"):
        pytest.skip("needs the environment that make sets up")
    demo, _ = steps(FIRST_SCREEN)
    arguments = (*demo.command.partition("#")[0].split()[1:], "ARGS=--listen 127.0.0.1:0")
    # In a session of its own, so that Ctrl-C can reach all of it as from a terminal.
    program = (require_program("setsid"), require_program("make"), "--directory", ROOT)
    with Server(tmp_path / "demo.log", *arguments, program=program, environment={"MAKEFLAGS": ""}) as server:
        try:
            assert "Refused (POWER_LIMIT)" in server.wait_ready().output
            assert "http://127.0.0.1:" in server.output
            os.killpg(server.process.pid, signal.SIGINT)
            server.process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_first_fleet_and_the_pages_that_go_on_from_it_do_as_they_say(tmp_path):
    def in_a_terminal(name, block, **more):
        command = f"exec {block.replace('127.0.0.1:7400', address)}"
        server = Server(tmp_path / f"{name}.log", "-c", command, program=["bash"], environment=environment | more)
        return terminals.enter_context(server).wait_ready()

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    address = free_pair()
    environment = shell_environment(tmp_path) | {"RACKWISE_SERVER": address}
    # What it finds depends on the host, and so does its status.
    ((status, findings),) = run_steps(steps(INSTALL)[-1:], tmp_path, environment)
    assert (status in (0, 1), "node service" in findings) == (True, True)
    with ExitStack() as terminals:
        assert "http" in in_a_terminal("up", UP, RACKWISE_LISTEN=address).output
        in_a_terminal("node", JOIN)
        for block in (TOUR, *(blocks(f"docs/{page}.md")[0] for page in NEXT_PAGES)):
            wanted = steps(block)
            check_steps(wanted, run_steps(wanted, tmp_path, environment), failure_sign="error: ")
        (program,) = blocks("README.md", "python")
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, timeout=120)
        assert b" ['" in done.stdout, done.stderr
