"""Why a job fits nowhere, or why it did not go elsewhere: the nodes that each rule turned away, with examples."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from rackwise_scheduler.planner.model.arrays import Indexes, Mask
from rackwise_scheduler.planner.model.decision import Cause, Placement, Plan, Refusal, Rejection, Shortfall
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.rules.filter import PASSED, RETIRED
from rackwise_scheduler.planner.search.examples import cause_at, closest
from rackwise_scheduler.planner.search.gang import Area, Gang
from rackwise_scheduler.planner.search.power import POWER_LIMIT, describe_power
from rackwise_scheduler.planner.search.shard_search import Search

_NOT_ALLOWED = Cause("NODE_NOT_ALLOWED")
_TOO_FEW_NODES = Cause("TOO_FEW_NODES")
_OUTSIDE_AREA = Cause("NO_DOMAIN_HAS_ROOM", waiting_could_help=True, evicting_could_help=True)

NO_NODES = Refusal(0, (Rejection(Cause("NO_NODES", True), 0, Shortfall("", "no node has joined the fleet")),))


def plan(search: Search, placements: tuple[Placement, ...], allowed: Mask | None, examples: int) -> Plan:
    fleet, ranking = search.fleet, search.ranking
    ranking.refresh(fleet)
    if allowed is None and examples == 1:
        rejections = ranking.tally.for_a_grant(fleet, ranking.steps)
    else:
        rejections = (*_not_allowed(search, allowed), *_by_rules(search, allowed, examples))[::-1]
    if not ranking.shard.adopting and len(short := search.short_of_power(allowed)):
        rejections = (*_by_power(search, short, examples), *rejections)
    return Plan(placements, fleet.nodes_in_service, rejections)


def refusal(search: Search, job: JobDemand, allowed: Mask | None, examples: int) -> Refusal:
    """A job of several nodes is explained by its best attempt: where most shards fit, why did the next one not?"""
    fleet, nodes = search.fleet, job.nodes
    if not fleet.nodes_in_service:
        return NO_NODES
    if nodes == 1 and allowed is None and examples == 1:
        ranking = search.ranking
        ranking.refresh(fleet)
        rejections = ranking.tally.for_a_refusal(fleet, ranking.steps)
        if ranking.tally.passing:
            rejections = (*_by_power(search, (ranking.steps == PASSED).nonzero()[0], examples), *rejections)
        return Refusal(fleet.nodes_in_service, rejections)
    gang = Gang(search, job, allowed)
    area = next(iter(gang.areas()), None) if nodes > 1 else None
    if area is None or not area.candidates:
        return Refusal(fleet.nodes_in_service, tuple(_all_rejections(search, allowed, examples))[::-1])
    if job.segment_nodes and len(area.candidates) >= nodes:
        return _too_few_segments(search, job, gang, area, allowed, examples)
    with gang.filled(area.candidates, frugal=True) if len(area.candidates) >= nodes else nullcontext() as placements:
        taken = area.candidates if placements is None else [fleet.row_of[each.node] for each in placements]
        within = f" within {area.name}" if area.name else ""
        progress = f"it needs {nodes} nodes, and only {len(taken)} can take a shard{within}"
        shortfall = Shortfall(area.name, progress, nodes, len(taken), "nodes")
        rejections = tuple(_all_rejections(search, allowed, examples, taken, area, shortfall))
    return Refusal(fleet.nodes_in_service, rejections[::-1], progress)


def reason(search: Search) -> str:
    """What the refusal of a job of one node would blame, without the words."""
    step = int(search.ranking.steps.max(initial=RETIRED))
    if step == RETIRED:
        return NO_NODES.rejections[0].cause.reason
    return (POWER_LIMIT if step == PASSED else cause_at(search.ranking.filter, step)).reason


def _too_few_segments(
    search: Search, job: JobDemand, gang: Gang, area: Area, allowed: Mask | None, examples: int
) -> Refusal:
    """Enough nodes have room, so the rest either are too few in their domains, or lack the power for a segment."""
    fleet, size, level = search.fleet, job.segment_nodes, search.fleet.level(job.shard.segment_within)
    with gang.filled_in_segments(area) as placements:
        search.ranking.refresh(fleet)
        taken = _mask(len(fleet.nodes), [fleet.row_of[each.node] for each in placements])
        rest = ~taken if allowed is None else ~taken & allowed
        need, have = job.nodes // size, len(placements) // size
        wanted = f"{need} segments of {size} nodes, each" if need > 1 else f"{size} nodes"
        within = f" within {area.name}" if area.name else ""
        progress = f"it needs {wanted} in one {job.shard.segment_within}"
        progress += f", and only {have} can be placed{within}" if have else within
        rejections = [*_not_allowed(search, allowed), *_by_rules(search, rest, examples)]
        if have:
            too_few = Shortfall(area.name, progress, need, have, "segments")
            rejections.append(Rejection(_TOO_FEW_NODES, len(placements), too_few))
        left = np.flatnonzero(rest & (search.ranking.steps == PASSED))
        inside = left[np.isin(left, area.rows)]
        counts = np.bincount(level.codes[inside], minlength=1)
        unpowered, roomiest = inside[counts[level.codes[inside]] >= size], int(counts.argmax())
        if scattered := len(left) - len(unpowered):
            most = int(counts[counts < size].max(initial=0))
            name = level.names[int((counts == most).argmax())] if most else area.name
            message = (
                f"{name} has room for {most} of a segment's {size} nodes" if most else f"no more have room{within}"
            )
            rejections.append(Rejection(_OUTSIDE_AREA, scattered, Shortfall(name, message, size, most, "nodes")))
        if len(unpowered):
            # Each node may have the watts on its own, so the example is the one at which a segment runs out of them.
            rows = unpowered[level.codes[unpowered] == roomiest]
            with gang.filled(rows.tolist(), frugal=True) as part:
                rows = rows[~np.isin(rows, [fleet.row_of[each.node] for each in part])]
                rejections += [replace(each, nodes=len(unpowered)) for each in _by_power(search, rows, examples)]
    return Refusal(fleet.nodes_in_service, tuple(rejections[::-1]), progress)


def _all_rejections(
    search: Search,
    allowed: Mask | None,
    examples: int,
    taken: Sequence[int] = (),
    area: Area | None = None,
    too_few: Shortfall | None = None,
) -> Iterator[Rejection]:
    fleet = search.fleet
    search.ranking.refresh(fleet)
    yield from _not_allowed(search, allowed)
    among = ~_mask(len(fleet.nodes), taken)
    if allowed is not None:
        among &= allowed
    by_rules, left = list(_by_rules(search, among, examples)), among & (search.ranking.steps == PASSED)
    # Nodes that could never take a shard say less about the refusal than the count of those that can.
    yield from (each for each in by_rules if too_few and not each.cause.waiting_could_help)
    if too_few and taken:
        yield Rejection(_TOO_FEW_NODES, len(taken), too_few)
    yield from (each for each in by_rules if not too_few or each.cause.waiting_could_help)
    if area and too_few and len(outside := (left & ~_mask(len(fleet.nodes), area.rows)).nonzero()[0]):
        left[outside] = False
        message = f"node {fleet.nodes[outside[0]].name} has room, but is outside {area.name}"
        yield Rejection(_OUTSIDE_AREA, len(outside), Shortfall(area.name, message, too_few.need, too_few.have, "nodes"))
    yield from _by_power(search, left.nonzero()[0], examples)


def _mask(size: int, rows: Sequence[int]) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[list(rows)] = True
    return mask


def _not_allowed(search: Search, allowed: Mask | None) -> Iterator[Rejection]:
    if allowed is None:
        return
    in_service = search.ranking.steps != RETIRED
    if refused := np.count_nonzero(in_service & ~allowed):
        names_one = (in_service & allowed).any()
        message = "the node is not in allowed_nodes" if names_one else "allowed_nodes names no node of the fleet"
        yield Rejection(_NOT_ALLOWED, int(refused), Shortfall("", message))


def _by_rules(search: Search, among: Mask | None, examples: int) -> Iterator[Rejection]:
    fleet, node_filter = search.fleet, search.ranking.filter
    steps = search.ranking.steps if among is None else search.ranking.steps * among
    for step in np.bincount(steps).nonzero()[0].tolist():
        if RETIRED < step < PASSED:
            rows = (steps == step).nonzero()[0]
            example, others = closest(fleet, node_filter, step, rows)[1], rows[: examples if examples > 1 else 0]
            messages = [closest(fleet, node_filter, step, row)[1].message for row in others[:, np.newaxis]]
            more = tuple(message for message in messages if message != example.message)[: examples - 1]
            yield Rejection(cause_at(node_filter, step), len(rows), example, more)


def _by_power(search: Search, rows: Indexes, examples: int) -> Iterator[Rejection]:
    """The examples are the closest nodes of different domains."""
    if not len(rows):
        return
    fleet = search.fleet
    lacking = search.least_added_watts(rows) - fleet.power.headrooms_watts(rows)
    by_domain: dict[str, Shortfall] = {}
    for row in rows[lacking.argsort(kind="stable") if examples > 1 else lacking.argmin(0, keepdims=True)].tolist():
        if (domain := fleet.power.tightest_domain(row)) not in by_domain:
            by_domain[domain] = describe_power(fleet, row, domain, search.needed_watts(row))
            if len(by_domain) == examples:
                break
    nearest, *more = by_domain.values()
    yield Rejection(POWER_LIMIT, len(rows), nearest, tuple(each.message for each in more))
