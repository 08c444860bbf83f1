"""The command that says why."""

from dataclasses import replace
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.v1.scheduler_pb2 import ExplainResponse
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import find_job, label_warnings
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, printable, show, warn
from rackwise_cli.syntax import Argument, command
from rackwise_cli.text import allocation_text

_TRIAL_ID = "trial"


@command()
def explain(
    client: Connected,
    options: JobOptions,
    name: Annotated[
        str | None, Argument(metavar="JOB", help="A job that was asked for. Left out, the options describe one to try.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Say why a job waits or went where it did, or where one would go. Example: rackwise explain --gpus 8"""
    if name is not None and replace(options, tenant="") != JobOptions():
        raise InvalidArgumentError("give either a job that was granted, or the options of a job to try")
    if name is None:
        warn(*label_warnings(client, options.prefer_within))
        response = client.explain(options.job(_TRIAL_ID), allowed_nodes=options.node or ())
    else:
        response = client.explain(find_job(client, name, options.tenant))
    show(output, response, _describe(response))
    if response.reason and not response.allocation.id:
        raise SystemExit(1)


def _describe(response: ExplainResponse) -> str:
    explanation = response.explanation
    lines = (
        allocation_text.describe(response.allocation).splitlines()
        if response.HasField("allocation")
        else [response.message]
    )
    if not explanation.nodes and any(each.reason != "NO_NODES" for each in explanation.rejections):
        return "\n".join(map(printable, lines))  # A limit refused it, whatever the node.
    when = " when it was granted" if response.allocation.id and response.allocation.shards else ""
    refused = sum(rejection.nodes for rejection in explanation.rejections)
    lines += ["", f"Of {explanation.nodes} nodes{when}, {refused} would not do{':' if refused else '.'}"]
    for rejection in explanation.rejections:
        helps = ["waiting"] * rejection.waiting_could_help + ["evicting"] * rejection.evicting_could_help
        lines.append(
            f"{rejection.nodes:>6}  {rejection.reason}" + (f" ({' or '.join(helps)} could help)" if helps else "")
        )
        lines += [f"          {example}" for example in (rejection.message, *rejection.more_examples)]
    return "\n".join(map(printable, lines))
