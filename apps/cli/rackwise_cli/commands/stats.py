"""The command that counts the fleet."""

from rackwise import units
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output, Selector
from rackwise_cli.output import Format, show
from rackwise_cli.syntax import command


@command()
def stats(client: Connected, selector: Selector = "", output: Output = Format.TABLE) -> None:
    """Count the fleet's GPUs and memory. Example: rackwise stats -l site=fra"""
    show(output, found := client.get_stats(selector=selector), _describe_stats(found))


def _describe_stats(stats: pb.GetStatsResponse) -> str:
    lines = {
        "Nodes": stats.nodes,
        "GPUs": f"{stats.total_devices}"
        + (f" ({stats.simulated_devices} simulated)" if stats.simulated_devices else ""),
        "  available": stats.available_devices,
        "  allocated": f"{stats.allocated_devices} (shares add up to {stats.allocated_gpu_milli / 1000:.10g})",
        "  unhealthy": stats.unhealthy_devices,
        "  offline": stats.offline_devices,
        "  silent": stats.silent_devices,
        "GPU memory": units.format_mib(stats.total_memory_mib),
        "  free": units.format_mib(stats.free_memory_mib),
        "Allocations": stats.allocations,
    }
    if stats.stale_views:
        lines["Stale views"] = ", ".join(stats.stale_views)
    return "\n".join(f"{label:<13}{value}" for label, value in lines.items())
