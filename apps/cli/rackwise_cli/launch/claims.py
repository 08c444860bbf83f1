"""The job behind an accelerator, and the nodes that may have it."""

from collections.abc import Mapping

from rackwise import Client, FailedPreconditionError, InvalidArgumentError, Job
from rackwise.facts.accelerators import check_accelerator_name
from rackwise.facts.runtimes import Runtime
from rackwise.v1.job_pb2 import Lifetime
from rackwise_cli.launch import accelerators
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.workload import nodes_here


def claiming_job(
    options: JobOptions, job_id: str, lifetime: "Lifetime.ValueType", wanted: Mapping[str, Runtime], *, keeps_gpus: bool
) -> Job:
    if options.lease or options.requeue or (options.nodes or 1) > 1:
        raise InvalidArgumentError(
            "--lease, --requeue and --nodes do not apply; for several nodes, allocate and use --job"
        )
    job = accelerators.with_accelerators(options.job(job_id), wanted, keeps_gpus=keeps_gpus)
    job.lifetime = lifetime
    return job


def asks_for_gpus(options: JobOptions) -> bool:
    return bool(options.gpus or options.uuid)


def free_nodes(client: Client, name: str, options: JobOptions) -> list[str]:
    """Before anything is booked: the same job again would be the allocation of the accelerator that has the name."""
    check_accelerator_name("the name", name)
    nodes = nodes_here(client, options.node)
    if any(each.name == name for each in client.list_accelerators()):
        raise FailedPreconditionError(f"this host already has an accelerator named {name}")
    return nodes
