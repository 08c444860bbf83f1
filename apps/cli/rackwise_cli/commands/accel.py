"""Commands that give accelerators to containers which you start with Podman or Docker yourself."""

from collections.abc import Sequence
from typing import Annotated

from rackwise import Client, InvalidArgumentError, NotFoundError
from rackwise.v1 import accelerator_pb2 as pb
from rackwise.v1.job_pb2 import LIFETIME_ACCELERATOR
from rackwise_cli.connection import ConnectedHere, PatientHere
from rackwise_cli.launch import accelerators
from rackwise_cli.launch.claims import asks_for_gpus, claiming_job, free_nodes
from rackwise_cli.launch.holding import Wanted, acquire, give_back, released_on_failure
from rackwise_cli.lookup import find_job
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.shared import Output, Wait, WaitTimeout
from rackwise_cli.options.workload import Accel
from rackwise_cli.output import Format, printable, show, show_list
from rackwise_cli.syntax import Argument, Group, Option

accel = Group("accel", "Named accelerators, which outlive containers and can be shared. Example: rackwise accel list")

Name = Annotated[str, Argument(metavar="ACCELERATOR", help="The accelerator's name on this host.")]


@accel.command("create")
def create_named(
    client: PatientHere,
    name: Name,
    options: JobOptions,
    accel: Accel = None,
    held: Annotated[str, Option("--job", metavar="JOB", help="Use this host's part of a job that you hold.")] = "",
    wait: Wait = False,
    wait_timeout: WaitTimeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Book devices on this host for containers, and print their CDI name.

    Example: podman run --device "$(rackwise accel create gpu --accel cuda:12.4)" IMAGE
    """
    flags = accelerators.from_flags(accel)
    if held and (flags or options != JobOptions(tenant=options.tenant, node=options.node)):
        raise InvalidArgumentError("--job takes the job as it is, so only --tenant and --node can go with it")
    nodes, own = free_nodes(client, name, options), []
    if held:
        allocation = find_job(client, held, options.tenant)
    else:
        job = claiming_job(
            options, f"accel-{nodes[0]}-{name}", LIFETIME_ACCELERATOR, flags, keeps_gpus=asks_for_gpus(options)
        )
        own.append(allocation := acquire(client, Wanted(job, nodes, wait or wait_timeout is not None, wait_timeout)))
    node = next((shard.node for shard in allocation.shards if shard.node in nodes), nodes[0])
    with released_on_failure(client, own):
        response = client.call(
            pb.CreateAcceleratorRequest(node=node, name=name, persistent_allocation_id=allocation.id)
        )
    show(output, response, response.accelerator.cdi_device)


@accel.command("list")
def list_named(client: ConnectedHere, output: Output = Format.TABLE) -> None:
    """List this host's accelerators, those of single containers included. Example: rackwise accel list"""

    def row(each: pb.Accelerator) -> tuple[object, ...]:
        held = (
            ",".join(device.uuid for claim in each.claims if claim.persistent == kind for device in claim.devices)
            for kind in (True, False)
        )
        return (
            each.name,
            each.tenant,
            "container" if each.of_one_container else "named",
            *held,
            len(each.running_containers),
        )

    response = pb.ListAcceleratorsResponse(accelerators=client.list_accelerators())
    columns = ("name", "tenant", "kind", "persistent", "while running", "containers")
    show_list(output, response, columns, row, "No accelerators.")


@accel.command("show")
def show_named(client: ConnectedHere, name: Name, output: Output = Format.TABLE) -> None:
    """Show an accelerator's devices, spec and containers. Example: rackwise accel show gpu"""
    show(output, found := _named(client, name), _describe(found))


@accel.command()
def remove(
    client: PatientHere,
    name: Name,
    force: Annotated[bool, Option("--force", help="Kill the containers that run on it.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove an accelerator, and release its devices. Example: rackwise accel remove gpu"""
    claims = _named(client, name).claims
    response = client.call(pb.DeleteAcceleratorRequest(name=name, force=force))
    for claim in claims:
        give_back(client, claim.allocation_id)
    show(output, response, f"{name} is removed")


def _named(client: Client, name: str) -> pb.Accelerator:
    listed: Sequence[pb.Accelerator] = list(client.list_accelerators())
    if found := next((each for each in listed if each.name == name), None):
        return found
    raise NotFoundError(f"this host has no accelerator named {name}; `rackwise accel list` shows those it has")


def _describe(accelerator: pb.Accelerator) -> str:
    lines = [f"{accelerator.cdi_device}, of tenant {accelerator.tenant}", f"  spec: {accelerator.spec_path}"]
    for claim in accelerator.claims:
        kind = "persistent" if claim.persistent else "while it runs"
        lines.append(f"  {kind}: {claim.allocation_id if claim.devices else 'nothing now'}")
        lines += [f"    {device.request}: {device.uuid} ({device.model})" for device in claim.devices]
    lines += [f"  running: container {container[:12]}" for container in accelerator.running_containers]
    return "\n".join(map(printable, lines))
