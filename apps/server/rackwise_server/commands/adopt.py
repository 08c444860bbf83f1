"""The command that books a workload which runs already."""

from typing import Annotated

import rackwise
from rackwise import InvalidArgumentError, NotFoundError
from rackwise.v1.scheduler_pb2 import AdoptResponse
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output, Tenant
from rackwise_cli.output import Format, show
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import CORES, SIZE
from rackwise_cli.text import allocation_text
from rackwise_server.commands import command
from rackwise_server.commands.host import PROBE_SECONDS


@command()
def adopt(
    client: Connected,
    job_id: Annotated[str, Argument(metavar="ID", help="The id to book the workload under.")],
    tenant: Tenant,
    uuid: Annotated[list[str] | None, Option(help="A GPU that it runs on; repeat it.")] = None,
    pid: Annotated[int | None, Option(min=1, help="On its host: the GPUs of this process and its children.")] = None,
    memory: Annotated[int | None, Option(value=SIZE, help="Book this much of each card, not all of it.")] = None,
    cpu: Annotated[int | None, Option(value=CORES, help="Cores that it uses.")] = None,
    host_memory: Annotated[int | None, Option(value=SIZE, help="Host memory that it uses.")] = None,
    user: Annotated[str, Option(help="The tenant's user that it belongs to.")] = "",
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
        memory_mib=memory,
        cpu_milli=cpu or 0,
        host_memory_mib=host_memory or 0,
    )
    allocation = client.adopt(job)
    show(output, AdoptResponse(allocation=allocation), allocation_text.describe(allocation))


def _gpus_of(pid: int) -> list[str]:
    from rackwise_node.monitor.gpus_in_use import gpus_used_by

    if not (uuids := gpus_used_by(pid, PROBE_SECONDS)):
        raise NotFoundError(f"neither process {pid} nor any child of it uses a GPU of this host")
    return uuids
