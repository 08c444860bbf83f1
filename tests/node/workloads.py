"""Real, idle processes that stand for jobs and foreign processes. Each ends by itself when its input closes."""

import subprocess
import sys

from tests.processes import clean_environment

_IDLE = (sys.executable, "-S", "-c", "import sys; print(flush=True); sys.stdin.read()")


class Workloads:
    def __init__(self):
        self._started = []

    def start(self, environment=None, command=_IDLE):
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=clean_environment(environment)
        )
        self._started.append(process)
        process.stdout.readline()
        return process

    def close(self):
        for process in self._started:
            process.communicate()
