"""What a rule says that it reads decides how the planner reuses its answers, and saying nothing is safe."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import rackwise_scheduler
from rackwise.facts.selector import parse_selector
from rackwise_scheduler.planner import DeviceDemand, Fence, MigWant, ShardDemand
from rackwise_scheduler.planner.index.columns import STATE_COLUMNS
from rackwise_scheduler.planner.rules import RULES
from rackwise_scheduler.planner.rules.kinds import NodeRule, Reads
from tests.scheduler.planner.builders import node, planner_of
from tests.scheduler.planner.mig_cards import own_geometry

RULE = """

@dataclass(frozen=True, kw_only=True)
class _CooledRule(NodeRule):
    {declaration}

    def admits(self, fleet, rows, shard):
        import numpy
        return numpy.array([each.labels.get("cooling") != "failed" for each in fleet.nodes], bool)[rows]

    def describe(self, fleet, row, shard):
        return Shortfall(fleet.nodes[row].name, "its cooling has failed")


COOLED = _CooledRule(cause=Cause("COOLING_FAILED"))
"""

# The nodes are alike in all but the label, which is on all but two.
USE = """
from tests.scheduler.planner.builders import grant, node, planner_of, refusal, want

for size in (10, 1000):
    names, failed = [f"n{index:04}" for index in range(size)], {"cooling": "failed"}
    planner = planner_of(*(node(name, 1, labels={} if name in names[5:7] else failed) for name in names))
    print(grant(planner, want()).node)
    planner.update.set_node(node(names[6], 1, labels=failed))
    planner.update.set_node(node(names[8], 1))
    print(grant(planner, want()).node)
    print(refusal(planner, want()).cause.reason, refusal(planner, want()).nodes)
"""


@pytest.mark.parametrize("declaration", ["", "reads: Reads = Reads.NODE"], ids=["undeclared", "declared"])
def test_a_rule_that_reads_a_label_takes_one_file_and_one_line_and_is_obeyed_on_any_fleet(tmp_path, declaration):
    package = shutil.copytree(Path(rackwise_scheduler.__file__).parent, tmp_path / "rackwise_scheduler")
    with (package / "planner/rules/location.py").open("a") as rules:
        rules.write(RULE.format(declaration=declaration))
    listing, last = package / "planner/rules/__init__.py", "    availability.BUDGETS_KNOWN,\n"
    listing.write_text(listing.read_text().replace(last, f"{last}    location.COOLED,\n"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])])}
    done = subprocess.run([sys.executable, "-c", USE], capture_output=True, text=True, env=environment)
    assert done.stdout.splitlines() == [
        *("n0005", "n0008", "COOLING_FAILED 8"),
        *("n0005", "n0008", "COOLING_FAILED 998"),
    ], done.stderr


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.cause.reason)
def test_a_rule_that_says_it_reads_only_a_nodes_state_needs_nothing_else(rule):
    fleet = planner_of(node("n", 2, mig_geometry=own_geometry())).fleet
    only_state = SimpleNamespace(
        columns=SimpleNamespace(**{name: getattr(fleet.columns, name) for name in STATE_COLUMNS}),
        # These say what the codes in those columns stand for.
        **{name: getattr(fleet, name) for name in ("kinds", "model_codes", "runtimes_codes", "mig", "pool_codes")},
    )
    of_cards = {"models": ("H100",), "uuids": ("n-0",), "fences": (Fence(frozenset({"n-1"}), ""),), "runtime": "cuda"}
    for judged_since_ns in (0, 1):
        request = DeviceDemand(
            "gpu", 1, **of_cards, mig=MigWant("small"), pool="default", judged_since_ns=judged_since_ns
        )
        shard = ShardDemand((request,), selector=parse_selector("", "rack"), keep_within="rack", pool="default")
        asked, reads = (shard, rule.reads) if isinstance(rule, NodeRule) else (request, rule.reads_for(request))
        if reads is Reads.STATE:
            assert (rule.admits(only_state, slice(1), asked) == rule.admits(fleet, slice(1), asked)).all()
        else:
            with pytest.raises(AttributeError):  # Or it is slower than it needs to be.
                rule.admits(only_state, slice(1), asked)
