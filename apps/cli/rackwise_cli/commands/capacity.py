"""Commands that show how a pool is divided, and take its owner's load."""

from typing import Annotated

from rackwise import units
from rackwise.facts.names import check_range
from rackwise.limits import MAX_AMOUNT_ASKED
from rackwise.text import enum_word
from rackwise.v1 import capacity_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, local_time, print_json, print_table, show
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import GPUS, RATIO

capacity = Group("capacity", "How a pool is divided between classes and outside work. Example: rackwise capacity")

Pool = Annotated[str, Option(help="The pool.")]


@capacity.command("show")
def show_capacity(client: Connected, pool: Pool = "default", output: Output = Format.TABLE) -> None:
    """Show what each class, and outside work, can get of a pool. Example: rackwise capacity show --pool training"""
    found = client.get_capacity(pool)
    if output is Format.JSON:
        print_json(found)
        return
    print(
        f"Pool {pool}: {found.usable_gpus} usable GPUs of {found.pool.total_devices}, {found.pool.available_devices} "
        f"idle, {found.reserved_gpus} under a reservation. {units.format_mib(found.free_memory_mib)} of "
        f"{units.format_mib(found.total_memory_mib)} free. {found.queued_jobs} jobs wait.\n"
    )
    rows = [
        (
            enum_word(each, "workload_class"),
            *map(units.format_gpus, (each.reserved_gpu_milli, each.used_gpu_milli)),
            _available(each),
        )
        for each in found.classes
    ]
    print_table(("class", "reserved", "used", "available"), rows)
    used, limit = map(units.format_gpus, (found.external_used_gpu_milli, found.external_limit_gpu_milli))
    print(f"\nExternal work holds {used} of at most {limit} GPUs, and is offered {_offer(found.offer)}.")
    if found.HasField("owner_load"):
        print(_load(found.owner_load))


@capacity.command()
def offer(
    client: Connected,
    pool: Pool = "default",
    tenant: Annotated[str, Option(help="Within this tenant's quota and reservations.")] = "",
    output: Output = Format.TABLE,
) -> None:
    """Show only what external jobs could get now. Example: rackwise capacity offer"""
    found = client.get_offer(pool, tenant=tenant)
    show(output, pb.GetOfferResponse(offer=found), _offer(found))


@capacity.command()
def check(
    client: Connected,
    gpu_milli: Annotated[int, Argument(value=GPUS, help="Such as 4 or 0.5.")],
    batch: Annotated[bool, Option("--batch", help="For batch work, not interactive.")] = False,
    pool: Pool = "default",
    output: Output = Format.TABLE,
) -> None:
    """Say whether the class rule admits a request, and why. Example: rackwise capacity check 4 --batch"""
    check_range("GPUS, in thousandths,", gpu_milli, MAX_AMOUNT_ASKED, 1)
    ruling = client.check_class(gpu_milli, batch=batch, pool=pool)
    show(output, ruling, f"{'Admitted' if ruling.admitted else 'Refused'}, {ruling.reason}: {ruling.message}")
    if not ruling.admitted:
        raise SystemExit(1)


@capacity.command()
def load(
    client: Connected,
    ratio: Annotated[float, Argument(metavar="LOAD", value=RATIO, help="From 0 to 1, or a percentage.")],
    pool: Pool = "default",
    output: Output = Format.TABLE,
) -> None:
    """Report how busy the pool's owner is. Example: rackwise capacity load 85%"""
    response = pb.ReportOwnerLoadResponse(owner_load=client.report_owner_load(ratio, pool=pool))
    show(output, response, _load(response.owner_load))


def _available(of_class: pb.ClassCapacity) -> str:
    in_shares = f" ({units.format_gpus(of_class.available_gpu_milli)} in shares)"
    return f"{of_class.available_gpus}" + in_shares * bool(of_class.available_gpu_milli % 1000)


def _offer(found: pb.Offer) -> str:
    return f"{found.gpus} GPU{'s' * (found.gpus != 1)} with {units.format_mib(found.memory_mib)}"


def _load(found: pb.OwnerLoad) -> str:
    return f"The owner of pool {found.pool} has had a load of {found.load:g} since {local_time(found.change_time)}."
