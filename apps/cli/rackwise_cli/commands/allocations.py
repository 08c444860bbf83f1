"""Commands that ask for GPUs, give them back, and show who has them."""

import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

from rackwise import Allocation, Client
from rackwise.launchers import DEVICE_VARIABLES
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING, AllocationState
from rackwise_cli.connection import Connected, ConnectedHere
from rackwise_cli.launch.mps import require_mps_reach
from rackwise_cli.launch.signals import Aside, leaving_in_order
from rackwise_cli.lookup import find_job, label_warnings
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.shared import (
    DryRun,
    Grace,
    JobOrAllocation,
    LocalNode,
    OnlyNode,
    OnlyTenant,
    OnlyUser,
    Output,
    Reason,
    Tenant,
    Wait,
    WaitTimeout,
)
from rackwise_cli.output import Format, show, show_list, warn
from rackwise_cli.syntax import Argument, Group, Option, command
from rackwise_cli.text import allocation_text
from rackwise_cli.text.allocation_text import show_allocation

allocations = Group("allocations", "The jobs that hold GPUs, or wait for them. Example: rackwise allocations")


@command()
def allocate(
    client: Connected,
    job_id: Annotated[str, Argument(metavar="ID", help="Your id for the job.")],
    options: JobOptions,
    dry_run: DryRun = False,
    queue: Annotated[bool, Option("--queue", help="If it cannot start, leave it in the queue, and return.")] = False,
    wait: Wait = False,
    wait_timeout: WaitTimeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Book GPUs for a job.

    Example: rackwise allocate train --gpus 2 --model H100
    Example: rackwise allocate notebook --memory 20GiB --max-duration 2h --wait
    """
    job, allowed_nodes = options.job(job_id), options.node or ()
    warn(*label_warnings(client, job.prefer_within))
    wait = wait or (wait_timeout is not None and not queue)
    if dry_run:
        show_allocation(output, client.validate(job, allowed_nodes=allowed_nodes, queue=queue or wait))
    elif queue or wait:
        enqueue = partial(client.enqueue, job, allowed_nodes=allowed_nodes, timeout=wait_timeout)
        show_allocation(output, _waited(client, enqueue) if wait else enqueue())
    else:
        show_allocation(output, client.allocate(job, allowed_nodes=allowed_nodes).allocation)


def _waited(client: Client, enqueue: Callable[[], Allocation]) -> Allocation:
    """A signal takes the job out of the queue, even one that comes while the request is on its way."""
    with leaving_in_order():
        booking = Aside(enqueue)
        try:
            if (allocation := booking.result()).state == ALLOCATION_STATE_PENDING:
                print(allocation_text.describe(allocation), file=sys.stderr)
            return Aside(partial(client.wait, allocation)).result().allocation
        except SystemExit:
            Aside(partial(client.release, booking.result(), final=True)).result()
            raise


@command()
def renew(client: Connected, name: JobOrAllocation, tenant: Tenant = "", output: Output = Format.TABLE) -> None:
    """Start a job's lease afresh. Example: rackwise renew train"""
    show_allocation(output, client.renew(find_job(client, name, tenant)))


@command()
def evict(
    client: Connected,
    name: JobOrAllocation,
    tenant: Tenant = "",
    reason: Reason = "",
    grace: Grace = None,
    output: Output = Format.TABLE,
) -> None:
    """Tell a job to stop, and end it after its grace. Example: rackwise evict train --grace 5m"""
    show_allocation(output, client.evict(find_job(client, name, tenant), reason=reason, grace=grace))


@command()
def prepare(
    client: ConnectedHere,
    name: JobOrAllocation,
    tenant: Tenant = "",
    node: LocalNode = "",
    output: Output = Format.TABLE,
) -> None:
    """On the granted host, claim a job's GPUs and print its variables.

    Example: vars=$(rackwise prepare train) && eval "$vars" && python train.py
    """
    response = client.prepare_shard(find_job(client, name, tenant), node=node)
    require_mps_reach(response.environment)
    exports = [f"export {key}={shlex.quote(value)}" for key, value in sorted(response.environment.items())]
    left_over = [f"unset {key}" for key in DEVICE_VARIABLES if key in os.environ and key not in response.environment]
    show(output, response, "\n".join((*left_over, *exports)))


@allocations.command("list")
def list_allocations(
    client: Connected,
    tenant: OnlyTenant = "",
    user: OnlyUser = "",
    node: OnlyNode = "",
    everything: Annotated[bool, Option("--all", help="Released ones too.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List who holds what. Example: rackwise allocations list --tenant acme"""
    states = AllocationState.values()[1:] if everything else ()
    found = client.list_allocations(tenant=tenant, user=user, node=node, states=states)
    response = pb.ListAllocationsResponse(allocations=found)
    show_list(output, response, allocation_text.COLUMNS, allocation_text.row, "No allocations.")


@allocations.command("show")
def show_one(client: Connected, name: JobOrAllocation, tenant: Tenant = "", output: Output = Format.TABLE) -> None:
    """Show one job's state and GPUs. Example: rackwise allocations show train"""
    show_allocation(output, find_job(client, name, tenant))
