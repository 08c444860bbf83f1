"""The `facility` commands that change one budget. `rackwise apply` sets many from a file."""

from enum import StrEnum
from typing import Annotated

from rackwise import FieldReset, InvalidArgumentError
from rackwise.facts.names import check_range
from rackwise.limits import MAX_CAP_WATTS
from rackwise.v1.power_pb2 import Budget, OverBudgetAction
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DomainName, DryRun, ForceDomain, Output
from rackwise_cli.output import Format, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import PERCENT, POWER
from rackwise_cli.text.budget_text import print_applied

_TYPED_AS = {"budgets[0].cap_watts": "--cap", "budgets[0].domain": "domain"}
_UNCHANGED = "Nothing changed."


class WhenOver(StrEnum):
    STOP = "stop"
    CAP = "cap"
    EVICT = "evict"


@command("set")
def set_budget(
    client: Connected,
    domain: DomainName,
    cap: Annotated[int | None, Option(value=POWER, help="What its breaker or contract allows.")] = None,
    margin: Annotated[int | None, Option(value=PERCENT, help="The part of the cap that is never booked.")] = None,
    when_over: Annotated[WhenOver | None, Option(help="Grant no more; also cap the cards; also evict.")] = None,
    share_power: Annotated[
        bool | None, Option("--share-power/--no-share-power", help="Its cards share its watts, from a floor up.")
    ] = None,
    floor: Annotated[
        int | None, Option(value=PERCENT, help="The part of its limit that a sharing card can get back. [default: 50%]")
    ] = None,
    force: ForceDomain = False,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Give a domain a power budget, or change what is named and leave the rest.

    Example: rackwise facility set rack:r01 --cap 20kW --margin 10% --share-power
    """
    check_range("--cap, in watts,", 1 if cap is None else cap, MAX_CAP_WATTS, least=1)
    check_range("--margin", margin or 0, 99)
    check_range("--floor", 1 if floor is None else floor, 100, least=1)
    action = OverBudgetAction.Value(f"OVER_BUDGET_ACTION_{when_over.name if when_over else 'UNSPECIFIED'}")
    budget = Budget(domain=domain, cap_watts=cap or 0, margin_percent=margin or 0, when_over=action)
    budget.share_power, budget.floor_percent = bool(share_power), floor or 0
    is_reset = {"margin_percent": margin == 0, "share_power": share_power is False}
    resets = [FieldReset(name=domain, path=[field]) for field in is_reset if is_reset[field]]
    try:
        response = client.apply_budgets([budget], resets=resets, force=force, validate_only=dry_run)
    except InvalidArgumentError as error:
        field = error.metadata.get("field", "")
        raise InvalidArgumentError(error.message.replace(field, _TYPED_AS.get(field, field), 1)) from None
    print_applied(response, output, dry_run=dry_run, unchanged=_UNCHANGED)
    if floor and any(not each.after.share_power for each in response.differences):
        warn("--floor has no effect until the domain has --share-power")


@command()
def remove(client: Connected, domain: DomainName, dry_run: DryRun = False, output: Output = Format.TABLE) -> None:
    """Remove a domain's power budget. Example: rackwise facility remove rack:r01"""
    response = client.apply_budgets([], remove=domain, validate_only=dry_run)
    print_applied(response, output, dry_run=dry_run, unchanged=_UNCHANGED)
