"""Commands that size a service, and say where it answers."""

from typing import Annotated

from rackwise import Client, InvalidArgumentError, Submission
from rackwise.limits import MAX_REPLICAS
from rackwise.v1 import submission_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output, Tenant
from rackwise_cli.output import Format, print_json, printable, show, show_list
from rackwise_cli.submitted import find_submitted
from rackwise_cli.syntax import Argument, Option, command
from rackwise_cli.text import job_text

Service = Annotated[str, Argument(metavar="JOB", help="A service's name, or TENANT/NAME.")]


@command()
def scale(
    client: Connected,
    name: Service,
    replicas: Annotated[int, Argument(metavar="N", min=0, max=MAX_REPLICAS, help="How many replicas it keeps.")],
    tenant: Tenant = "",
    output: Output = Format.TABLE,
) -> None:
    """Set a service's number of replicas. Example: rackwise scale web 5"""
    scaled = client.scale_submission(_service(client, name, tenant), replicas)
    show(output, pb.ScaleSubmissionResponse(submission=scaled), job_text.summary(scaled))


@command()
def endpoints(
    client: Connected,
    name: Service,
    watch: Annotated[bool, Option("--watch", help="Print all of them on one line, and again at each change.")] = False,
    tenant: Tenant = "",
    output: Output = Format.TABLE,
) -> None:
    """List the addresses of a service's ready replicas. Example: rackwise endpoints web --watch"""
    service = _service(client, name, tenant)
    if not watch:
        found = pb.GetEndpointsResponse(endpoints=client.list_endpoints(service))
        has_check = service.service.HasField("readiness")
        none = "No replica is ready." if has_check else "It has none, since it was given no --port or --ready-path."
        show_list(output, found, ("job", "address", "version"), _row, none)
        return
    for ready in client.watch_endpoints(service):
        if output is Format.JSON:
            print_json(pb.WatchEndpointsResponse(endpoints=ready), one_line=True, always=["endpoints"])
        else:
            print(printable(" ".join(each.address for each in ready)), flush=True)


def _row(endpoint: pb.Endpoint) -> tuple[object, ...]:
    return endpoint.job_id, endpoint.address, endpoint.version


def _service(client: Client, name: str, tenant: str) -> Submission:
    if (found := find_submitted(client, name, tenant)).is_part:
        raise InvalidArgumentError(f"{name} is one job; name the whole of {found.submission.job.id}")
    return found.submission
