"""Prints what a call that sets budgets has changed, or would."""

from rackwise.facts.domains import is_pdu
from rackwise.text import enum_word
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_STOP, Budget, Supply
from rackwise_cli.output import Format, show, warn, warn_unless_enforced


def print_applied(
    response: pb.ApplyBudgetsResponse,
    output: Format,
    *,
    dry_run: bool,
    unchanged: str = "The budgets are already as in the file.",
) -> None:
    lines = [*map(_describe_difference, response.differences), *map(_describe_supply, response.supplies)] or [unchanged]
    show(output, response, "\n".join(lines + ["Dry run: nothing was changed."] * dry_run))
    warn_of_budgets(response, dry_run=dry_run)


def warn_of_budgets(response: pb.ApplyBudgetsResponse, *, dry_run: bool) -> None:
    warn(*response.warnings)
    warn_unless_enforced(enforced=response.enforced or dry_run)


def _describe_difference(difference: pb.BudgetDifference) -> str:
    before, after = difference.before, difference.after
    if not difference.HasField("before"):
        return f"+ {after.domain}: {_terms(after)}"
    if not difference.HasField("after"):
        return f"- {before.domain}: {_terms(before)}"
    return f"~ {after.domain}: {_terms(before)} -> {_terms(after)}"


def _describe_supply(supply: Supply) -> str:
    if not supply.off:
        return f"~ {supply.domain}: has power again"
    return f"~ {supply.domain}: {'marked down' if is_pdu(supply.domain) else 'on hold'} ({supply.reason})"


def _terms(budget: Budget) -> str:
    margin = f" less {budget.margin_percent}%" if budget.margin_percent else ""
    action = f", {enum_word(budget, 'when_over')} when over" if budget.when_over > OVER_BUDGET_ACTION_STOP else ""
    floor = f" from a floor of {budget.floor_percent}%" if budget.floor_percent else ""
    shared = f", shared{floor}" if budget.share_power else f", not shared{floor}" * bool(floor)
    return f"{budget.cap_watts} W{margin}{action}{shared}"
