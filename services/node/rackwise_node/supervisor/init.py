"""Process 1 of a job's PID and IPC namespaces. It holds them for all of the job's commands, and reaps their orphans."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from rackwise_node.supervisor import linux


def main(group: str) -> None:
    """Returns once that process is alone in the control group, which is how it is found and ended."""
    try:
        Path(group, "cgroup.procs").write_text("0")
        linux.unshare(linux.CLONE_NEWPID | linux.CLONE_NEWIPC)
    except OSError as error:
        sys.exit(error.strerror)
    with suppress(OSError):  # Killing it would free no memory, and would end every command of the job.
        Path("/proc/self/oom_score_adj").write_text("-1000")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if not os.fork():
        os.chdir("/")
        os.closerange(0, 3)
        while True:
            signal.pause()
