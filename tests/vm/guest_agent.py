"""Runs in the guest. Each line of its second serial port is a shell command in JSON, and gets a line in answer."""

import json
import os
import subprocess
import tempfile
import tty


def main():
    port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(port)
    with os.fdopen(port) as commands, os.fdopen(os.dup(port), "w", buffering=1) as answers:
        print(json.dumps([0, "ready"]), file=answers)
        for line in commands:
            with (
                tempfile.TemporaryFile() as output
            ):  # Not a pipe, which whatever the command leaves running holds open.
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                status = subprocess.run(["/bin/bash", "-c", json.loads(line)], **streams).returncode
                output.seek(0)
                print(json.dumps([status, output.read().decode(errors="replace")]), file=answers)


if __name__ == "__main__":
    main()
