"""Commands for the building: its budgets, and what is booked against them."""

from pathlib import Path
from typing import Annotated

import typer

from rackwise import Budget, InvalidArgumentError
from rackwise.facts.domains import LEVELS
from rackwise.v1 import facility_pb2 as pb
from rackwise_cli.options import Output, Server, connect
from rackwise_cli.output import Format, optional, print_json, print_table, show, warn, warn_unless_enforced
from rackwise_cli.units import format_watts

app = typer.Typer()


@app.command()
def facility(server: Server = None, output: Output = Format.TABLE) -> None:
    """Show the power booked in each site, room, row, rack and PDU. Example: rackwise facility"""
    with connect(server) as client:
        domains = list(client.list_domains())
    if output is Format.JSON:
        print_json(pb.ListDomainsResponse(domains=domains), always=["domains"])
    else:
        print_domains(domains)


def print_domains(domains: list[pb.Domain]) -> None:
    def place(domain: pb.Domain) -> tuple[bool, list[str], int]:
        level, _, path = domain.name.partition(":")
        return level == "pdu", path.split("/"), LEVELS.index(level)

    def row(domain: pb.Domain) -> tuple[object, ...]:
        known = domain.HasField("limit_watts") and domain.HasField("used_watts")
        return (
            domain.name,
            domain.nodes,
            optional(domain, "used_watts", format_watts),
            optional(domain, "limit_watts", format_watts),
            format_watts(domain.limit_watts - domain.used_watts) if known else "",
            optional(domain, "measured_gpu_watts", format_watts),
        )

    columns = ("domain", "nodes", "booked", "limit", "headroom", "gpus draw")
    print_table(columns, map(row, sorted(domains, key=place)), "No node has a site, room, row, rack or pdu label.")


@app.command()
def apply(
    file: Annotated[Path, typer.Option("--file", "-f", help="A fleet file. Its nodes are only for --simulate.")],
    prune: Annotated[bool, typer.Option("--prune", help="Also remove the budgets that are not in it.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the difference, and change nothing.")] = False,
    server: Server = None,
    output: Output = Format.TABLE,
) -> None:
    """Set the budgets of a fleet file, all or nothing. Example: rackwise apply -f fleet.yaml --dry-run"""
    from rackwise_cli.files.fleet import read_fleet_file

    fleet = read_fleet_file(file)
    with connect(server) as client:
        try:
            response = client.apply_budgets(fleet.budgets, prune=prune, validate_only=dry_run)
        except InvalidArgumentError as error:
            raise fleet.locate(error) from None
    lines = [*map(_describe_difference, response.differences)] or ["The budgets are already as in the file."]
    show(output, response, lambda _: "\n".join(lines + ["Dry run: nothing was changed."] * dry_run))
    for warning in response.warnings:
        warn(warning)
    warn_unless_enforced(enforced=response.enforced or dry_run)


def _describe_difference(difference: pb.BudgetDifference) -> str:
    def terms(budget: Budget) -> str:
        return f"{budget.cap_watts} W" + (f" less {budget.margin_percent}%" if budget.margin_percent else "")

    before, after = difference.before, difference.after
    if not difference.HasField("before"):
        return f"+ {after.domain}: {terms(after)}"
    if not difference.HasField("after"):
        return f"- {before.domain}: {terms(before)}"
    return f"~ {after.domain}: {terms(before)} -> {terms(after)}"
