"""What the tests do in a guest that runs Rackwise."""

import json
import shlex

# The emulated CPU is many times slower than a real one.
PATIENT = {"silence_seconds": 300, "stale_seconds": 300, "monitor_seconds": 30, "detect_seconds": 3600}
PYTHON = "/usr/bin/python3 -I -S -c"

# Takes so many MiB, and keeps them until there is a file of that name.
_HOLDER = """
import os, sys, time
held = [b"x" * 2**20 for _ in range(int(sys.argv[1]))]
print("holding", flush=True)
while not os.path.exists(sys.argv[2]):
    time.sleep(1)
print("kept", len(held))
"""


def holding(mib, until="/"):
    return f"{PYTHON} {shlex.quote(_HOLDER)} {mib} {until}"


def run(name, flags, command):
    """Without a lease, which a busy guest could miss."""
    return f"rackwise run --name {name} --gpus 0 --lease 0 {flags} -- {command}"


def allocation_of(guest, name):
    listed = json.loads(guest.run("rackwise allocations list --all -o json"))["allocations"]
    return next(each for each in listed if each["job"]["id"] == name)
