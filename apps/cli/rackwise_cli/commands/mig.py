"""Commands for MIG: each card's slots, drawn, and fixed layouts."""

from typing import Annotated

from rackwise.v1 import mig_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import OnlyNode, Output, Uuid
from rackwise_cli.output import Format, print_json, print_table, show
from rackwise_cli.syntax import Argument, Group

mig = Group("mig", "Each card's MIG slots, and fixed layouts. Example: rackwise mig")

_DRAWING_WIDTH = 48
_LEGEND = "[3g###] held   [3g   ] idle   [3g!!!] in foreign use   .... free"


@mig.command("list")
def list_mig(client: Connected, node: OnlyNode = "", output: Output = Format.TABLE) -> None:
    """Draw each card's MIG slots. Example: rackwise mig list --node r01-n1"""
    cards = list(client.list_mig_cards(node=node))
    if output is Format.JSON:
        print_json(pb.ListMigCardsResponse(cards=cards), always=["cards"])
        return

    def row(card: pb.MigCard) -> tuple[str, ...]:
        held = ", ".join(
            f"{slot.profile}@{slot.start} {slot.tenant}/{slot.job_id}" for slot in card.slots if slot.job_id
        )
        notes = [
            "simulated" * card.simulated,
            f"fixed at {card.fixed_profile}" * bool(card.fixed_profile),
            card.obstacle,
        ]
        return card.device_uuid, card.node, card.model, draw(card), held, "; ".join(filter(None, notes))

    print_table(("uuid", "node", "model", "slots", "held", "notes"), map(row, cards), "No card has MIG.")
    if cards:
        print(f"\n{_LEGEND}")


def draw(card: pb.MigCard) -> str:
    """An idle instance that is in the way of a booked one is about to go, so it is left out."""
    cell = max(_DRAWING_WIDTH // card.positions, 4)
    line, drawn = ["."] * (cell * card.positions), set[int]()
    for slot in sorted(
        card.slots, key=lambda each: (not (each.job_id or each.foreign), each.profile != card.fixed_profile)
    ):
        if drawn.isdisjoint(positions := range(slot.start, slot.start + slot.size)):
            drawn.update(positions)
            fill = "!" if slot.foreign else "#" if slot.job_id else " "
            text = slot.profile.partition(".")[0].ljust(cell * slot.size - 2, fill)
            line[cell * slot.start : cell * positions.stop] = f"[{text}]"
    return "".join(line)


@mig.command()
def partition(
    client: Connected,
    uuid: Uuid,
    profile: Annotated[str, Argument(help="Such as 2g.20gb, or small, medium, large or full.")],
    output: Output = Format.TABLE,
) -> None:
    """Fix an idle card at as many instances of one profile as fit. Example: rackwise mig partition GPU-5f2a... small"""
    layout = client.partition_device(uuid, profile)
    show(
        output, pb.PartitionDeviceResponse(layout=layout), f"{uuid} is fixed at {len(layout.starts)} x {layout.profile}"
    )


@mig.command()
def reset(client: Connected, uuid: Uuid, output: Output = Format.TABLE) -> None:
    """Remove a card's fixed layout. Example: rackwise mig reset GPU-5f2a..."""
    response = client.reset_partition(uuid)
    show(
        output,
        response,
        f"{uuid} {'is laid out on demand again' if response.HasField('layout') else 'had no fixed layout'}",
    )
