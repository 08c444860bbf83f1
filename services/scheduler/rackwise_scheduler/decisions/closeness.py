"""Tells a job that asked for closeness what it got. That is the first note of its explanation."""

from collections.abc import Sequence

from rackwise.v1.allocation_pb2 import Allocation
from rackwise_scheduler.planner import NO_DOMAIN, JobDemand, Placement, Planner


def note_closeness(allocation: Allocation, job: JobDemand, planner: Planner) -> None:
    if job.nodes > 1 and job.levels:
        allocation.explanation.notes.insert(0, _closeness(allocation, job, planner))


def follow_moves(allocation: Allocation, job: JobDemand, planner: Planner, in_order: Sequence[Placement]) -> None:
    """Mends the ranks and the note of an allocation whose shards may have moved while they were booked."""
    if job.nodes > 1 and job.levels:
        rank_of = {placement.node: rank for rank, placement in enumerate(in_order)}
        allocation.shards.sort(key=lambda shard: rank_of[shard.node])
        allocation.explanation.notes[0] = _closeness(allocation, job, planner)


def _closeness(allocation: Allocation, job: JobDemand, planner: Planner) -> str:
    rows, spans = [planner.fleet.row_of[shard.node] for shard in allocation.shards], []
    for key in job.levels:
        codes = planner.capacity.domain_codes(key)[rows].tolist()
        domains, lacking = len(set(codes) - {NO_DOMAIN}), codes.count(NO_DOMAIN)
        span = f"{domains} {'value' if domains == 1 else 'values'} of {key}"
        gap = f"the label is missing on {lacking}" if planner.fleet.labels.has(key) else "no node has that label"
        spans.append(f"{span} ({gap})" if lacking else span)
    segments = f", in segments of {job.segment_nodes}" if job.segment_nodes else ""
    return f"its {job.nodes} nodes span {' and '.join(spans)}{segments}"
