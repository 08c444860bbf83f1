"""Commands about the host that they run on."""

from pathlib import Path
from typing import Annotated

from rackwise import Device, InvalidArgumentError, units
from rackwise.text import enum_word
from rackwise.v1.node_pb2 import PROBE_OUTCOME_FAILED, Detection
from rackwise_cli.connection import ConnectedHere
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, optional, print_json, print_table, printable
from rackwise_cli.syntax import Option
from rackwise_server.commands import command

PROBE_SECONDS = 60.0


@command()
def detect(
    source: Annotated[Path | None, Option("--from", help="A saved output of a vendor's tool.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """List this host's GPUs, with no server. Example: rackwise detect --from nvidia-smi.xml"""
    from rackwise_node.backends.registry import load_backends, probe_all
    from rackwise_node.backends.saved_output import SavedOutputError, read_saved_output
    from rackwise_node.monitor.messages import detection_message

    try:
        probes = [read_saved_output(source)] if source else probe_all(load_backends(), PROBE_SECONDS)
    except SavedOutputError as error:
        raise InvalidArgumentError(str(error)) from None
    detection = detection_message(probes)
    if output is Format.JSON:
        print_json(detection, always=["devices"])
    else:
        _print_detection(detection)
    if not detection.devices and any(probe.outcome == PROBE_OUTCOME_FAILED for probe in detection.probes):
        raise SystemExit(1)


def _print_detection(detection: Detection) -> None:
    def row(device: Device) -> tuple[str, ...]:
        mig = ("on" if device.mig.enabled else "off") if device.HasField("mig") else ""
        size = (
            optional(device, "memory_mib", "{} MiB".format),
            optional(device, "power_limit_watts", units.format_watts),
        )
        return device.uuid, device.vendor, device.model, *size, device.pci_address, device.driver_version, mig

    columns = ("uuid", "vendor", "model", "memory", "limit", "pci", "driver", "mig")
    print_table(columns, map(row, detection.devices), "No GPU was found.")
    print()
    for probe in detection.probes:
        source, detail = f" by {probe.source}" * bool(probe.source), f" ({probe.detail})" * bool(probe.detail)
        print(printable(f"{probe.vendor}: {enum_word(probe, 'outcome')}{source}{detail}"))


@command()
def doctor(
    client: ConnectedHere,
    test_memory: Annotated[
        bool,
        Option(
            "--test-memory/--no-test-memory", help="Write to a little of each idle card's memory, and read it back."
        ),
    ] = True,
    output: Output = Format.TABLE,
) -> None:
    """Check what works on this host, and say how to mend the rest. Example: rackwise doctor"""
    from rackwise_server.doctor import Grade, examine, print_findings

    findings = examine(client, test_memory=test_memory, probe_seconds=PROBE_SECONDS)
    print_findings(findings, output)
    if any(finding.grade is Grade.FAIL for finding in findings):
        raise SystemExit(1)
