from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise_node.backends.facts import Recovery, Sample, Throttle
from rackwise_node.monitor.health import Condition, DeviceHealth, FaultRecord, HealthPolicy

GOOD = Sample(temperature_celsius=40, utilization_percent=10, corrected_ecc_errors=0, uncorrected_ecc_errors=0)
HOT = replace(GOOD, temperature_celsius=97)


def health_after(*samples, **policy):
    health = DeviceHealth(HealthPolicy(**policy), FaultRecord())
    for sample in samples:
        health.observe(sample)
    return health


def test_a_card_is_unknown_until_its_first_reading():
    assert health_after().status.condition is Condition.UNKNOWN
    assert (health_after(GOOD).status.condition, health_after(GOOD).status.reason) == (Condition.HEALTHY, "")


def test_absent_figures_are_no_fault():
    assert health_after(Sample()).status.condition is Condition.HEALTHY


@pytest.mark.parametrize(
    ("changes", "policy", "words"),
    [
        ({"temperature_celsius": 96}, {}, "96 °C, and the limit is 95"),
        ({"temperature_celsius": 81}, {"max_temperature_celsius": 80}, "the limit is 80"),
        ({"utilization_percent": 91}, {"max_utilization_percent": 90}, "91% busy"),
        ({"throttles": frozenset({Throttle.THERMAL})}, {}, "heat"),
        ({"throttles": frozenset({Throttle.HARDWARE_SLOWDOWN})}, {}, "slowed itself"),
    ],
)
def test_each_passing_fault_has_its_reason(changes, policy, words):
    status = health_after(GOOD, replace(GOOD, **changes), **policy).status
    assert status.condition is Condition.UNHEALTHY
    assert words in status.reason


def test_a_card_at_its_limits_is_healthy():
    at_limits = replace(GOOD, temperature_celsius=95, utilization_percent=100)
    assert health_after(at_limits).status.condition is Condition.HEALTHY


@pytest.mark.parametrize("good_samples", [1, 3])
def test_a_reason_stays_the_same_while_the_temperature_moves(good_samples):
    hotter = replace(HOT, temperature_celsius=99)
    assert "97 °C" in health_after(HOT, hotter, good_samples=good_samples).status.reason


def test_a_first_reading_that_fails_gives_its_cause():
    health = health_after()
    health.blind("no answer")
    assert health.status.reason == "it cannot be read: no answer"


@pytest.mark.parametrize("xid", [46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_a_hardware_xid_quarantines(xid):
    status = health_after(replace(GOOD, xids=(13, xid))).status
    assert (status.condition, status.reason) == (Condition.QUARANTINED, f"the driver raised XID {xid}")


@pytest.mark.parametrize("xid", [13, 31, 43, 45])
def test_an_applications_xid_is_not_held_against_the_card(xid):
    assert health_after(replace(GOOD, xids=(xid,))).status == health_after(GOOD).status


@pytest.mark.parametrize("xid", [63, 68, 92, 94])
def test_a_disputed_xid_warns_unless_the_policy_names_it(xid):
    sample = replace(GOOD, xids=(xid,))
    status = health_after(sample, GOOD).status
    assert (status.condition, status.reason) == (Condition.HEALTHY, f"the driver raised XID {xid}")
    assert health_after(sample, quarantine_xids=frozenset({xid})).status.condition is Condition.QUARANTINED


def test_xids_without_any_reading_do_not_pass_for_a_good_sample():
    assert health_after(GOOD, Sample(xids=(13,))).status.condition is Condition.UNKNOWN
    assert health_after(GOOD, Sample(xids=(79,))).status.condition is Condition.QUARANTINED


def test_corrected_errors_and_a_pending_remap_only_warn():
    status = health_after(replace(GOOD, corrected_ecc_errors=4, row_remap_pending=True)).status
    assert status.condition is Condition.HEALTHY
    assert "corrected ECC errors; a memory row" in status.reason


def test_cleared_ecc_errors_are_not_counted_twice_but_new_ones_are():
    once = replace(GOOD, uncorrected_ecc_errors=1)
    health = health_after(once)
    first = health.status.fault_id
    assert health.clear(first)
    assert health.status.condition is Condition.UNKNOWN
    health.observe(once)
    assert health.status.condition is Condition.HEALTHY
    health.observe(replace(GOOD, uncorrected_ecc_errors=2))
    assert health.status.fault_id not in ("", first)


def test_a_lower_ecc_count_after_a_driver_reload_is_a_new_fault():
    health = DeviceHealth(HealthPolicy(), FaultRecord(known_ecc_errors=5))
    health.observe(replace(GOOD, uncorrected_ecc_errors=1))
    assert health.status.condition is Condition.QUARANTINED


def test_a_failed_remap_returns_after_it_is_cleared():
    broken = replace(GOOD, row_remap_failed=True)
    health = health_after(broken)
    assert health.clear(health.status.fault_id)
    health.observe(broken)
    assert health.status.condition is Condition.QUARANTINED


@pytest.mark.parametrize("fault_id", ["", "another"])
def test_clearing_another_fault_changes_nothing(fault_id):
    health = health_after(replace(GOOD, xids=(79,)))
    before = health.status
    assert not health.clear(fault_id)
    assert health.status == before


STEPS = st.lists(st.sampled_from([GOOD, GOOD, GOOD, HOT, None]), min_size=1, max_size=20)


def take(health, step):
    if step is None:
        health.blind("no answer")
    else:
        health.observe(step)


@given(STEPS, st.integers(1, 4))
def test_a_card_is_healthy_exactly_when_its_last_few_samples_were_good(steps, good_samples):
    health = health_after(good_samples=good_samples)
    for count, step in enumerate(steps, 1):
        take(health, step)
        healthy = all(each is GOOD for each in steps[:count][-good_samples:])
        assert (health.status.condition is Condition.HEALTHY) == healthy
        assert healthy or health.status.reason


@given(STEPS)
def test_no_reading_or_restart_ends_a_quarantine(steps):
    health = health_after(replace(GOOD, uncorrected_ecc_errors=1))
    quarantined = health.status
    for step in steps:
        take(health, step)
        assert health.status == DeviceHealth(HealthPolicy(), health.record).status == quarantined


@pytest.mark.parametrize(
    ("recovery", "condition"),
    [(None, Condition.QUARANTINED), (Recovery.RESET, Condition.QUARANTINED), (Recovery.NONE, Condition.HEALTHY)],
)
def test_xid_154_means_what_the_recovery_action_says(recovery, condition):
    assert health_after(replace(GOOD, xids=(154,), recovery=recovery)).status.condition is condition


def test_a_narrower_link_outlasts_a_repair_and_is_accepted_by_an_operator():
    def after_narrow_readings():
        for _ in range(3):
            health.observe(replace(GOOD, pcie_lanes=8, most_pcie_lanes=16))
        return health.status

    health = health_after(*(replace(GOOD, pcie_lanes=lanes) for lanes in (16, 8, 8, 16, 8, 8)))
    assert health.status.condition is Condition.HEALTHY
    assert after_narrow_readings().condition is Condition.QUARANTINED
    health.note_repair()
    assert health.clear(after_narrow_readings().fault_id)
    assert after_narrow_readings().reason == "its PCIe link has 8 of 16 lanes"
