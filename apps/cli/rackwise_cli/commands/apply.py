"""The command that sets what a fleet file says."""

import json
from pathlib import Path
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict

from rackwise import InvalidArgumentError
from rackwise_cli import pool_text
from rackwise_cli.budget_text import print_applied, warn_of_budgets
from rackwise_cli.options import Output, Server, connect
from rackwise_cli.output import Format, warn

app = typer.Typer()


@app.command()
def apply(
    file: Annotated[Path, typer.Option("--file", "-f", help="A fleet file. Its nodes are only for --simulate.")],
    prune: Annotated[
        bool, typer.Option("--prune", help="Also remove the budgets and pools that are not in it.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the difference, and change nothing.")] = False,
    server: Server = None,
    output: Output = Format.TABLE,
) -> None:
    """Set the budgets and pools of a fleet file. Example: rackwise apply -f fleet.yaml --dry-run"""
    from rackwise_cli.files.fleet import read_fleet_file

    fleet, pools = read_fleet_file(file), None
    with connect(server) as client:
        try:
            # Two services cannot share a transaction, so the second's part is checked before the first's is set.
            if fleet.pools or prune:
                pools = client.apply_pools(fleet.pools, prune=prune, validate_only=True)
            budgets = client.apply_budgets(fleet.budgets, prune=prune, validate_only=dry_run)
            if pools is not None and not dry_run:
                pools = client.apply_pools(fleet.pools, prune=prune)
        except InvalidArgumentError as error:
            raise fleet.locate(error) from None
    if pools is None or not (fleet.pools or pools.differences):
        print_applied(budgets, output, dry_run=dry_run)
        return
    if output is Format.JSON:
        print(json.dumps(MessageToDict(budgets) | {"pools": MessageToDict(pools)}, indent=2))
        warn_of_budgets(budgets, dry_run=dry_run)
    else:
        print(
            "\n".join(map(pool_text.describe_difference, pools.differences)) or "The pools are already as in the file."
        )
        print_applied(budgets, output, dry_run=dry_run)
    for warning in pools.warnings:
        warn(warning)
