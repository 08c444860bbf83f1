"""The command that creates a container with accelerators, for its engine to start."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import Annotated

from rackwise import Allocation, Client, FailedPreconditionError
from rackwise.facts.runtimes import Runtime
from rackwise.facts.workloads import check_image
from rackwise.v1 import accelerator_pb2 as pb
from rackwise.v1.job_pb2 import LIFETIME_CONTAINER, LIFETIME_CONTAINER_RUN
from rackwise_cli.connection import PatientHere
from rackwise_cli.launch import accelerators
from rackwise_cli.launch.claims import asks_for_gpus, claiming_job, free_nodes
from rackwise_cli.launch.holding import released_on_failure
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.workload import Accel, Command
from rackwise_cli.syntax import Argument, Option
from rackwise_server.commands import command


@command()
def create(
    client: PatientHere,
    name: Annotated[str, Argument(metavar="NAME", help="The container's name.")],
    image: Annotated[str, Option(help="Its image, whose runtime label is held only while it runs.")],
    options: JobOptions,
    command: Command = None,
    accel: Accel = None,
    engine_option: Annotated[
        list[str] | None,
        Option("--engine-option", "-O", metavar="OPTION", help="For the engine's create, such as -O=--tty."),
    ] = None,
) -> None:
    """Create a container with accelerators on this host, to start, stop and remove with its engine.

    Example: rackwise create web --image myapp --accel cuda:12.4 && podman start web
    """
    import asyncio

    from rackwise_node.containers.engine import Engine
    from rackwise_node.containers.limits import own_limits

    check_image("--image", image)
    flags = accelerators.from_flags(accel)
    nodes, engine = free_nodes(client, name, options), client.call(pb.GetEngineRequest())
    store = Engine(engine.command)
    found = asyncio.run(store.image(image)) or asyncio.run(store.pull(image))
    labelled = accelerators.from_label(found.labels.get(accelerators.LABEL, ""), flags)
    booked: list[Allocation] = []
    with released_on_failure(client, booked):
        request = _book(client, name, nodes, options, flags, labelled, booked)
        device = client.call(request).accelerator.cdi_device
        limits = own_limits(booked[-1].job, booked[-1].shards[0])
        own = [f"--name={name}", f"--device={device}", *limits, *engine.container_options]
        own += [each.removeprefix("=") for each in engine_option or ()]  # A short option's value keeps the =.
        if subprocess.run([*engine.command, "create", *own, image, *(command or ())], check=False).returncode:
            client.call(pb.DeleteAcceleratorRequest(name=name))
            raise FailedPreconditionError("the engine did not create the container, so nothing stays booked")


def _book(
    client: Client,
    name: str,
    nodes: Sequence[str],
    options: JobOptions,
    flags: Mapping[str, Runtime],
    labelled: Mapping[str, Runtime],
    booked: list[Allocation],
) -> pb.CreateAcceleratorRequest:
    """The two claims are planned as one job, so that the first does not take the only device that suits the second."""
    job_id, keeps_gpus = f"container-{nodes[0]}-{name}", asks_for_gpus(options)
    whole = claiming_job(options, job_id, LIFETIME_CONTAINER, {**labelled, **flags}, keeps_gpus=keeps_gpus)
    (planned,) = client.validate(whole, allowed_nodes=nodes).shards
    request = pb.CreateAcceleratorRequest(node=planned.node, name=name, of_one_container=True)
    persistent, running = accelerators.divided(whole, labelled.keys(), planned)
    if persistent:
        booked.append(client.allocate(persistent, allowed_nodes=[planned.node]).allocation)
        request.persistent_allocation_id = booked[-1].id
    if running:
        running.id, running.lifetime = f"{job_id}-running", LIFETIME_CONTAINER_RUN
        booked.append(client.allocate(running, allowed_nodes=[planned.node]).allocation)
        request.running_allocation_id = booked[-1].id
    return request
