"""A job's first process. It waits until the node has confined it, and then becomes the command, as `env` would.

It is run as a script, with only the standard library. Its argument is the descriptor on which the command arrives.
"""

import errno
import marshal
import os
import signal
import sys


def _main(descriptor: int) -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    with open(descriptor, "rb") as pipe:
        if not (order := pipe.read()):  # The job was refused, or its launcher has gone.
            return 1
    path, command, environment = marshal.loads(order)
    try:
        try:
            os.execve(path, command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", path, *command[1:]], environment)  # A script without a first line for that.
    except OSError as error:
        print(f"rackwise: {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if error.errno == errno.ENOENT else 126


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1])))
