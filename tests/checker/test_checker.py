"""The checker bites: each test doctors a sound history in one way."""

import subprocess
import sys

import pytest

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1 import attestation_pb2, device_pb2, inventory_pb2
from rackwise.v1.job_pb2 import SHARING_MODE_MPS
from tests.checker.labels import selects
from tests.checker.location import domains_of
from tests.checker.story import RACK, Story
from tests.public_data import ROOT


@pytest.fixture
def story():
    return Story()


def test_a_whole_life_and_the_next_owner_are_sound(story):
    first = story.grant("x", "ab", cpu_milli=4000, models=["a100"], selector="pdu=p2", min_memory_mib=1000)
    for state, shard in ("ACTIVE", "CLAIMED"), ("EVICTING", "CLAIMED"), ("RELEASING", "CLAIMED"), ("RELEASED", "FREED"):
        story.move(first, state, shard)
    story.grant("x", "ab", cpu_milli=4000)
    assert story.is_sound()


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ({}, {}, "exclusively"),
        ({"share": (100, 100)}, {}, "exclusively"),
        ({}, {"share": (100, 100)}, "exclusively"),
        ({}, {"adopted": True}, "exclusively"),
        ({"share": (600, 1)}, {"share": (401, 1)}, "compute of a to 1001"),
        ({"share": (1, 600)}, {"share": (1, 401)}, "memory of a to 1001"),
        ({"cpu_milli": 4000}, {"uuids": "b", "cpu_milli": 1}, "cpu_milli on n to 4001"),
        ({"host_memory_mib": 64}, {"uuids": "", "host_memory_mib": 1}, "host_memory_mib on n to 65"),
        ({}, {"uuids": "b", "id": "x"}, "second live allocation"),
    ],
)
def test_a_second_grant_that_does_not_fit_is_found(story, first, second, problem):
    story.grant("x", **first)
    story.grant("y", **second)
    assert problem in story.violation()


def test_shares_may_fill_a_card_exactly(story):
    story.grant("x", share=(600, 400))
    story.grant("y", share=(400, 600))
    assert story.is_sound()


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"gpus": 2}, "asked for 2"),
        ({"models": ["A10"]}, "asked for A10"),
        ({"min_memory_mib": 1001}, "minimum memory"),
        ({"selector": "rack=r2"}, "selector"),
        ({"nodes": 2}, "each of 2 nodes"),
        ({"sharing": {"mode": SHARING_MODE_MPS, "compute_milli": 500}}, "sharing mode"),
        ({"share": (500, 499), "sharing": {"mode": SHARING_MODE_MPS, "compute_milli": 500}}, "not as asked"),
        ({"share": (499, 500), "sharing": {"mode": SHARING_MODE_MPS, "memory_mib": 500}}, "not as asked"),
        ({"gpus": 0, "requests": [{"name": "gpu", "count": 1, "uuids": ["b"]}]}, "pinned"),
        ({"gpus": 0, "requests": [{"name": "gpu", "count": 1}, {"name": "aux", "count": 1}]}, "0 devices for aux"),
        ({"gpus": 0}, "did not make"),
        ({"uuids": "aa"}, "twice"),
        ({"uuids": "z"}, "n did not have"),
    ],
)
def test_a_grant_that_differs_from_its_job_is_found(story, asked, problem):
    story.grant("x", **asked)
    assert problem in story.violation()


@pytest.mark.parametrize(
    ("report", "problem", "adoptable"),
    [
        ({"state": inventory_pb2.NODE_STATE_SILENT}, "not ready", False),
        ({"observe_only": True}, "observe-only", True),
        ({"card": {"health": device_pb2.HEALTH_UNKNOWN}}, "not healthy", True),
        ({"card": {"state": device_pb2.DEVICE_STATE_MISSING}}, "not present", False),
        ({"card": {"mig": {"enabled": True}}}, "MIG mode", False),
        ({"card": {"foreign_use": {"processes": 1}}}, "foreign use", True),
    ],
)
def test_a_grant_on_unfit_hardware_is_found(story, report, problem, adoptable):
    story.report(**report)
    granted = story.grant("x")
    assert problem in story.violation()
    granted.adopted = True
    assert story.is_sound() == adoptable


def test_a_grant_is_judged_by_the_revisions_that_it_saw(story):
    story.report(card={"health": device_pb2.HEALTH_UNHEALTHY})
    story.grant("x", "b")
    granted = story.grant("y")
    granted.basis.inventory_revision = 1
    assert story.is_sound()
    granted.basis.facility_revision = 7
    assert "facility revision 7" in story.violation()


@pytest.mark.parametrize("target", [{"node": "n"}, {"device_uuid": "a"}])
def test_only_a_grant_made_under_an_offline_mark_is_found(story, target):
    story.mark(**target)
    story.move(story.grant("x"), "RELEASED", "FREED")
    story.mark(removed=True, **target)
    story.grant("y")
    assert "t/x (id0)" in story.violation()
    assert "offline" in story.violation()


@pytest.mark.parametrize(
    ("verdict", "expires", "problem"),
    [(attestation_pb2.VERDICT_FAILED, 2000, "without a passing"), (attestation_pb2.VERDICT_PASSED, 999, "expired")],
)
def test_external_work_needs_a_fresh_passing_verdict(story, verdict, expires, problem):
    story.verdict(attestation_pb2.VERDICT_PASSED, 2000)
    story.grant("x", share=(1, 1), external=True)
    assert story.is_sound()
    story.verdict(verdict, expires)
    story.grant("y", share=(1, 1), external=True)
    assert problem in story.violation()


def test_external_work_on_a_device_that_was_never_attested_is_found(story):
    story.grant("x", external=True)
    assert "without a passing verdict" in story.violation()


@pytest.mark.parametrize("domain", ["site:fra", "rack:fra/r1", "pdu:fra/p2"])
def test_the_card_that_passes_a_power_limit_is_found(story, domain):
    story.budget(domain, 777, margin_percent=10)
    story.grant("x", share=(1, 1))
    story.grant("y", share=(1, 1))
    assert story.is_sound()
    story.grant("z", "b")
    assert f"takes {domain} to 700 W, past its limit of 699 W" in story.violation()


def test_foreign_use_and_idle_neighbours_count_towards_power(story):
    story.report(card={"foreign_use": {"processes": 1}})
    story.report(name="neighbour", devices=[])
    story.budget("rack:fra/r1", 799)
    story.grant("x", "b")
    assert "800 W" in story.violation()


def test_a_lowered_budget_blames_only_the_grants_made_under_it_even_one_that_adds_nothing(story):
    story.grant("x", share=(1, 1))
    story.budget("site:fra", 1)
    story.grant("y", share=(1, 1))
    story.budget("site:fra", 1, removed=True)
    story.grant("z", "b")
    assert "t/y (id1) takes site:fra to 400 W" in story.violation()


def test_a_card_of_unknown_draw_counts_nothing(story):
    story.report(card={"power_limit_watts": None})
    story.budget("site:fra", 100)
    story.grant("x", power={})
    assert story.is_sound()


def test_a_claimed_card_given_away_before_its_reset_is_found(story):
    story.move(story.move(story.grant("x"), "ACTIVE", "CLAIMED"), "RELEASING", "CLAIMED")
    story.grant("y")
    assert "exclusively" in story.violation()


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([("ACTIVE", "CLAIMED"), ("RELEASED", "FREED")], "without a reset"),
        ([("ACTIVE", "CLAIMED"), ("ACTIVE", "BOOKED")], "earlier state"),
        ([("EVICTING", "BOOKED"), ("ACTIVE", "BOOKED")], "goes back from evicting to active"),
        ([("EVICTING", "BOOKED"), ("EVICTING", "CLAIMED")], "claimed on n while evicting"),
        ([("ACTIVE", "FREED")], "not booked"),
        ([("RELEASING", "BOOKED")], "unclaimed shard"),
        ([("RELEASED", "BOOKED")], "still booked"),
        ([("RELEASED", "FREED", pb.END_REASON_UNSPECIFIED)], "end reason"),
    ],
)
def test_an_illegal_step_in_a_life_is_found(story, steps, problem):
    granted = story.grant("x")
    for step in steps:
        story.move(granted, *step)
    assert problem in story.violation()


def test_a_forced_release_needs_no_reset(story):
    story.move(story.move(story.grant("x"), "ACTIVE", "CLAIMED"), "RELEASED", "FREED", pb.END_REASON_FORCED)
    assert story.is_sound()


def test_an_allocation_that_swaps_its_card_is_found(story):
    story.move(story.grant("x"), "ACTIVE", "BOOKED").shards[0].devices[0].uuid = "b"
    assert "changes what it holds" in story.violation()


def test_a_lost_event_is_found(story):
    story.grant("x")
    story.grant("y", "b")
    del story.history.allocations[0]
    assert story.violation() == "scheduler has revision 2 where 1 is due"


@pytest.mark.parametrize(
    ("selector", "matches"),
    [("", True), ("rack in (r0, r1),tier!=spot,!noisy,site", True), ("pdu notin (p2)", False), ("!rack", False)],
)
def test_selectors_are_read_as_the_contract_writes_them(selector, matches):
    assert selects(selector, RACK) == matches


def test_a_domain_path_skips_absent_levels():
    assert domains_of({"room": "a", "rack": "r", "pdu": "p"}) == ["room:a", "rack:a/r", "pdu:p"]


def test_the_checker_loads_no_service():
    listing = "import sys, tests.checker; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", listing], cwd=ROOT, capture_output=True, text=True, check=True)
    assert [name for name in loaded.stdout.split() if name.startswith("rackwise_")] == []
    sources = [path for path in (ROOT / "tests" / "checker").glob("*.py") if not path.name.startswith("test_")]
    imports = [line for path in sources for line in path.read_text().splitlines() if "import " in line]
    assert [line for line in imports if " rackwise" in line and " rackwise.v1" not in line] == []
