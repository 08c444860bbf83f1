import pytest

from rackwise import FailedPreconditionError, FieldReset, InvalidArgumentError, NotFoundError
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.power_pb2 import Budget
from tests.facility.facility_double import budgets

RACK, DAY = "rack:fra/b/r02", 86_400


@pytest.fixture
async def facility(facility):
    await facility.call(pb.ApplyBudgetsRequest(budgets=[Budget(domain=RACK, cap_watts=20_000, margin_percent=10)]))
    return facility


def cut(facility, start=None, end=600, **fields):
    times = {key: facility.after(at) for key, at in (("start_time", start), ("end_time", end)) if at is not None}
    return pb.CurtailDomainRequest(**{"domain": "r02", **times} | (fields or {"cut_percent": 25}))


async def listed(facility):
    return list((await facility.call(pb.ListCurtailmentsRequest())).curtailments)


async def test_the_lowest_in_force_sets_the_limit_until_it_ends_and_is_listed_for_ninety_days(facility):
    later = (await facility.call(cut(facility, 100, 200, cap_watts=10_000))).curtailment
    now = (await facility.call(cut(facility))).curtailment
    assert (now.domain, now.cap_watts, now.limit_watts) == (RACK, 15_000, 13_500)
    await facility.restart()
    assert await listed(facility) == list((await facility.domains())[RACK].curtailments) == [now, later]
    for seconds, watts in ((0, 13_500), (100, 9000), (100, 13_500), (400, 18_000)):
        facility.pass_time(seconds)
        assert await facility.limits() == {RACK: watts}
    facility.servicer.directory.facts.remove_old_curtailments(facility.clock.now_ns() + (90 * DAY - 1) * 10**9)
    assert await listed(facility) == [now]


async def test_a_retry_makes_no_second_one_but_the_same_terms_after_an_early_end_do(facility):
    first = (await facility.call(request := cut(facility))).curtailment
    facility.pass_time(5)
    assert (await facility.call(request)).curtailment == first
    for _ in range(2):
        ended = (await facility.call(pb.EndCurtailmentRequest(id=first.id))).curtailment
        facility.pass_time(1)
    assert (ended.end_time, await facility.limits()) == (facility.after(-2), {RACK: 18_000})
    again = (await facility.call(request)).curtailment
    assert await listed(facility) == [ended, again]
    await facility.refused(pb.EndCurtailmentRequest(id="c0"), NotFoundError, "no curtailment")


async def test_no_change_of_its_budget_lifts_it(facility):
    await facility.call(cut(facility, 100))
    for request in (pb.ApplyBudgetsRequest(removed_domains=[RACK]), pb.ApplyBudgetsRequest(prune=True)):
        await facility.refused(request, FailedPreconditionError, "cannot lose its budget")
    await facility.call(budgets({RACK: 90_000}))
    facility.pass_time(100)
    assert await facility.limits() == {RACK: 13_500}


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        ({"end": None}, InvalidArgumentError, "end_time is required"),
        ({"end": -1}, InvalidArgumentError, "in the future"),
        ({"start": 600}, InvalidArgumentError, "after start_time"),
        ({"end": 32 * DAY}, InvalidArgumentError, "at most 31 days"),
        ({"reason": "no target"}, InvalidArgumentError, "or cut_percent is required"),
        ({"cut_percent": 0}, InvalidArgumentError, "cut_percent"),
        ({"cut_percent": 100}, InvalidArgumentError, "cut_percent"),
        ({"cap_watts": 0}, InvalidArgumentError, "cap_watts"),
        ({"cap_watts": 20_000}, InvalidArgumentError, "lowers nothing"),
        ({"cap_watts": 1, "domain": "site:fra"}, FailedPreconditionError, "no budget to lower"),
        ({"cap_watts": 1, "domain": "rack:r03"}, InvalidArgumentError, "r03"),
    ],
)
async def test_bad_terms_change_nothing(facility, terms, error, words):
    await facility.refused(cut(facility, **terms), error, words)


async def test_sharing_stays_until_it_is_reset_and_warns_of_cards_that_cannot_be_capped(facility):
    shared = await facility.call(
        pb.ApplyBudgetsRequest(budgets=[Budget(domain=RACK, share_power=True, floor_percent=60)])
    )
    assert "1 of the 1 GPU nodes in rack:fra/b/r02, such as n3" in shared.warnings[0]
    kept = (await facility.call(budgets({RACK: 30_000}))).differences[0].after
    assert (kept.share_power, kept.floor_percent) == (True, 60)
    reset = pb.ApplyBudgetsRequest(budgets=[{"domain": RACK}], resets=[FieldReset(name=RACK, path=["share_power"])])
    assert not (await facility.call(reset)).differences[0].after.share_power
    too_high = pb.ApplyBudgetsRequest(budgets=[Budget(domain=RACK, floor_percent=101)])
    await facility.refused(too_high, InvalidArgumentError, "floor_percent")


async def test_a_wider_margin_applies_to_a_curtailment_that_is_set_and_a_narrower_one_does_not(facility):
    await facility.call(cut(facility))
    for percent in (20, 5):
        await facility.call(pb.ApplyBudgetsRequest(budgets=[Budget(domain=RACK, margin_percent=percent)]))
        assert await facility.limits() == {RACK: 12_000}
