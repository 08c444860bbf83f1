"""The command that gives whole cards to a virtual machine."""

from enum import StrEnum
from typing import Annotated

from rackwise.v1.workload_pb2 import PrepareMachineRequest
from rackwise_cli.connection import PatientHere
from rackwise_cli.lookup import find_job
from rackwise_cli.options.shared import JobOrAllocation, LocalNode, Output, Tenant
from rackwise_cli.output import Format, show
from rackwise_cli.syntax import Option, command


class Hypervisor(StrEnum):
    QEMU = "qemu"
    LIBVIRT = "libvirt"


@command()
def vm(
    client: PatientHere,
    name: JobOrAllocation,
    hypervisor: Annotated[Hypervisor, Option("--for", help="Whose settings to print.")] = Hypervisor.QEMU,
    dry_run: Annotated[bool, Option("--dry-run", help="Make the checks, and bind nothing.")] = False,
    tenant: Tenant = "",
    node: LocalNode = "",
    output: Output = Format.TABLE,
) -> None:
    """On the granted host, bind a job's cards to vfio-pci and print a hypervisor's settings.

    Example: (vars=$(rackwise vm guest) && eval "$vars" && qemu-system-x86_64 -machine q35 $QEMU_DEVICES ...)
    """
    from rackwise_cli.text.hypervisor_text import libvirt_settings, qemu_settings

    request = PrepareMachineRequest(node=node, allocation_id=find_job(client, name, tenant).id, validate_only=dry_run)
    machine = client.call(request)
    show(output, machine, qemu_settings(machine) if hypervisor is Hypervisor.QEMU else libvirt_settings(machine))
