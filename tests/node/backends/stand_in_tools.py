"""Shell scripts that play the vendors' tools, and the outputs written for these tests."""

import shlex
from pathlib import Path

OUTPUTS = Path(__file__).parent / "outputs"


def output(name):
    return (OUTPUTS / name).read_text()


class StandInTools:
    """A folder to put on PATH. A tool refuses arguments that it has no answer for."""

    def __init__(self, folder):
        self.folder = folder
        self._answers = {}
        folder.mkdir()

    def answer(self, tool, arguments, stdout="", *, stderr="", status=0):
        """`arguments` is the whole line, in which `*` matches anything."""
        pattern = "*".join(map(shlex.quote, arguments.split("*")))
        self._answers.setdefault(tool, {})[pattern] = (
            f"printf %s {shlex.quote(stdout)}; printf %s {shlex.quote(stderr)} >&2; exit {status}"
        )
        cases = "".join(f"{each}) {reply};;\n" for each, reply in self._answers[tool].items())
        self.script(tool, f'case "$*" in\n{cases}*) echo "unknown arguments: $*" >&2; exit 2;;\nesac')

    def script(self, tool, body):
        path = self.folder / tool
        path.write_text(f'#!/bin/sh\necho "$*" >> {shlex.quote(f"{path}.calls")}\n{body}\n')
        path.chmod(0o755)

    def calls(self, tool):
        return (self.folder / f"{tool}.calls").read_text().splitlines()
