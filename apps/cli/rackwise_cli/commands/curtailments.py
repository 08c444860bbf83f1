"""The `facility` commands that lower a budget for a time, and say what came of it."""

from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.facts.names import check_range
from rackwise.limits import MAX_CAP_WATTS
from rackwise.units import format_watts
from rackwise.v1.facility_pb2 import ListCurtailmentsResponse
from rackwise.v1.power_pb2 import Curtailment
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DomainName, Output, Reason
from rackwise_cli.output import Format, local_time, print_json, show, show_list, warn, warn_unless_enforced
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.syntax.values import PERCENT, POWER, TIME, Time
from rackwise_cli.text.curtailment_text import describe_curtailment, print_report, state_of

_TYPED_AS = {"cap_watts": "--cap", "cut_percent": "--by", "end_time": "--end", "start_time": "--start"}


@command()
def curtail(
    client: Connected,
    domain: DomainName,
    end: Annotated[Time, Option(value=TIME, help="When it ends: a time, or how long after its start.")],
    cap: Annotated[int | None, Option(value=POWER, help="The cap meanwhile, such as 15kW.")] = None,
    by: Annotated[int | None, Option(value=PERCENT, help="Or the part of the cap to give up, such as 25%.")] = None,
    start: Annotated[
        Time | None, Option(value=TIME, help="When the draw must have fallen: '2027-01-05 18:00', or 2h from now.")
    ] = None,
    reason: Reason = "",
    output: Output = Format.TABLE,
) -> None:
    """Lower a domain's budget for a time. Limits fall first, and preemptible jobs go only if their floors do not fit.

    Example: rackwise facility curtail site:fra --by 25% --start '2027-01-05 18:00' --end 2h
    """
    if (cap is None) == (by is None):
        raise InvalidArgumentError("give either --cap or --by")
    check_range("--cap, in watts,", 1 if cap is None else cap, MAX_CAP_WATTS, least=1)
    check_range("--by", 1 if by is None else by, 99, least=1)
    start_time = start.after() if start else None
    try:
        response = client.curtail_domain(
            domain, cap_watts=cap, cut_percent=by, start=start_time, end=end.after(start_time), reason=reason
        )
    except InvalidArgumentError as error:
        message = error.message
        for field, flag in _TYPED_AS.items():
            message = message.replace(field, flag)
        raise InvalidArgumentError(message) from None
    made = response.curtailment
    lines = (
        f"{made.domain} is {describe_curtailment(made)}",
        f"`rackwise facility curtailments {made.id}` shows its draw.",
    )
    show(output, response, "\n".join(lines))
    warn(*response.warnings)
    warn_unless_enforced(enforced=response.enforced)


@command("end-curtailment")
def end_curtailment(
    client: Connected,
    curtailment: Annotated[str, Argument(metavar="ID", help="`rackwise facility curtailments` shows the ids.")],
    output: Output = Format.TABLE,
) -> None:
    """End a curtailment now, or call it off. Example: rackwise facility end-curtailment c3fa9c01b2e77"""
    response = client.end_curtailment(curtailment)
    ended = response.curtailment
    outcome = "was called off" if ended.end_time.ToNanoseconds() <= ended.start_time.ToNanoseconds() else "has ended"
    show(output, response, f"Curtailment {ended.id} of {ended.domain} {outcome}.")
    warn_unless_enforced(enforced=response.enforced)


@command()
def curtailments(
    client: Connected,
    curtailment: Annotated[str, Argument(metavar="ID", help="Report this one's draw against its target.")] = "",
    output: Output = Format.TABLE,
) -> None:
    """List curtailments, or report on one. Example: rackwise facility curtailments c3fa9c01b2e77"""

    def row(each: Curtailment) -> tuple[str, ...]:
        times = local_time(each.start_time), local_time(each.end_time)
        return each.id, each.domain, format_watts(each.cap_watts), *times, state_of(each), each.reason

    if not curtailment:
        response = ListCurtailmentsResponse(curtailments=client.list_curtailments())
        show_list(output, response, ("id", "domain", "cap", "start", "end", "state", "reason"), row, "No curtailments.")
    elif output is Format.JSON:
        print_json(client.get_curtailment_report(curtailment), always=["samples"])
    else:
        print_report(client.get_curtailment_report(curtailment))
