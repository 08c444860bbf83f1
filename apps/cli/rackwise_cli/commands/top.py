"""The live view of the GPUs' readings."""

import sys
import time
from typing import Annotated

from rackwise import Client, InvalidArgumentError
from rackwise.units import format_mib
from rackwise.v1.device_pb2 import Reading, Throttle
from rackwise.v1.inventory_pb2 import ListReadingsResponse
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import holders_by_device
from rackwise_cli.options.shared import OnlyNode, Output, Selector
from rackwise_cli.output import Format, optional, print_json, print_table
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import DURATION
from rackwise_cli.text.device_text import condition, device_notes

_COLUMNS = ("uuid", "node", "model", "health", "temp", "busy", "memory", "power", "held by", "notes")
_LINES_AROUND_TABLE = 3
_SHORTEST_INTERVAL_SECONDS = 0.2


@command()
def top(
    client: Connected,
    node: OnlyNode = "",
    selector: Selector = "",
    interval: Annotated[float, Option(value=DURATION, help="The time between refreshes.")] = 2.0,
    once: Annotated[bool, Option("--once", help="Print one table, as it does into a pipe.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Show each GPU's readings live, troubled and busy ones first. Example: rackwise top -l rack=r01"""
    if interval < _SHORTEST_INTERVAL_SECONDS:
        raise InvalidArgumentError("--interval must be at least 200ms")
    if output is Format.JSON:
        names = {device.node for device in client.list_devices(node=node, selector=selector)}
        readings = [each for each in client.list_readings() if each.node in names]
        print_json(ListReadingsResponse(nodes=readings), always=["nodes"])
    elif once or not sys.stdout.isatty():
        print_table(_COLUMNS, _rows(client, node, selector), "No devices.")
    else:
        _refresh_for_ever(client, node, selector, interval)


def _refresh_for_ever(client: Client, node: str, selector: str, interval: float) -> None:
    from rich.console import Console

    console = Console()
    with console.screen():
        while True:
            rows = _rows(client, node, selector)
            shown = rows[: max(console.height - _LINES_AROUND_TABLE, 1)]
            # Long lines are cut at the edge, since wrapped ones would scroll the first rows away.
            print("\x1b[H\x1b[2J\x1b[?7l", end="")
            print(f"{time.strftime('%H:%M:%S')}  {len(shown)} of {len(rows)} GPUs. Ctrl-C leaves.")
            print_table(_COLUMNS, shown, "No devices.")
            print("\x1b[?7h", end="", flush=True)
            time.sleep(interval)


def _rows(client: Client, node: str, selector: str) -> list[tuple[str, ...]]:
    devices, holders = (list(client.list_devices(node=node, selector=selector)), holders_by_device(client, node))
    readings = {reading.device_uuid: reading for each in client.list_readings() for reading in each.readings}
    no_reading = Reading()
    devices.sort(
        key=lambda each: (condition(each) == "healthy", -readings.get(each.uuid, no_reading).utilization_percent)
    )
    rows: list[tuple[str, ...]] = []
    for device in devices:
        reading = readings.get(device.uuid, no_reading)
        throttles = [Throttle.Name(each).removeprefix("THROTTLE_").lower() for each in reading.throttles]
        rows.append(
            (
                device.uuid,
                device.node,
                device.model,
                condition(device),
                optional(reading, "temperature_celsius", "{} °C".format),
                optional(reading, "utilization_percent", "{}%".format),
                _out_of(optional(reading, "memory_used_mib", format_mib), optional(device, "memory_mib", format_mib)),
                _out_of(optional(reading, "power_watts"), optional(device, "power_limit_watts", "{} W".format)),
                ", ".join(holders.get(device.uuid, ())),
                "; ".join(device_notes(device) + throttles),
            )
        )
    return rows


def _out_of(used: str, total: str) -> str:
    return f"{used or '-'} / {total or '-'}"
