"""Commands by which operators change nodes and devices."""

from typing import Annotated

from rackwise import Client
from rackwise.v1 import inventory_pb2, maintenance_pb2
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import is_device
from rackwise_cli.options.shared import Grace, NodeName, Output, Reason, Uuid, pairs
from rackwise_cli.output import Format, local_time, show, show_list, warn, warn_unless_enforced
from rackwise_cli.syntax import Argument, Option, command

Target = Annotated[str, Argument(metavar="NODE|UUID", help="A node's name, or a GPU's id.")]


@command()
def label(
    client: Connected,
    name: NodeName,
    labels: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="The labels to set. KEY= hides the node's own.")
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="KEY", help="Forget a label set here; repeat it.")] = None,
    force: Annotated[
        bool, Option("--force", help="Even if the node leaves a budget or a hold, or is in another domain's twin.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Set labels that win over the node's own. Example: rackwise label r01-n1 rack=r02 pdu=p3,p4"""
    wanted = pairs("a label", labels)
    response = client.label_node(name, wanted, remove=remove or (), force=force)
    now = " ".join(f"{key}={value}" for key, value in sorted(response.node.labels.items()))
    show(output, response, f"{name}: {now or 'no labels'}")
    warn(*response.warnings)
    warn_unless_enforced(enforced=response.enforced)


@command()
def offline(
    client: Connected,
    target: Annotated[
        str | None, Argument(metavar="NODE|UUID", help="A node's name, or a GPU's id. Left out, lists what is offline.")
    ] = None,
    reason: Reason = "",
    drain: Annotated[bool, Option("--drain", help="Evict the jobs that hold it.")] = False,
    grace: Grace = None,
    output: Output = Format.TABLE,
) -> None:
    """Keep new work off a node or a GPU. Example: rackwise offline r01-n1 --drain --reason 'new fan'"""
    if target is None:
        _list_marks(client, output)
        return
    node, device = (None, target) if is_device(client, target) else (target, None)
    response = client.take_offline(node=node, uuid=device, reason=reason, drain=drain, grace=grace)
    draining = response.draining_allocation_ids
    show(output, response, f"{target} is offline" + (f"; draining {', '.join(draining)}" if draining else ""))


def _list_marks(client: Client, output: Format) -> None:
    def row(mark: maintenance_pb2.OfflineMark) -> tuple[str, ...]:
        return mark.node or mark.device_uuid, local_time(mark.create_time), mark.actor, mark.reason

    response = maintenance_pb2.ListOfflineMarksResponse(marks=client.list_offline_marks())
    show_list(output, response, ("target", "since", "by", "reason"), row, "Nothing is offline.")


@command()
def online(client: Connected, target: Target, output: Output = Format.TABLE) -> None:
    """Remove an offline mark. It never heals or frees a GPU. Example: rackwise online r01-n1"""
    node, device = (None, target) if is_device(client, target) else (target, None)
    response = client.bring_online(node=node, uuid=device)
    show(output, response, f"{target} {'is online' if response.HasField('mark') else 'had no offline mark'}")


@command()
def retire(client: Connected, target: Target, output: Output = Format.TABLE) -> None:
    """Take a node or a GPU out of the fleet, keeping its history. Example: rackwise retire r01-n1"""
    response = client.retire_device(target) if is_device(client, target) else client.retire_node(target)
    show(output, response, f"{target} is retired")
    warn_unless_enforced(enforced=response.enforced)


@command()
def restore(
    client: Connected,
    target: Target,
    force: Annotated[bool, Option("--force", help="Even if its labels put it in another domain's twin.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Take a retired node or GPU back into the fleet. Example: rackwise restore r01-n1"""
    if is_device(client, target):
        device = inventory_pb2.RestoreDeviceResponse(device=client.restore_device(target))
        show(output, device, f"{target} takes work again once its node reports it")
    else:
        node = inventory_pb2.RestoreNodeResponse(node=client.restore_node(target, force=force))
        show(output, node, f"{target} takes work again once it reports")


@command()
def clear_quarantine(client: Connected, uuid: Uuid, output: Output = Format.TABLE) -> None:
    """End a GPU's quarantine, once it is repaired. Example: rackwise clear-quarantine GPU-5f2a..."""
    before = client.get_device(uuid)
    response = inventory_pb2.ClearQuarantineResponse(device=client.clear_quarantine(before))
    cleared = f"{uuid} is cleared of: {before.health_reason}. It takes work again after a good reading and a check."
    show(output, response, cleared if before.fault_id else f"{uuid} is not quarantined")
