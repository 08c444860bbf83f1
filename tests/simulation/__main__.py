"""Runs seeds of the simulation. Exit status 1 means that one failed."""

import argparse
import hashlib
import sys
from collections import Counter
from dataclasses import fields, is_dataclass

from tests.simulation.world import STEPS, simulate


def _resource(change):
    return getattr(change, fields(change)[-1].name) if is_dataclass(change) else change.ListFields()[-1][1]


def digest(outcome):
    whole = hashlib.sha256(repr(outcome.record.lines).encode())
    for change in outcome.history.of_scheduler():
        for part in (change.event, _resource(change)):
            whole.update(part.encode() if isinstance(part, str) else part.SerializeToString(deterministic=True))
    return whole.hexdigest()[:16]


def print_story(outcome):
    lines = list(outcome.record.lines)
    for change in outcome.history.of_scheduler():
        event, value = change.event, _resource(change)
        # An event that has no watch gives only its resource's key.
        about = value if isinstance(value, str) else getattr(value, "id", "")
        about += "".join(f" {each.node}" for each in getattr(value, "shards", ()))
        at = outcome.true_times[event.time.ToNanoseconds()]
        lines.append((at, f"revision {event.revision} {event.action} {about} by {event.actor}"))
    for at, text in sorted(lines, key=lambda line: line[0]):
        print(f"{at:9.3f} {text}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default 0)")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to run (default 1)")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"requests and faults in each (default {STEPS})")
    parser.add_argument("--story", action="store_true", help="print every call, fault and stored change")
    parser.add_argument("--share-power", action="store_true", help="let the racks share power, and judge their limits")
    options, totals = parser.parse_args(), Counter()
    if min(options.seeds, options.steps) < 1:
        parser.error("--seeds and --steps must be at least 1")
    for seed in range(options.seed, options.seed + options.seeds):
        outcome = simulate(seed, options.steps, shares_power=options.share_power)
        if options.story:
            print_story(outcome)
        counts = {
            "calls": len(outcome.record.calls),
            "faults": outcome.record.faults.total(),
            "grants": sum(each.event.action == "allocation.granted" for each in outcome.history.allocations),
            "leaders": len(set(outcome.record.writers.values())),
        } | ({"raises": outcome.raises} if options.share_power else {})
        totals.update(counts, failed=bool(outcome.violations))
        print(f"seed {seed}: {_listed(counts)}, history {digest(outcome)}", flush=True)
        if outcome.violations:
            print(outcome.report(), flush=True)
    print(f"{options.seeds} seeds: {_listed(totals)}")
    return bool(totals["failed"])


def _listed(counts):
    return ", ".join(f"{count} {what}" for what, count in counts.items())


if __name__ == "__main__":
    sys.exit(main())
