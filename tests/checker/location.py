"""A grant stays out of held domains and off nodes without power, and lies in the domains that its job names."""

from itertools import groupby

_LEVELS = ("site", "room", "row", "rack")


def domains_of(labels):
    domains, path = [], []
    for level in _LEVELS:
        if labels.get(level):
            path.append(labels[level])
            domains.append(f"{level}:{'/'.join(path)}")
    return domains + sorted(feeds_of(labels))


def feeds_of(labels):
    site = f"{labels['site']}/" if labels.get("site") else ""
    return {f"pdu:{site}{name}" for name in labels.get("pdu", "").split(",") if name}


def misplaced(allocation, facts):
    if allocation.adopted:  # It was there already.
        return
    nodes = [facts.nodes[shard.node] for shard in allocation.shards]
    held = {hold.domain for hold in facts.holds.values() if _in_force(hold, allocation.grant_time.ToNanoseconds())}
    for node in nodes:
        for domain in sorted(held.intersection(domains_of(node.labels))):
            yield f"is on {node.name}, in {domain}, which is on hold"
        if (feeds := feeds_of(node.labels)) and feeds <= facts.outages.keys():
            yield f"is on {node.name}, whose feeds are all down"
    if (key := allocation.job.keep_within) and not set.intersection(*(_places(key, node.labels) for node in nodes)):
        yield f"is not within one {key}"
    yield from _out_of_order(allocation.job, nodes)


def _out_of_order(job, nodes):
    if size := job.segment_nodes:
        for first in range(0, len(nodes), size):
            if not set.intersection(
                *(_places(job.segment_within, each.labels) for each in nodes[first : first + size])
            ):
                yield f"has a segment, from rank {first}, that is not within one {job.segment_within}"
    elif job.prefer_within:
        places = (min(_places(job.prefer_within[0], node.labels), default=node.name) for node in nodes)
        runs = [place for place, _ in groupby(places)]
        if len(runs) > len(set(runs)):
            yield f"has shards of one {job.prefer_within[0]} whose ranks are apart"


def _in_force(hold, time_ns):
    has_ended = hold.HasField("end_time") and hold.end_time.ToNanoseconds() <= time_ns
    return hold.start_time.ToNanoseconds() <= time_ns and not has_ended


def _places(key, labels):
    """Two rooms can each have a rack r1, so a level is compared by its whole path."""
    if key in (*_LEVELS, "pdu"):
        return {domain for domain in domains_of(labels) if domain.startswith(f"{key}:")}
    return set(labels[key].split(",")) if key in labels else set()
