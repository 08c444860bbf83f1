"""The command that sets budgets from NetBox's power feeds."""

from pathlib import Path
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.facts.names import check_range
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DryRun, Output
from rackwise_cli.output import Format, print_table, warn
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import PERCENT
from rackwise_cli.text.budget_text import print_applied
from rackwise_server.commands import command

_COLUMNS = ("panel", "feed", "status", "type", "available", "pdu", "rack")


@command("import")
def import_feeds(
    client: Connected,
    file: Annotated[Path, Argument(metavar="FILE", help="A CSV of NetBox's power feeds.")],
    site: Annotated[str | None, Option(help="The site of the rows that have none.")] = None,
    max_utilization: Annotated[
        int | None, Option(value=PERCENT, help="For the rows that have none. NetBox's default is 80.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Even if its names miss those of the nodes' racks and PDUs.")
    ] = False,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Set PDU and rack budgets from NetBox, all or nothing. Example: rackwise facility import feeds.csv --dry-run"""
    from rackwise_cli.files.text import file_error
    from rackwise_facility.netbox import FeedError, plan_import
    from rackwise_server.files.netbox import read_feed_file

    if max_utilization is not None:
        check_range("--max-utilization", max_utilization, 100, least=1)
    content = read_feed_file(file, site=site and site.strip(), utilization_percent=max_utilization)
    try:
        plan = plan_import(content.feeds, client.list_domains(), force=force)
    except FeedError as error:
        raise file_error(file, error.line, str(error)) from None
    try:
        response = client.apply_budgets(plan.budgets, supplies=plan.supplies, exact_names=True, validate_only=dry_run)
    except InvalidArgumentError as error:
        index = error.metadata.get("field", "").removeprefix("budgets[").partition("]")[0]
        raise file_error(file, plan.lines[int(index)] if index.isdigit() else None, error.message) from None
    if output is Format.TABLE:
        rows = []
        for placed in plan.placed:
            feed = placed.feed
            kind = "redundant" if feed.redundant else "primary"
            watts = f"{feed.watts} W" if feed.watts else ""
            rows.append((feed.panel, feed.name, feed.status, kind, watts, placed.pdu_domain, placed.rack_domain))
        print_table(_COLUMNS, rows)
        print()
    print_applied(response, output, dry_run=dry_run)
    warn(*content.warnings, *plan.warnings)
