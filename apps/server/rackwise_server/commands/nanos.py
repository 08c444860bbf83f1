"""The command that stages a unikernel with a GPU."""

import re
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise.v1.workload_pb2 import PrepareMachineRequest, PrepareMachineResponse
from rackwise_cli.connection import Server, Socket, connect_patiently
from rackwise_cli.lookup import find_job
from rackwise_cli.options.shared import Tenant
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import SIZE
from rackwise_server.commands import command


class Target(StrEnum):
    """Where a Nanos unikernel will run: on this host, or in a cloud."""

    ONPREM = "onprem"
    GCP = "gcp"
    AWS = "aws"


# The options that each target needs. Any other of these is refused.
_NEEDED = {
    Target.ONPREM: ("--job",),
    Target.GCP: ("--gpu-type", "--flavor", "--project", "--zone", "--bucket"),
    Target.AWS: ("--flavor", "--zone", "--bucket"),
}


@command()
def nanos(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="The program that the unikernel runs.")],
    klib: Annotated[Path, Option(help="The gpu_nvidia klib, or the tree that it was built in.")],
    driver: Annotated[Path, Option(metavar="FOLDER", help="The folder that NVIDIA's .run file extracts with -x.")],
    cuda: Annotated[
        str, Option(metavar="VERSION", help="The CUDA version that the program is built with, such as 12.2.")
    ],
    out: Annotated[Path, Option("--into", metavar="FOLDER", help="The folder to make.")],
    arguments: Annotated[list[str] | None, Argument(metavar="ARGUMENT", help="The program's own, after --.")] = None,
    target: Annotated[Target, Option(help="Where it will run.")] = Target.ONPREM,
    job: Annotated[str, Option(help="On premises: the job whose cards it gets, on this host.")] = "",
    gpu_type: Annotated[str, Option(help="On GCP, such as nvidia-tesla-t4.")] = "",
    gpus: Annotated[int | None, Option(min=1, max=16, help="On GCP, how many. [default: 1]")] = None,
    flavor: Annotated[str, Option(help="The machine type, such as n1-standard-1 or g4dn.xlarge.")] = "",
    project: Annotated[str, Option(help="On GCP, the project.")] = "",
    zone: Annotated[str, Option(help="The cloud's zone.")] = "",
    bucket: Annotated[str, Option(help="The bucket that ops uploads the image to.")] = "",
    host_memory: Annotated[int, Option(value=SIZE, help="On premises, the unikernel's memory.")] = 2048,
    tenant: Tenant = "",
    socket: Socket = None,
    server: Server = None,
) -> None:
    """Stage a Nanos unikernel with a GPU, and print the ops commands that run it.

    Example: rackwise nanos ./infer --klib gpu-nvidia --driver NVIDIA-535.113.01 --cuda 12.2 --job uni --into stage
    """
    from rackwise_node.drivers.nanos import staging
    from rackwise_node.drivers.nanos.versions import aws_card

    given = {
        "--job": job,
        "--gpu-type": gpu_type,
        "--flavor": flavor,
        "--project": project,
        "--zone": zone,
        "--bucket": bucket,
    }
    if missing := [flag for flag in _NEEDED[target] if not given[flag]]:
        raise InvalidArgumentError(f"--target {target} needs {', '.join(missing)}")
    if extra := [flag for flag in given if given[flag] and flag not in _NEEDED[target]] + ["--gpus"] * bool(
        gpus and target is not Target.GCP
    ):
        raise InvalidArgumentError(f"--target {target} does not take {', '.join(extra)}")
    if not re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}(\.[0-9]{1,4})?", cuda):
        raise InvalidArgumentError(f"--cuda is {quoted(cuda)}; write a version such as 12.2")
    if (out := out.resolve()).exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InvalidArgumentError(f"--into is {out}, which exists and is not an empty folder")
    cloud = {"ProjectID": project, "Zone": zone, "BucketName": bucket, "Flavor": flavor}
    unikernel = staging.Unikernel(
        program,
        klib,
        driver,
        tuple(map(int, cuda.split("."))),
        staging.Target(target),
        [(aws_card(flavor) if target is Target.AWS else gpu_type, "")] * (gpus or 1),
        arguments or (),
        host_memory,
        {key: value for key, value in cloud.items() if value},
    )
    machine = PrepareMachineResponse()
    if target is Target.ONPREM:
        with connect_patiently(server, socket) as client:
            request = PrepareMachineRequest(allocation_id=find_job(client, job, tenant).id, validate_only=True)
            unikernel = replace(unikernel, cards=_cards_that_ops_takes(client.call(request)))
            staging.files_of(unikernel)  # Before any card is bound.
            request.validate_only = False
            _cards_that_ops_takes(machine := client.call(request))
    staging.stage(unikernel, out)
    print("\n".join(staging.commands(unikernel, out, machine.environment)))


def _cards_that_ops_takes(machine: PrepareMachineResponse) -> list[tuple[str, str]]:
    from rackwise_node.drivers.nanos.versions import check_ops_would_pick

    check_ops_would_pick([card.pci_addresses[0] for card in machine.cards], list(machine.vfio_display_addresses))
    return [(card.model, card.architecture) for card in machine.cards]
