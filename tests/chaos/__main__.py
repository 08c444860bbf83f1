"""Runs real processes under load and faults, and says whether anything was lost, double-booked or over its cap."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.mutants import MUTANTS
from tests.chaos.run import run
from tests.postgres import find_programs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the order of the faults")
    parser.add_argument("--mutant", choices=MUTANTS, help="take out a safeguard, so that the run should fail")
    options = parser.parse_args()
    if not find_programs():
        sys.exit("This needs PostgreSQL's initdb and postgres, which are not installed.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, began = Path(tempfile.mkdtemp(prefix="rackwise-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. The logs are in {folder}.", flush=True)
    report = run(
        folder, options.seed, faults=options.faults, mutant=options.mutant, say=lambda line: print(line, flush=True)
    )
    told = report.told
    print(f"{report.faults.total()} faults in {time.monotonic() - began:.0f} s: {_counted(report.faults)}.")
    print(
        f"{told.calls()} acknowledged changes, {len(told.grants)} of them grants. Refused: {_counted(told.refusals)}."
    )
    print(f"{report.depositions} leaders stepped down, and {report.settled_commits} commits were settled afterwards.")
    print(f"{report.submissions} submissions started {sum(line[0] == 'start' for line in report.story)} workloads.")
    print(f"The cards that share power took {report.limits_set} limits.")
    for violation in report.violations[:30]:
        print(f"VIOLATION: {violation}")
    if report.violations:
        sys.exit(f"Failed, with {len(report.violations)} violations.")
    print("Passed: nothing lost, nothing double-booked, no cap passed, no attempt repeated, and the ledger verifies.")
    shutil.rmtree(folder)


def _counted(counter):
    return ", ".join(f"{number} {kind.replace('_', ' ').lower()}" for kind, number in counter.most_common()) or "none"


main()
