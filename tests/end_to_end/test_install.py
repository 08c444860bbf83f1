"""Installed outside the checkout, in a new environment, Rackwise runs its demo."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import blocks, steps
from tests.processes import Server
from tests.programs import require_program
from tests.public_data import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def run(*command, folder):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ".", folder=ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(_folder):
    """pip clones it, so this installs the last commit and not the working tree."""
    require_program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Made by the README's own lines, and shared, so that the dependencies are fetched once."""
    folder = tmp_path_factory.mktemp("installed")
    install, export, _ = (step.command.replace("~/", f"{folder}/") for step in steps(blocks("README.md")[1]))
    script = f"PATH={Path(sys.executable).parent}:$PATH\n{install}\n{export}\ncommand -v rackwise"
    printed = run("env", "PIP_COMPILE=false", "bash", "-ec", script, folder=ROOT)
    assert printed.splitlines()[-1] == f"{folder}/rackwise/bin/rackwise"
    return folder / "rackwise/bin"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_runs_the_demo(tmp_path, programs, source):
    requirement = source(tmp_path)
    run(programs / "pip", "uninstall", "--yes", "rackwise", folder=tmp_path)
    run(programs / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, folder=tmp_path)
    location = run(programs / "python", "-c", "import rackwise_cli; print(rackwise_cli.__file__)", folder=tmp_path)
    assert str(programs.parent) in location
    contracts = {path.name: path.read_bytes() for path in (ROOT / "proto/rackwise/v1").glob("*.proto")}
    carried = {path.name: path.read_bytes() for path in Path(location.strip()).parents[1].glob("rackwise/v1/*.proto")}
    assert carried == contracts if source is built_wheel else "scheduler.proto" in carried
    vendored = Path(location.strip()).parents[1].glob("rackwise_console/static/vendor/uplot/*")
    assert sorted(each.name for each in vendored) == ["LICENSE", "uPlot.esm.js", "uPlot.min.css"]
    shims = Path(location.strip()).parents[1].glob("rackwise_node/shim/lib/*/*.so.1")
    assert sys.platform != "linux" or sorted(each.parent.name for each in shims) == 2 * ["aarch64"] + 2 * ["x86_64"]
    for group, installed in (((), "Run some jobs"), (("attest",), "verify-pool"), (("facility",), "from NetBox")):
        assert installed in run(programs / "rackwise", *group, "--help", folder=tmp_path)
    with Server(tmp_path / "demo.log", "demo", "--listen", "127.0.0.1:0", program=[programs / "rackwise"]) as demo:
        assert "Refused (POWER_LIMIT)" in demo.wait_ready().output
        assert demo.stop(signal.SIGINT) == 0
