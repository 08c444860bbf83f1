"""The command that shows whose turn it is on each GPU."""

from rackwise.v1.workload_pb2 import ListTurnsResponse, Turn
from rackwise_cli.connection import ConnectedHere
from rackwise_cli.options.shared import LocalNode, Output
from rackwise_cli.output import Format, optional, show_list
from rackwise_cli.syntax import command


@command()
def turns(client: ConnectedHere, node: LocalNode = "", output: Output = Format.TABLE) -> None:
    """Show the tasks that take turns on this host's GPUs, and what a switch costs. Example: rackwise turns"""

    def row(turn: Turn) -> tuple[object, ...]:
        state = "idle" if turn.idle else "running" if turn.running else "waiting"
        switches = (optional(turn, field, "{} ms".format) for field in ("last_switch_ms", "mean_switch_ms"))
        had = turn.weight, f"{turn.credit_ms} ms", turn.turns, f"{turn.run_ms / 1000:.1f} s"
        state += ", swapped out" * turn.swapped_out
        return f"{turn.tenant}/{turn.job_id}", state, *had, *switches, ",".join(turn.device_uuids), turn.problem

    response = ListTurnsResponse(turns=client.list_turns(node=node))
    columns = ("job", "state", "weight", "credit", "turns", "ran", "last switch", "mean switch", "gpus", "notes")
    show_list(output, response, columns, row, "No task takes turns on this host.")
