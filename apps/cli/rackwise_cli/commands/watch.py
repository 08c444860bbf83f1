"""The command that follows changes as they happen."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

from rackwise.text import enum_word
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, local_time, print_json, printable
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.text import allocation_text
from rackwise_cli.text.device_text import condition


class Kind(StrEnum):
    ALLOCATIONS = "allocations"
    NODES = "nodes"
    DEVICES = "devices"
    POWER_ALARMS = "power-alarms"


@command()
def watch(
    client: Connected,
    kind: Annotated[Kind, Argument(help="What to follow.")] = Kind.ALLOCATIONS,
    after_revision: Annotated[
        int | None, Option(min=0, max=2**62, help="Skip the snapshot; 0 gives all history.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Print what exists, and then each change, until Ctrl-C. Example: rackwise watch nodes"""
    updates: Iterator[Any] = getattr(client, f"watch_{kind.name.lower()}")(after_revision=after_revision)
    for update in updates:
        if output is Format.JSON:
            print_json(update, one_line=True)
            continue
        for change in update.changes:
            event = change.event
            what = f"{local_time(event.time)}  {event.revision}  {event.action}" if event.revision else "snapshot"
            print(printable(f"{what}  {'  '.join(filter(None, _summary(kind, change)))}"), flush=True)


def _summary(kind: Kind, change: Any) -> tuple[str, ...]:
    if kind is Kind.ALLOCATIONS:
        return allocation_text.row(change.allocation)
    if kind is Kind.POWER_ALARMS:
        return change.alarm.domain, f"{change.alarm.used_watts} W against a limit of {change.alarm.limit_watts} W"
    if kind is Kind.NODES:
        return change.node.name, enum_word(change.node, "state"), "simulated" * change.node.simulated
    device = change.device
    return device.uuid, device.node, condition(device), device.health_reason, "simulated" * device.simulated
