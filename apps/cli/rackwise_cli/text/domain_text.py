"""The facility's tree, as a table."""

from collections.abc import Iterator, Sequence

from rackwise.facts.domains import LEVELS, is_pdu
from rackwise.units import format_watts
from rackwise.v1.facility_pb2 import Domain
from rackwise.v1.power_pb2 import Hold
from rackwise_cli.output import local_time, optional, print_table
from rackwise_cli.text.curtailment_text import describe_curtailment


def print_domains(domains: Sequence[Domain]) -> None:
    """Each domain is indented under those that hold it. A site's PDUs come after its rooms."""
    paths = {_path(domain.name) for domain in domains if not is_pdu(domain.name)}

    def place(domain: Domain) -> tuple[tuple[tuple[bool, str], ...], int]:
        *above, last = _path(domain.name)
        return (*((False, part) for part in above), (is_pdu(domain.name), last)), LEVELS.index(
            domain.name.partition(":")[0]
        )

    def row(domain: Domain) -> tuple[object, ...]:
        path = _path(domain.name)
        known = domain.HasField("limit_watts") and domain.HasField("used_watts")
        return (
            "  " * sum(path[:length] in paths for length in range(1, len(path))) + domain.name,
            domain.nodes,
            optional(domain, "used_watts", format_watts),
            optional(domain, "limit_watts", format_watts),
            format_watts(domain.limit_watts - domain.used_watts) if known else "",
            optional(domain, "measured_gpu_watts", format_watts),
            "; ".join(_notes(domain)),
        )

    columns = ("domain", "nodes", "used", "limit", "headroom", "gpus draw", "notes")
    print_table(columns, map(row, sorted(domains, key=place)), "No node has a site, room, row, rack or pdu label.")


def describe_hold(hold: Hold) -> str:
    times = [
        f"{word} {local_time(time)}"
        for word, time in (("from", hold.start_time), ("until", hold.end_time))
        if time.seconds
    ]
    notes = [f"({hold.reason})"] * bool(hold.reason) + [f"[{hold.id}]"] * bool(hold.id)
    return " ".join(["draining" if hold.drain else "on hold", *times, *notes])


def _path(name: str) -> tuple[str, ...]:
    return tuple(name.partition(":")[2].split("/"))


def _notes(domain: Domain) -> Iterator[str]:
    use = domain.use
    if use.HasField("alarm"):
        yield f"OVER BUDGET since {local_time(use.alarm.create_time)}"
    if domain.HasField("outage"):
        yield "down" + (f" ({domain.outage.reason})" if domain.outage.reason else "")
    yield from map(describe_hold, domain.holds)
    yield from map(describe_curtailment, domain.curtailments)
    if use.HasField("shared"):
        shared = use.shared
        watts = f"floors {format_watts(shared.floor_watts)}, limits {format_watts(shared.limit_watts)}"
        held_back = f", {shared.held_back_gpus} held back" * bool(shared.held_back_gpus)
        stuck = f", {shared.stuck_gpus} STUCK at a limit that cannot be changed" * bool(shared.stuck_gpus)
        yield f"{shared.gpus} GPU{'s share' if shared.gpus > 1 else ' shares'} power: {watts}{held_back}{stuck}"
    elif domain.budget.share_power and domain.nodes:
        yield "it shares power, but no card's limit is being set"
    if use.HasField("drain"):
        left = {
            "waiting for min_available": use.drain.waiting,
            "evicting": use.drain.evicting,
            "releasing": use.drain.releasing,
        }
        yield ", ".join(f"{count} {state}" for state, count in left.items() if count) or "no jobs are left"
    if use.silent_meters:
        yield f"silent meter on {use.silent_meters[0]}" + " and others" * (len(use.silent_meters) > 1)
    if use.unknown_gpus:
        yield f"{use.unknown_gpus} held GPU{'s' * (use.unknown_gpus > 1)} of unknown draw"
    if use.assumed_gpus:
        yield f"{use.assumed_gpus} held GPU{'s' * (use.assumed_gpus > 1)} of unknown draw, counted at default_gpu_watts"
    if hosts := domain.estimated_hosts:
        whose = f"{hosts} hosts'" if hosts > 1 else "1 host's"
        yield f"{format_watts(domain.estimated_host_watts)} is an estimate of {whose} own draw"
    if not domain.nodes:
        yield "no node is in it"
