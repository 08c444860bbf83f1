"""Pure rules: what a set of budgets would change."""

from collections.abc import Collection, Mapping

from rackwise.conflicts import require_as_read
from rackwise.errors import invalid_field
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.names import check_count, check_range
from rackwise.limits import MAX_BUDGETS, MAX_CAP_WATTS
from rackwise.patches import patched, paths_by_name
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest, BudgetDifference
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_STOP, Budget, OverBudgetAction

MAX_WARNINGS = 20


def limit_watts(cap_watts: int, margin_percent: int) -> int:
    return cap_watts * (100 - margin_percent) // 100


def plan_budgets(
    request: ApplyBudgetsRequest,
    stored: Mapping[str, Budget],
    domains_with_nodes: Collection[str],
    unsupplied: Collection[str] = (),
) -> tuple[list[BudgetDifference], list[str]]:
    """The differences, and warnings. Raises if any budget is wrong."""
    check_count("budgets", request.budgets, MAX_BUDGETS)
    names, forced = DomainNames(domains_with_nodes, without_nodes=stored), request.force or request.exact_names
    resets = paths_by_name(request.resets, Budget.DESCRIPTOR, {budget.domain for budget in request.budgets})
    gone = _removed(request, names)
    resolved: dict[str, Budget] = {}
    for index, given in enumerate(request.budgets):
        field = f"budgets[{index}]"
        domain = names.resolve(f"{field}.domain", given.domain, exact=request.exact_names, force=request.force)
        if domain in resolved:
            raise invalid_field(f"{field}.domain", f"is {domain}, which already has a budget in this call")
        if domain in gone:
            raise invalid_field(f"{field}.domain", f"is {domain}, which this call also removes")
        kept = None if request.prune else stored.get(domain)
        wanted = patched(kept, given, resets.get(given.domain, ()))
        if domain in unsupplied and domain in stored and wanted.when_over > OVER_BUDGET_ACTION_STOP:
            # The record that has its supply off may be out of date, and a lower cap would shed running jobs.
            wanted.cap_watts = max(wanted.cap_watts, stored[domain].cap_watts)
        resolved[domain] = _read_budget(field, domain, wanted)
        if resolved[domain] != stored.get(domain) and not forced:
            names.require_nodes(f"{field}.domain", domain)
    differences = [
        BudgetDifference(before=stored.get(domain), after=budget)
        for domain, budget in resolved.items()
        if budget != stored.get(domain)
    ]
    gone = stored.keys() - resolved.keys() if request.prune else stored.keys() & gone
    check_count("budgets, with those already set,", (stored.keys() | resolved.keys()) - gone, MAX_BUDGETS)
    differences += [BudgetDifference(before=stored[domain]) for domain in sorted(gone)]
    as_read = {budget.domain: budget for budget in request.as_read}
    require_as_read("the budget of", as_read, differences, lambda name: Budget(domain=name), derived=["limit_watts"])
    return differences, _warnings([domain for domain in resolved if domain not in domains_with_nodes], names)


def _removed(request: ApplyBudgetsRequest, names: DomainNames) -> set[str]:
    check_count("removed_domains", request.removed_domains, MAX_BUDGETS)
    domains = set()
    for index, typed in enumerate(request.removed_domains):
        field = f"removed_domains[{index}]"
        domains.add(domain := names.resolve(field, typed, exact=request.exact_names, force=request.force))
        if not (request.force or request.exact_names):
            names.require_known(field, domain)
    return domains


def _read_budget(field: str, domain: str, budget: Budget) -> Budget:
    if not budget.cap_watts:
        raise invalid_field(f"{field}.cap_watts", f"is required, since {domain} would have no cap")
    check_range(f"{field}.cap_watts", budget.cap_watts, MAX_CAP_WATTS, least=1)
    check_range(f"{field}.margin_percent", budget.margin_percent, 99)
    check_range(f"{field}.floor_percent", budget.floor_percent, 100)
    if budget.when_over not in OverBudgetAction.values():
        raise invalid_field(f"{field}.when_over", f"is {budget.when_over}, which is no action")
    return Budget(
        domain=domain,
        cap_watts=budget.cap_watts,
        margin_percent=budget.margin_percent,
        limit_watts=limit_watts(budget.cap_watts, budget.margin_percent),
        when_over=budget.when_over or OVER_BUDGET_ACTION_STOP,
        share_power=budget.share_power,
        floor_percent=budget.floor_percent,
    )


def _warnings(empty: list[str], names: DomainNames) -> list[str]:
    warnings = [f"no node is in {domain}{names.nearest(domain)}" for domain in empty[:MAX_WARNINGS]]
    if len(empty) > MAX_WARNINGS:
        warnings.append(f"no node is in {len(empty) - MAX_WARNINGS} more of the domains")
    return warnings
