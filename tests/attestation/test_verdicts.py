"""How the results of several kinds of proof become one verdict."""

from hypothesis import given
from hypothesis import strategies as st

from rackwise.runtime.timing.clock import NS_PER_SECOND, timestamp
from rackwise.v1 import attestation_pb2 as pb
from rackwise_attestation.verdicts import merged, next_change_ns, summarised

PASSED, FAILED, UNDETERMINED = pb.VERDICT_PASSED, pb.VERDICT_FAILED, pb.VERDICT_UNDETERMINED
NOW = 100 * NS_PER_SECOND


def result(tier, verdict, ends=200, facts=b"now", key=b""):
    return pb.ProofResult(
        attestor=tier,
        tier=tier,
        verdict=verdict,
        judge_time=timestamp(NOW),
        expire_time=timestamp(ends * NS_PER_SECOND),
        snapshot_digest=facts,
        sealing_key_digest=key,
    )


results = st.lists(
    st.builds(result, st.integers(1, 3), st.sampled_from([PASSED, FAILED, UNDETERMINED]), st.integers(95, 110)),
    min_size=1,
    unique_by=lambda each: each.tier,
)


@given(results)
def test_a_device_is_eligible_exactly_when_it_has_a_fresh_pass_and_no_objection(results):
    verdict = summarised(pb.DeviceVerdict(), results, NOW)
    fresh = {(each.tier, each.verdict) for each in results if each.expire_time.seconds > 100}
    failed = any(outcome == FAILED for _, outcome in fresh)
    eligible = any(outcome == PASSED for _, outcome in fresh) and not failed and (3, UNDETERMINED) not in fresh
    counts = verdict.expire_time.seconds > 100
    assert (verdict.verdict == PASSED and counts) == eligible
    assert (verdict.verdict == FAILED and counts) == failed
    assert (verdict.tier, PASSED) in fresh if eligible else not (verdict.tier and counts)


@given(results, st.integers(100, 112))
def test_no_verdict_changes_before_the_time_that_is_given_for_it(results, later):
    verdict = summarised(pb.DeviceVerdict(), results, NOW)
    if later * NS_PER_SECOND < (next_change_ns(verdict, NOW) or float("inf")):
        assert summarised(pb.DeviceVerdict(), results, later * NS_PER_SECOND) == verdict


def test_new_facts_or_a_new_key_void_passes_but_not_failures():
    for new in (result(1, PASSED, facts=b"rebooted"), result(1, PASSED, key=b"another")):
        assert merged([result(2, PASSED), result(3, FAILED)], new) == [new, result(3, FAILED)]


def test_declining_the_next_proof_does_not_clear_a_failure():
    assert merged([result(2, FAILED)], result(2, UNDETERMINED)) == [result(2, FAILED)]
    assert merged([result(2, FAILED, ends=100)], result(2, UNDETERMINED)) == [result(2, UNDETERMINED)]
    assert merged([result(2, FAILED)], result(2, PASSED)) == [result(2, PASSED)]
