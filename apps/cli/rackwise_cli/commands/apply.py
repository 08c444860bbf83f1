"""The command that sets what a fleet file says."""

import json
from copy import copy
from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from rackwise.v1.price_pb2 import ApplyPricesResponse
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DryRun, Output
from rackwise_cli.output import Format, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.text import pool_text, price_text, sign_in_text, tenant_text
from rackwise_cli.text.budget_text import print_applied, warn_of_budgets


@command()
def apply(
    client: Connected,
    file: Annotated[Path, Option("--file", "-f", help="A fleet file. Its nodes are only for --simulate.")],
    prune: Annotated[
        bool, Option("--prune", help="In each section that the file has, remove or reset what it leaves out.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Accept a domain without nodes, and prune a tenant with its tokens and jobs.")
    ] = False,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Set the fields that a fleet file gives, and keep the rest. Example: rackwise apply -f fleet.yaml --dry-run"""
    from rackwise_cli.files.fleet import read_fleet_file
    from rackwise_cli.files.fleet_sign_in import apply_sign_in, require_not_pruned

    def call_scheduler(*, validate_only: bool) -> ApplyPricesResponse:
        """Its pools, tenants and prices go in one call, and so in one transaction."""
        request.validate_only = validate_only
        if of_prices is None:
            return ApplyPricesResponse(tenants=client.call(request) if has_tenancy else None)
        of_prices.validate_only = validate_only
        if has_tenancy:
            of_prices.tenants.CopyFrom(request)
        response: ApplyPricesResponse = client.call(of_prices)
        return response

    fleet = read_fleet_file(file)
    request, of_prices = fleet.tenants_request(prune=prune), fleet.prices_request(prune=prune)
    request.force, has_tenancy = force, fleet.has("pools") or fleet.has("tenants")
    if fleet.has("pools"):
        request.pools.CopyFrom(fleet.pools_request(prune=prune))
    of_budgets = fleet.budgets_request(prune=prune)
    of_budgets.validate_only, of_budgets.force = dry_run, force
    of_sign_in = fleet.sign_in_request(prune=prune)
    sign_in = apply_sign_in(client, of_sign_in, fleet.document, dry_run=True)
    # Services cannot share a transaction, so the later ones' parts are checked before the first's is set.
    with fleet.locating():
        prices = call_scheduler(validate_only=True)
    if of_sign_in is not None:
        pruned = {each.before.name for each in prices.tenants.differences if not each.HasField("after")}
        require_not_pruned(of_sign_in, pruned, fleet.document)
    with fleet.locating():
        budgets = client.call(of_budgets)
        if not dry_run:
            prices = call_scheduler(validate_only=False)
    if not dry_run:
        sign_in = apply_sign_in(client, of_sign_in, fleet.document, dry_run=False)
    scheduler = copy(prices.tenants)
    prices.ClearField("tenants")
    warnings, of_pools = [*scheduler.pools.warnings, *scheduler.warnings, *prices.warnings], copy(scheduler.pools)
    scheduler.ClearField("pools")
    parts: dict[str, tuple[Message, list[str]]] = {}
    if fleet.pools or of_pools.differences:
        parts["pools"] = of_pools, list(map(pool_text.describe_difference, of_pools.differences))
    if fleet.tenants or scheduler.differences:
        parts["tenants"] = scheduler, list(map(tenant_text.describe_difference, scheduler.differences))
    if of_prices is not None:
        parts["prices"] = prices, price_text.describe_changes(prices)
    if of_sign_in is not None:
        name = "signIn" if output is Format.JSON else "sign-in settings"
        parts[name] = sign_in, sign_in_text.applied_lines(sign_in, dry_run=dry_run)
    if parts and output is Format.JSON:
        others = {name: MessageToDict(message) for name, (message, _) in parts.items()}
        print(json.dumps(MessageToDict(budgets) | others, indent=2))
        warn_of_budgets(budgets, dry_run=dry_run)
    else:
        for name, (_, lines) in parts.items():
            print("\n".join(lines) or f"The {name} are already as in the file.")
        print_applied(budgets, output, dry_run=dry_run)
    warn(*warnings, *sign_in_text.applied_warnings(sign_in, dry_run=dry_run))
