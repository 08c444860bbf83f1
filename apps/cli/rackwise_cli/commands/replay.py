"""The command that runs a trace through the planner."""

import csv
import json
from pathlib import Path
from typing import Annotated

import typer

from rackwise import InvalidArgumentError
from rackwise_cli.options import Output
from rackwise_cli.output import Format

app = typer.Typer()


@app.command()
def replay(
    nodes: Annotated[Path, typer.Option(help="CSV with sn, cpu_milli, memory_mib, gpu and model.")],
    jobs: Annotated[Path, typer.Option(help="CSV with name, cpu_milli, memory_mib, num_gpu, gpu_milli and gpu_spec.")],
    decisions: Annotated[Path | None, typer.Option(help="Where to write name,node,gpus for each job.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Offer each job once to the planner, with no server. Example: rackwise replay --nodes n.csv --jobs j.csv"""
    from rackwise_cli.files.table import as_cell
    from rackwise_cli.files.trace import read_jobs, read_nodes
    from rackwise_scheduler.replay import replay_trace

    fleet, offered = read_nodes(nodes), read_jobs(jobs)
    if decisions and decisions.exists() and (decisions.samefile(nodes) or decisions.samefile(jobs)):
        raise InvalidArgumentError(f"--decisions would overwrite the input {decisions}")
    placements = replay_trace(fleet, [demand for _, demand in offered])
    if decisions:
        rows = [("name", "node", "gpus")]
        for (name, _), placement in zip(offered, placements, strict=True):
            indexes = "|".join(share.uuid.rpartition("/")[2] for share in placement.devices) if placement else ""
            rows.append((as_cell(name), as_cell(placement.node) if placement else "", indexes))
        _write_csv(decisions, rows)
    placed = [placement for placement in placements if placement]
    gpus = sum(len(node.devices) for node in fleet)
    milli = sum(share.compute_milli for placement in placed for share in placement.devices)
    if output is Format.JSON:
        summary = {
            "nodes": len(fleet),
            "gpus": gpus,
            "jobs": len(offered),
            "placed": len(placed),
            "allocatedGpuMilli": milli,
        }
        print(json.dumps(summary, indent=2))
    else:
        share = f" ({milli / gpus / 10:.2f}%)" if gpus else ""
        print(f"Placed {len(placed)} of {len(offered)} jobs on {len(fleet)} nodes, by best fit.")
        print(f"They hold {milli / 1000:.1f} of {gpus} GPUs{share}.")


def _write_csv(path: Path, rows: list[tuple[str, str, str]]) -> None:
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}") from None
