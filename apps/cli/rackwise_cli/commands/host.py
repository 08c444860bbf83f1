"""Commands about the host that they run on."""

from pathlib import Path
from typing import Annotated

import typer

import rackwise
from rackwise import Device, InvalidArgumentError, NotFoundError
from rackwise.v1.node_pb2 import PROBE_OUTCOME_FAILED, Detection
from rackwise.v1.scheduler_pb2 import AdoptResponse
from rackwise_cli import allocation_text, units
from rackwise_cli.options import Output, Server, Socket, Tenant, connect, whole
from rackwise_cli.output import Format, enum_word, optional, print_json, print_table, printable, show

app = typer.Typer()
PROBE_SECONDS = 60.0


@app.command()
def detect(
    source: Annotated[Path | None, typer.Option("--from", help="A saved output of a vendor's tool.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """List this host's GPUs, with no server. Example: rackwise detect --from nvidia-smi.xml"""
    from rackwise_node.backends.registry import load_backends, probe_all
    from rackwise_node.backends.saved_output import SavedOutputError, read_saved_output
    from rackwise_node.messages import detection_message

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
        raise typer.Exit(1)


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


@app.command()
def doctor(
    test_memory: Annotated[
        bool, typer.Option(help="Write to a little of each idle card's memory, and read it back.")
    ] = True,
    socket: Socket = None,
    server: Server = None,
    output: Output = Format.TABLE,
) -> None:
    """Check what works on this host, and say how to mend the rest. Example: rackwise doctor"""
    from rackwise_cli.doctor import Grade, examine, print_findings

    with connect(server, socket) as client:
        findings = examine(client, test_memory=test_memory, probe_seconds=PROBE_SECONDS)
    print_findings(findings, output)
    if any(finding.grade is Grade.FAIL for finding in findings):
        raise typer.Exit(1)


@app.command()
def adopt(
    job_id: Annotated[str, typer.Argument(metavar="JOB", help="The id to book the workload under.")],
    tenant: Tenant,
    uuid: Annotated[list[str] | None, typer.Option(help="A GPU that it runs on; repeat it.")] = None,
    pid: Annotated[
        int | None, typer.Option(min=1, help="On its host: the GPUs of this process and its children.")
    ] = None,
    memory: Annotated[str | None, typer.Option(help="Book this much of each card, not all of it.")] = None,
    cpu: Annotated[str | None, typer.Option(help="Cores that it uses.")] = None,
    host_memory: Annotated[str | None, typer.Option(help="Host memory that it uses.")] = None,
    user: Annotated[str, typer.Option(help="The tenant's user that it belongs to.")] = "",
    server: Server = None,
    output: Output = Format.TABLE,
) -> None:
    """Book a running workload's GPUs without touching it. Example: rackwise adopt old --tenant acme --pid 4711"""
    if bool(uuid) == bool(pid):
        raise InvalidArgumentError("give either --uuid or --pid")
    job = rackwise.job(
        job_id,
        tenant=tenant,
        user=user,
        uuids=_gpus_of(pid) if pid else uuid or (),
        memory_mib=whole("--memory", memory, units.MIB),
        cpu_milli=whole("--cpu", cpu, units.MILLI_CORES) or 0,
        host_memory_mib=whole("--host-memory", host_memory, units.MIB) or 0,
    )
    with connect(server) as client:
        allocation = client.adopt(job)
    show(output, AdoptResponse(allocation=allocation), lambda _: allocation_text.describe(allocation))


def _gpus_of(pid: int) -> list[str]:
    from rackwise_node.workloads.gpus_in_use import gpus_used_by

    if not (uuids := gpus_used_by(pid, PROBE_SECONDS)):
        raise NotFoundError(f"neither process {pid} nor any child of it uses a GPU of this host")
    return uuids
