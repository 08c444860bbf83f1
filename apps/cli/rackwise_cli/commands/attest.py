"""Commands for verdicts and chips."""

import time
from collections.abc import Collection
from typing import Annotated

from rackwise import Client
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT
from rackwise_cli.commands import attest_secret
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import is_device
from rackwise_cli.options.shared import NodesOrUuids, OnlyNode, Output, WaitTimeout
from rackwise_cli.output import (
    Format,
    local_time,
    print_json,
    print_table,
    printable,
    show,
    show_list,
    warn,
    warn_unless_enforced,
)
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.text import verdict_text

attest = Group("attest", "Prove what GPUs are. Example: rackwise attest list", extended_by="rackwise.commands.attest")

_POLL_SECONDS = 0.2
_WAIT_SECONDS = 60.0


@attest.command("list")
def list_devices(client: Connected, node: OnlyNode = "", output: Output = Format.TABLE) -> None:
    """List each device's verdict, and the results behind it. Example: rackwise attest list --node r01-n1"""
    _report(client, node, None, output)


@attest.command()
def renew(
    client: Connected,
    targets: NodesOrUuids,
    discard: Annotated[bool, Option("--discard", help="Withdraw the present results at once.")] = False,
    wait: Annotated[bool, Option("--wait", help="Wait for the new verdicts, for up to a minute.")] = False,
    wait_timeout: WaitTimeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Ask for new proofs now. Example: rackwise attest renew r01-n1 --wait"""
    wait_seconds = _WAIT_SECONDS if wait and wait_timeout is None else wait_timeout
    uuids = [target for target in targets if is_device(client, target)]
    nodes = [target for target in targets if target not in uuids]
    response = client.renew_verdicts(nodes=nodes, uuids=uuids, discard=discard)
    if discard:
        warn_unless_enforced(enforced=response.enforced)
    if wait_seconds is None:
        show(output, response, f"Devices asked for new proofs: {len(response.device_uuids)}.")
        return
    chosen, give_up_at = set(response.device_uuids), time.monotonic() + wait_seconds
    while (pending := _unanswered(client, chosen)) and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS)
    all_passed = _report(client, "", chosen, output)
    if pending:
        warn(f"not every proof of {', '.join(sorted(pending)[:8])} came in time; a busy card does no proof of GPU")
    if pending or not all_passed:
        raise SystemExit(1)


@attest.command()
def chips(client: Connected, output: Output = Format.TABLE) -> None:
    """List the chips that have given hardware evidence. Example: rackwise attest chips"""

    def row(chip: pb.Chip) -> tuple[str, ...]:
        return chip.name, chip.device_uuid, chip.node, local_time(chip.create_time), chip.id

    columns = ("name", "device", "first node", "first seen", "id")
    show_list(output, pb.ListChipsResponse(chips=client.list_chips()), columns, row, "No chips.")


@attest.command()
def forget(
    client: Connected,
    target: Annotated[str, Argument(metavar="CHIP|UUID", help="The chip's id, or its GPU's.")],
    output: Output = Format.TABLE,
) -> None:
    """Unbind a chip from its device, as after a repair. Example: rackwise attest forget GPU-8f2c"""
    response = client.forget_chip(target)
    show(output, response, printable(f"Forgot {response.chip.name}, which was {response.chip.device_uuid}."))
    warn_unless_enforced(enforced=response.enforced)


@attest.command()
def prove_pool(
    client: Connected,
    name: Annotated[str, Argument(metavar="POOL", help="The pool. [default: default]")] = "",
    challenge: Annotated[str, Option(metavar="TEXT", help="The asker's own words, which the proof covers.")] = "",
) -> None:
    """Print a proof of a pool's reserved and used capacity.

    Example: rackwise attest prove-pool training > proof.json
    """
    print_json(client.prove_pool(name, challenge=challenge))


attest.add_command(attest_secret.secret)


def _unanswered(client: Client, uuids: set[str]) -> set[str]:
    verdicts = client.list_verdicts()
    return uuids - {each.device_uuid for each in verdicts if not any(one.renewal_requested for one in each.results)}


def _report(client: Client, node: str, uuids: Collection[str] | None, output: Format) -> bool:
    """Returns whether every device has a pass that counts."""
    from rackwise.snapshots import snapshot_of

    verdicts = {verdict.device_uuid: verdict for verdict in client.list_verdicts(node=node)}
    devices = [
        (device.uuid, host.name, verdicts.get(device.uuid), snapshot_of(host, device).digest())
        for host in ([client.get_node(node)] if node else client.list_nodes())
        for device in host.devices
        if device.state == DEVICE_STATE_PRESENT and (uuids is None or device.uuid in uuids)
    ]
    if output is Format.JSON:
        listed = [verdict or pb.DeviceVerdict(device_uuid=uuid, node=host) for uuid, host, verdict, _ in devices]
        print_json(pb.ListVerdictsResponse(verdicts=listed), always=["verdicts"])
    else:
        print_table(verdict_text.COLUMNS, (row for each in devices for row in verdict_text.rows(*each)), "No devices.")
    return all(verdict_text.standing(verdict, digest) == "passed" for _, _, verdict, digest in devices)
