"""Commands that set GPUs aside for a time."""

from typing import Annotated

from rackwise.text import enum_word
from rackwise.v1 import reservation_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import DryRun, OnlyTenant, Output
from rackwise_cli.output import Format, local_time, print_json, print_table, printable, show
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import TIME, Time

reservations = Group("reservations", "GPUs that are set aside for a time. Example: rackwise reservations")

Id = Annotated[str, Argument(metavar="RESERVATION", help="Your name for the reservation.")]
Owner = Annotated[str, Option("--tenant", help="The tenant that it is for.")]


@reservations.command("list")
def list_reservations(
    client: Connected,
    tenant: OnlyTenant = "",
    everything: Annotated[bool, Option("--all", help="Past ones too.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the reservations. Example: rackwise reservations list --all"""
    found = list(client.list_reservations(tenant=tenant, include_past=everything))
    if output is Format.JSON:
        print_json(pb.ListReservationsResponse(reservations=found), always=["reservations"])
        return
    rows = [
        (each.tenant, each.id, enum_word(each, "state"), each.pool, _cards(each), *_times(each))
        for each in sorted(found, key=lambda each: each.start_time.seconds)
    ]
    print_table(("tenant", "id", "state", "pool", "gpus", "start", "end"), rows, "No reservations.")


@reservations.command()
def create(
    client: Connected,
    name: Id,
    gpus: Annotated[int, Option(help="How many.")],
    model: Annotated[str, Option(help="Of which model.")],
    end: Annotated[Time, Option(value=TIME, help="A time, such as '2027-01-05 20:00', or a length, such as 2h.")],
    start: Annotated[Time | None, Option(value=TIME, help="A time, or a delay such as 30m. [default: now]")] = None,
    tenant: Owner = "",
    pool: Annotated[str, Option(help="The pool to take them from. [default: default]")] = "",
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Set GPUs aside. Example: rackwise reservations create demo --gpus 4 --model H100 --start 3h --end 2h"""
    start_time = start.after() if start else None
    end_time = end.after(start_time)
    made = client.create_reservation(
        name,
        gpus=gpus,
        model=model,
        start=start_time,
        end=end_time,
        tenant=tenant,
        pool=pool,
        validate_only=dry_run,
    )
    state = "could be made" if dry_run else f"is {enum_word(made, 'state')}"
    show(output, pb.CreateReservationResponse(reservation=made), _describe(made, state))


@reservations.command()
def cancel(client: Connected, name: Id, tenant: Owner = "", output: Output = Format.TABLE) -> None:
    """End a reservation now. Its jobs go on. Example: rackwise reservations cancel demo --tenant acme"""
    found = client.cancel_reservation(name, tenant=tenant)
    state = f"is {enum_word(found, 'state')}"
    show(output, pb.CancelReservationResponse(reservation=found), _describe(found, state))


def _cards(reservation: pb.Reservation) -> str:
    lost = len(reservation.lost_device_uuids)
    notes = ["simulated"] * reservation.simulated + [f"{lost} out of service"] * bool(lost)
    return f"{reservation.gpus} x {reservation.model}" + f" ({', '.join(notes)})" * bool(notes)


def _times(reservation: pb.Reservation) -> tuple[str, str]:
    return local_time(reservation.start_time), local_time(reservation.end_time)


def _describe(reservation: pb.Reservation, state: str) -> str:
    start, end = _times(reservation)
    return printable(f"{reservation.tenant}/{reservation.id} {state}: {_cards(reservation)}, from {start} to {end}")
