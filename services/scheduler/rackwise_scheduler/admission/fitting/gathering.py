"""Gathers nodes, the best first, until some of them have the shape that a job demands."""

from collections.abc import Iterable, Iterator

from rackwise_scheduler.admission.fitting.trial import Trial


def gather(trial: Trial, rows: Iterable[int]) -> Iterator[list[int]]:
    """Gives an area's whole segments each time that they grow, once they are enough. The list grows on afterwards."""
    demand, capacity = trial.demand, trial.capacity
    areas_of: dict[int, list[str]] = {}
    for name, members in capacity.areas(demand.shard.keep_within).items():
        for row in members:
            areas_of.setdefault(row, []).append(name)
    codes = capacity.domain_codes(demand.shard.segment_within) if demand.segment_nodes else None
    whole, begun = dict[str, list[int]](), dict[tuple[str, int], list[int]]()
    for row in rows:
        for name in areas_of.get(row, ()):
            segment = begun.setdefault((name, 0 if codes is None else codes.item(row)), [])
            segment.append(row)
            if len(segment) >= demand.segment_nodes:
                whole.setdefault(name, []).extend(segment)
                segment.clear()
                if len(whole[name]) >= demand.nodes:
                    yield whole[name]
