"""Reads the commands out of a page of the manual, and runs them in one shell as its reader would."""

import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.processes import clean_environment
from tests.public_data import ROOT

_MARK = "\x1e"


@dataclass
class Step:
    command: str
    shows: list[str] = field(default_factory=list)
    """The `#>` lines under it, each of which it must print."""


def blocks(page, language="sh", section=None):
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def steps(block):
    found, lines = [], []
    for line in block.splitlines():
        if line.startswith("#> "):
            found[-1].shows.append(line[3:])
        elif line or lines:
            lines.append(line)
            if subprocess.run(["bash", "-n"], input="\n".join(lines).encode(), capture_output=True).returncode == 0:
                found.append(Step("\n".join(lines)))
                lines = []
    assert not lines, f"an unfinished command: {lines}"
    return found


def shell_environment(home):
    """A new user's, with this checkout's `rackwise` on the path."""
    environment = clean_environment({"HOME": home})
    environment.pop("XDG_CONFIG_HOME", None)
    return environment | {"PATH": f"{Path(sys.executable).parent}:{environment['PATH']}"}


def run_steps(wanted, folder, environment):
    """Gives each step's exit status and output."""
    script = "\n".join(f"{step.command}\nprintf '{_MARK}%d{_MARK}' $?" for step in wanted)
    command = ["bash", "-o", "pipefail", "-c", script]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=170
    )
    parts = done.stdout.split(_MARK)
    return list(zip(map(int, parts[1::2]), parts[0::2], strict=False))


def check_steps(wanted, outcomes, *, failure_sign):
    """A step fails just where the page shows it failing."""
    for step, (status, output) in zip(wanted, outcomes, strict=True):
        assert [each for each in step.shows if each not in output] == [], f"{step.command}\n{output}"
        assert bool(status) == any(each.startswith(failure_sign) for each in step.shows), f"{step.command}\n{output}"
