"""Commands for the building: budgets, holds, feeds and meters."""

from enum import StrEnum
from typing import Annotated

from rackwise import InvalidArgumentError, NotFoundError, units
from rackwise.facts.names import check_range, quoted
from rackwise.limits import MAX_CAP_WATTS
from rackwise.text import enum_word
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1 import power_pb2
from rackwise_cli.commands import budgets, curtailments
from rackwise_cli.commands.maintenance import label
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DomainName, ForceDomain, Grace, Output, Reason
from rackwise_cli.output import Format, local_time, optional, print_json, show, show_list, warn, warn_unless_enforced
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import NARROWING, POWER, TIME, Time
from rackwise_cli.text.domain_text import describe_hold, print_domains

facility = Group(
    "facility",
    "Sites, racks and PDUs: their budgets, holds and meters. Example: rackwise facility",
    extended_by="rackwise.commands.facility",
)


class FeedState(StrEnum):
    DOWN = "down"
    UP = "up"


class MeterKind(StrEnum):
    GPU = "gpu"
    HOST = "host"
    PDU = "pdu"


@facility.command("list")
def list_domains(client: Connected, output: Output = Format.TABLE) -> None:
    """List each site, room, row, rack and PDU against its limit. Example: rackwise facility list"""
    domains = list(client.list_domains())
    if output is Format.JSON:
        print_json(pb.ListDomainsResponse(domains=domains), always=["domains"])
    else:
        print_domains(domains)


facility.add_command(budgets.set_budget)
facility.add_command(budgets.remove)
facility.add_command(curtailments.curtail)
facility.add_command(curtailments.curtailments)
facility.add_command(curtailments.end_curtailment)


@facility.command()
def hold(
    client: Connected,
    domain: DomainName,
    reason: Reason = "",
    drain: Annotated[bool, Option("--drain", help="Evict the jobs that are there.")] = False,
    grace: Grace = None,
    start: Annotated[
        Time | None, Option(value=TIME, help="When it begins: '2027-01-05 18:00', or 2h from now.")
    ] = None,
    end: Annotated[Time | None, Option(value=TIME, help="When it ends: a time, or how long after its start.")] = None,
    force: ForceDomain = False,
    output: Output = Format.TABLE,
) -> None:
    """Keep new work out of a domain. Its other holds stay.

    Example: rackwise facility hold rack:r01 --drain --reason 'new PDU'
    """
    start_time = start.after() if start else None
    end_time = end.after(start_time) if end else None
    response = client.hold_domain(
        domain, reason=reason, drain=drain, grace=grace, start=start_time, end=end_time, force=force
    )
    progress = "; `rackwise facility` shows the progress" * drain
    show(output, response, f"{response.hold.domain} is {describe_hold(response.hold)}{progress}")
    _warn_of(response)


@facility.command()
def unhold(
    client: Connected,
    domain: DomainName,
    hold_id: Annotated[
        str | None,
        Option("--id", metavar="ID", value=NARROWING, help="Lift only this hold. `rackwise facility` shows the ids."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Lift every hold, even one that has not begun.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Lift a domain's hold, or one of several. Example: rackwise facility unhold rack:r01 --id h3fa9c01b2e"""
    if hold_id and everything:
        raise InvalidArgumentError("give --id or --all, and not both")
    response = client.unhold_domain(domain, include_future=everything, hold_id=hold_id or "")
    if hold_id and not response.holds:
        others = ", ".join(each.id for each in (*response.remaining_holds, *response.future_holds))
        raise NotFoundError(f"{domain} has no hold {quoted(hold_id)}; it has {others or 'none'}")
    lines = [f"{each.domain} is no longer {describe_hold(each)}" for each in response.holds] or [
        f"{domain} is not on hold"
    ]
    lines += [f"{each.domain} is still {describe_hold(each)}" for each in response.remaining_holds]
    lines += [
        f"{each.domain} will still be {describe_hold(each)}; --all lifts that too" for each in response.future_holds
    ]
    show(output, response, "\n".join(lines))
    warn_unless_enforced(enforced=response.enforced)


@facility.command()
def feed(
    client: Connected,
    pdu: Annotated[str, Argument(metavar="PDU", help="Such as p1 or pdu:fra/p1.")],
    state: Annotated[FeedState, Argument(help="Whether it has power.")],
    reason: Reason = "",
    grace: Grace = None,
    force: ForceDomain = False,
    output: Output = Format.TABLE,
) -> None:
    """Mark a PDU down, which evicts only what loses power, or up. Example: rackwise facility feed p1 down"""
    response = client.mark_feed(pdu, down=state is FeedState.DOWN, reason=reason, grace=grace, force=force)
    nodes = ", ".join(response.unpowered_nodes)
    effect = f"; these nodes have no feed left, and their jobs are evicted: {nodes}" if nodes else ""
    show(output, response, f"{response.domain} is {state}{effect}")
    _warn_of(response)


@facility.command()
def meters(
    client: Connected,
    silent: Annotated[bool, Option("--silent", help="Only those that have stopped reporting.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List each meter's newest reading. Example: rackwise facility meters --silent"""

    def row(meter: power_pb2.Meter) -> tuple[str, ...]:
        notes = "; ".join(filter(None, ["silent" * meter.silent, meter.error]))
        return (
            enum_word(meter, "kind"),
            meter.subject,
            optional(meter, "watts", units.format_watts),
            local_time(meter.read_time),
            notes,
        )

    response = pb.ListMetersResponse(meters=client.list_meters(only_silent=silent))
    show_list(output, response, ("kind", "subject", "reading", "taken", "notes"), row, "No meters.")


@facility.command()
def push(
    client: Connected,
    kind: Annotated[MeterKind, Argument(help="What the meter measures.")],
    subject: Annotated[str, Argument(metavar="UUID|NODE|PDU", help="The GPU's id, the node's name or the PDU.")],
    amount: Annotated[int, Argument(value=POWER, help="Such as 6.2kW.")],
    output: Output = Format.TABLE,
) -> None:
    """Record one reading. Example: rackwise facility push pdu p1 6.2kW"""
    meter_kind = power_pb2.MeterKind.Value(f"METER_KIND_{kind.name}")
    check_range("POWER", amount, MAX_CAP_WATTS)
    response = client.push_readings([power_pb2.Meter(kind=meter_kind, subject=subject, watts=amount)])
    show(output, response, f"{subject} reads {units.format_watts(amount)}")
    warn_unless_enforced(enforced=response.enforced)


@facility.command("clear-meter")
def clear_meter(
    client: Connected,
    subject: Annotated[
        str, Argument(metavar="UUID|NODE|PDU", help="A GPU's id, a PDU, or a node, which covers its GPUs too.")
    ],
    output: Output = Format.TABLE,
) -> None:
    """Forget a silent meter's last reading, which frees its power. Example: rackwise facility clear-meter p1"""
    response = client.clear_meters(subject)
    cleared = ", ".join(meter.subject for meter in response.meters)
    show(output, response, f"Cleared the last reading of {cleared}" if cleared else f"{subject} has no reading")
    warn_unless_enforced(enforced=response.enforced)


facility.add_command(label)


def _warn_of(response: pb.HoldDomainResponse | pb.MarkFeedResponse) -> None:
    warn(*response.warnings)
    warn_unless_enforced(enforced=response.enforced)
