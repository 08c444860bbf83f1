"""Commands that show pools, and change them. `rackwise apply` sets them from a file."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated

from rackwise import Client, InvalidArgumentError, NotFoundError
from rackwise.errors import missing
from rackwise.facts.names import nearest, quoted
from rackwise.patches import patches_between
from rackwise.v1 import pool_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.lookup import is_device
from rackwise_cli.options.pool import PoolOptions
from rackwise_cli.options.shared import DryRun, NodesOrUuids, Output
from rackwise_cli.output import Format, print_json, print_table, show, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.text import pool_text

pools = Group("pools", "Sets of GPUs, and the terms on which they are shared. Example: rackwise pools")

PoolName = Annotated[str, Argument(metavar="POOL", help="The pool's name.")]
ReleaseGpus = Annotated[bool, Option(help="GPUs that leave a private or restricted pool may go to a more open one.")]


@pools.command("list")
def list_pools(client: Connected, output: Output = Format.TABLE) -> None:
    """List the pools. Example: rackwise pools list"""
    found = list(client.list_pools())
    if output is Format.JSON:
        print_json(pb.ListPoolsResponse(pools=found))
        return

    print_table(pool_text.COLUMNS, map(pool_text.row, found))
    for status in (each for each in found if each.withheld_nodes):
        warn(pool_text.withheld(status))


@pools.command("show")
def show_pool(client: Connected, name: PoolName, output: Output = Format.TABLE) -> None:
    """Show one pool's terms, and all that it names. Example: rackwise pools show training"""
    status = _statuses(client, name)[name]
    if output is Format.JSON:
        print_json(status)
        return
    print_table(pool_text.COLUMNS, [pool_text.row(status)])
    for label, names in (
        ("Nodes", status.pool.nodes),
        ("GPUs", status.pool.device_uuids),
        ("Withheld", status.withheld_nodes),
    ):
        if names:
            print(f"\n{label}: {' '.join(names)}")


@pools.command("set")
def set_pool(
    client: Connected,
    name: PoolName,
    terms: PoolOptions,
    release_gpus: ReleaseGpus = False,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Make a pool, or change the terms that are named and leave the rest.

    Example: rackwise pools set notebooks -l rack=r02 --sharing-ratio 4 --time-quantum 50ms
    """
    pool = next((each.pool for each in client.list_pools() if each.pool.name == name), pb.Pool(name=name))
    terms.change(changed := deepcopy(pool))
    if terms.time_quantum_ms:
        pool.ClearField("time_quantum_ms")  # Sent even if it is as stored, or a new optimization would reset it.
    _apply(client, [(pool, changed)], output, released=[name] * release_gpus, dry_run=dry_run)


@pools.command()
def remove(client: Connected, name: PoolName, release_gpus: ReleaseGpus = False, output: Output = Format.TABLE) -> None:
    """Remove a pool that has no jobs. Its GPUs return to the default one. Example: rackwise pools remove training"""
    _statuses(client, name)
    request = pb.ApplyPoolsRequest(removed_names=[name], released=[name] * release_gpus)
    _show(output, client.call(request))


@pools.command()
def add(client: Connected, name: PoolName, members: NodesOrUuids, output: Output = Format.TABLE) -> None:
    """Move nodes or GPUs into a pool. Their jobs stay. Example: rackwise pools add training r01-n3"""
    before, changed = _pools(client, name), {name}
    known = deepcopy(before)
    for member in members:
        field = "device_uuids" if is_device(client, member) else "nodes"
        if field == "nodes":
            client.get_node(member)
        for pool in known.values():
            if member in getattr(pool, field):
                getattr(pool, field).remove(member)
                changed.add(pool.name)
        getattr(known[name], field).append(member)
    _apply(client, [(before[each], known[each]) for each in sorted(changed)], output)


@pools.command()
def drop(client: Connected, name: PoolName, members: NodesOrUuids, output: Output = Format.TABLE) -> None:
    """Take nodes or GPUs out of a pool that names or withholds them. Example: rackwise pools drop training r01-n3"""
    known = _pools(client, name)
    before = deepcopy(known[name])
    withheld = {node for each in client.list_pools() if each.pool.name == name for node in each.withheld_nodes}
    for member in dict.fromkeys(members):
        names = next((each for each in (known[name].nodes, known[name].device_uuids) if member in each), None)
        if names is not None:
            names.remove(member)
        elif member not in withheld:
            raise NotFoundError(
                f"pool {name} does not name {quoted(member)}; if it joins by the selector, relabel its node"
            )
    _apply(client, [(before, known[name])], output, released=members)


def _statuses(client: Client, name: str) -> dict[str, pb.PoolStatus]:
    """All the pools, once the named one is known to be among them."""
    known = {status.pool.name: status for status in client.list_pools()}
    if name not in known:
        raise missing("pool", f"there is no pool {quoted(name)}{nearest(name, known)}")
    return known


def _pools(client: Client, name: str) -> dict[str, pb.Pool]:
    if name == "default":
        raise InvalidArgumentError(
            "the default pool has whatever is in no other; use `rackwise pools drop` on that one"
        )
    return {key: status.pool for key, status in _statuses(client, name).items() if key != "default"}


def _apply(
    client: Client,
    changes: list[tuple[pb.Pool, pb.Pool]],
    output: Format,
    *,
    released: Sequence[str] = (),
    dry_run: bool = False,
) -> None:
    """Sending more than the changed fields would undo what anyone has done since the pools were listed."""
    pools, resets = patches_between(changes)
    request = pb.ApplyPoolsRequest(pools=pools, resets=resets, released=released, validate_only=dry_run)
    _show(output, client.call(request), dry_run=dry_run, released=released)


def _show(
    output: Format, response: pb.ApplyPoolsResponse, *, released: Sequence[str] = (), dry_run: bool = False
) -> None:
    otherwise = f"Nothing of {', '.join(released)} is withheld any longer." if released else "Nothing changed."
    lines = [*map(pool_text.describe_difference, response.differences)] or [otherwise]
    show(output, response, "\n".join(lines + ["Dry run: nothing was changed."] * dry_run))
    warn(*response.warnings)
