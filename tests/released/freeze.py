"""Records the present surface. It refuses a break, unless asked to accept those that the changelog names.

python -m tests.released.freeze [--accept-breaks]
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from tests.public_data import ROOT
from tests.released.surfaces import SURFACES, breaks, record_of, recorded

BUF = Path(sys.executable).with_name("buf")
CONTRACTS = Path(__file__).with_name("contracts.binpb")
_BUF_FOUND_BREAKS = 100


def contract_breaks(root, against):
    """Each break in buf's words, with its name: `Job.lease` for a field or a call, and `Job` for anything else."""
    command = [BUF, "breaking", "--against", against, "--error-format", "json"]
    finished = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if finished.returncode not in (0, _BUF_FOUND_BREAKS):
        sys.exit(finished.stderr)
    found = {}
    for message in (json.loads(line)["message"] for line in finished.stdout.splitlines()):
        owner = re.search(r'(?:on|in) (?:message|service|enum) "([^"]+)"', message) or re.search(r'"([^"]+)"', message)
        member = re.search(r'(?:with name|RPC) "([^"]+)"', message)
        found[message] = ".".join(each[1] for each in (owner, member) if each)
    return found


def surface_breaks():
    """Each line that has gone or is newly required, with what it is about, such as `stats --pool`."""
    return {line: line.partition(": ")[0] for each in SURFACES for line in breaks(recorded(each), each())}


def unnamed(found, changelog):
    """Only the newest section counts. Naming a command or a method that has gone covers its arguments too."""
    newest = "".join(changelog.split("\n## ")[1:2])
    named = {name.removeprefix("rackwise ") for name in re.findall(r"`([^`]+)`", newest)}
    gone = tuple(f"{name}{separator}" for name in named & found.keys() for separator in " .")
    return {what: name for what, name in found.items() if name not in named and not name.startswith(gone)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accept-breaks", action="store_true")
    found = contract_breaks(ROOT, CONTRACTS) | surface_breaks()
    refused = unnamed(found, (ROOT / "CHANGELOG.md").read_text()) if parser.parse_args().accept_breaks else found
    if refused:
        listed = "".join(f"  `{name}`: {what}\n" for what, name in refused.items())
        sys.exit(
            f"These would break programs, so nothing is recorded:\n{listed}If users gain by that, give each name and "
            "its upgrade step in the newest section of CHANGELOG.md, and run `make freeze ARGS=--accept-breaks`."
        )
    subprocess.run([BUF, "build", "--exclude-source-info", "--output", CONTRACTS], cwd=ROOT, check=True)
    for surface in SURFACES:
        record_of(surface).write_text("".join(f"{line}\n" for line in sorted(surface())))


if __name__ == "__main__":
    main()
