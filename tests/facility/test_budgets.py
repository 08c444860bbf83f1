"""ApplyBudgets, and the names that it takes."""

import pytest

from rackwise import FieldReset, InvalidArgumentError
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_EVICT, OVER_BUDGET_ACTION_STOP, Budget
from tests.facility.facility_double import budgets


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("rack:r02", "rack:fra/b/r02"),
        ("rack:a/r01", "rack:fra/a/r01"),
        (" RACK : fra / a / r01 ", "rack:fra/a/r01"),
        ("pdu:p1", "pdu:fra/p1"),
        ("site:fra", "site:fra"),
    ],
)
async def test_a_short_name_is_stored_in_full_with_its_limit_rounded_down(facility, typed, stored):
    wanted = Budget(domain=typed, cap_watts=999, margin_percent=10, limit_watts=5000)
    response = await facility.call(ApplyBudgetsRequest(budgets=[wanted]))
    assert (response.differences[0].after.when_over, response.warnings) == (OVER_BUDGET_ACTION_STOP, [])
    await facility.restart()
    assert await facility.limits() == {stored: 899}


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"domain": "rack:r01"}, "could be rack:fra/a/r01 or rack:fra/b/r01"),
        ({"domain": "rack:r03"}, "no node is in; did you mean rack:r0"),
        ({"domain": "r99"}, "write level:path"),
        ({"domain": "shelf:r02"}, "write level:path"),
        ({"domain": ""}, "write level:path"),
        ({"domain": "rack:"}, "domain"),
        ({"domain": "rack:fra//r02"}, "domain"),
        ({"domain": "pdu:fra/a/p1"}, "at most 2 parts"),
        ({"domain": "pdu:fra/p1"}, "already has a budget in this call"),
        ({"domain": "rack:fra/r02"}, "did you mean rack:fra/b/r02"),
        ({"domain": "site:FRA"}, "no node is in"),
        ({"cap_watts": 0}, "cap_watts"),
        ({"cap_watts": 2**62}, "cap_watts"),
        ({"margin_percent": 100}, "margin_percent"),
        ({"margin_percent": -1}, "margin_percent"),
        ({"when_over": 9}, "no action"),
    ],
)
async def test_one_wrong_budget_stops_them_all(facility, wrong, words):
    await facility.call(budgets({"room:a": 5}))
    request = budgets({"pdu:p1": 100}, prune=True)
    request.budgets.add(**{"domain": "rack:r02", "cap_watts": 100} | wrong)
    await facility.refused(request, InvalidArgumentError, rf"(?=.*budgets\[1\]).*{words}")


async def test_a_full_path_without_nodes_is_kept_only_if_forced(facility):
    await facility.refused(budgets({"rack:fra/b/r2": 100}), InvalidArgumentError, r"did you mean rack:fra/b/r02\?")
    (warning,) = (await facility.call(budgets({"rack:fra/b/r2": 100}, force=True))).warnings
    assert warning.startswith("no node is in rack:fra/b/r2; did you mean rack:fra/b/r02")
    assert (await facility.domains())["rack:fra/b/r2"].nodes == 0
    assert (await facility.call(budgets({"rack:fra/b/r2": 100}))).differences == []
    await facility.refused(budgets({"rack:fra/b/r2": 50}), InvalidArgumentError, "no node is in")


async def test_exact_names_are_not_completed(facility):
    assert (await facility.call(budgets({"rack:r02": 100}, exact_names=True))).warnings
    assert await facility.limits() == {"rack:r02": 100}


async def test_the_warnings_of_many_empty_domains_are_counted(facility):
    warnings = (await facility.call(budgets({f"rack:ams/r{number}": 1 for number in range(30)}, force=True))).warnings
    assert (len(warnings), warnings[-1]) == (21, "no node is in 10 more of the domains")


async def test_only_prune_removes_a_budget_and_a_dry_run_changes_nothing(facility):
    await facility.call(budgets({"room:a": 1, "room:b": 2}))
    await facility.call(budgets({"site:fra": 3}))
    before, wanted = await facility.state(), {"room:a": 1, "room:b": 20, "pdu:p1": 4}
    dry = await facility.call(budgets(wanted, prune=True, validate_only=True))
    assert [(each.before.cap_watts, each.after.cap_watts) for each in dry.differences] == [(2, 20), (0, 4), (3, 0)]
    assert await facility.state() == before
    assert (await facility.call(budgets(wanted, prune=True))).differences == dry.differences
    assert await facility.limits() == {"room:fra/a": 1, "room:fra/b": 20, "pdu:fra/p1": 4}


async def test_the_same_budgets_again_make_no_event(facility):
    await facility.call(budgets({"room:a": 1}))
    before = await facility.state()
    assert (await facility.call(budgets({"room:a": 1}, prune=True))).differences == []
    assert await facility.state() == before


async def test_a_budget_is_removed_by_its_short_name_and_removing_twice_is_fine(facility):
    await facility.call(budgets({"room:a": 1, "room:b": 2}))
    (difference,) = (await facility.call(budgets({}, removed_domains=["room:a"]))).differences
    assert (difference.before.domain, difference.HasField("after")) == ("room:fra/a", False)
    assert (await facility.call(budgets({}, removed_domains=["room:a"]))).differences == []
    both = budgets({"room:b": 3}, removed_domains=["room:fra/b"])
    await facility.refused(both, InvalidArgumentError, "also removes")
    assert await facility.limits() == {"room:fra/b": 2}


async def test_removing_a_mistyped_budget_does_not_pass_for_done(facility):
    await facility.refused(budgets({}, removed_domains=["rack:fra/b/r2"]), InvalidArgumentError, "did you mean")


async def test_a_call_that_omits_a_margin_an_action_or_a_cap_keeps_it(facility):
    async def terms(resets=(), *, prune=False, **given):
        named = [FieldReset(name="room:a", path=[field]) for field in resets]
        await facility.call(ApplyBudgetsRequest(budgets=[Budget(domain="room:a", **given)], resets=named, prune=prune))
        budget = (await facility.domains())["room:fra/a"].budget
        return budget.limit_watts, budget.when_over

    evict, stop = OVER_BUDGET_ACTION_EVICT, OVER_BUDGET_ACTION_STOP
    assert await terms(cap_watts=1000, margin_percent=10, when_over=evict) == (900, evict)
    assert await terms(cap_watts=2000) == (1800, evict)
    assert await terms(margin_percent=50) == (1000, evict)
    assert await terms(["margin_percent"]) == (2000, evict)
    assert await terms(["when_over"], margin_percent=10) == (1800, stop)
    await terms(when_over=evict)
    assert await terms(cap_watts=1000, prune=True) == (1000, stop)


@pytest.mark.parametrize(
    "fields",
    [
        {"budgets": [{"domain": "room:b", "margin_percent": 5}]},
        {"budgets": [{"domain": "room:a"}], "prune": True},
        {"budgets": [{"domain": "room:a"}], "resets": [{"name": "room:a", "path": ["cap_watts"]}]},
        {"budgets": [{"domain": "room:a"}], "resets": [{"name": "room:a"}]},
    ],
)
async def test_a_budget_is_never_left_without_a_cap(facility, fields):
    await facility.call(budgets({"room:a": 1}))
    await facility.refused(ApplyBudgetsRequest(**fields), InvalidArgumentError, "cap_watts is required")
