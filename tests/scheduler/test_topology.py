"""Closeness and segments, with the queue, preemption, quotas, and jobs that are booked in steps."""

import pytest

from rackwise import Quota, job
from rackwise_scheduler.admission import Admission
from tests.scheduler.rig import Rig, node
from tests.scheduler.tenancy.calls import find, free, of_model, queue, refused, set_tenant, skip, take
from tests.scheduler.test_large_jobs import assert_books_match, meanwhile  # noqa: F401

NVLINK = "nvlink-domain"


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.close()


def publish(rig, **counts):
    names = ((name, index) for name, count in counts.items() for index in range(count))
    rig.publish(*(node(f"{name}{index:02}", 2, labels={NVLINK: name}) for name, index in names))


def domains(allocation):
    return "".join(shard.node[0] for shard in allocation.shards)


async def test_a_grant_says_what_it_spans_and_keeps_its_ranks_over_a_restart(rig):
    publish(rig, a=1, b=3, c=2)
    granted = await take(rig, "j", 2, nodes=5, prefer_within=[NVLINK, "switch"])
    assert granted.explanation.notes == [
        "its 5 nodes span 2 values of nvlink-domain and 0 values of switch (no node has that label)"
    ]
    await rig.restart()
    assert domains(await find(rig, "j")) == "bbbcc"


async def test_a_segment_that_no_domain_could_hold_is_not_queued(rig):
    publish(rig, a=3, b=3)
    error = await refused(rig, 2, wait=True, nodes=4, segment_nodes=4)
    assert (error.reason, error.metadata["never_fits"]) == ("NO_DOMAIN_HAS_ROOM", "true")
    assert "it needs 4 nodes in one nvlink-domain" in str(error)


async def test_a_waiting_job_is_kept_whole_segments_and_starts_on_them(rig):
    publish(rig, a=2, b=2, c=2)
    for name, seconds in (("a00", 10), ("a01", 900), ("b00", 100), ("b01", 200), ("c01", 300)):
        await take(rig, name, uuids=f"{name}-0", max_duration=seconds)
    waiting = (await queue(rig, "gang", 2, nodes=4, segment_nodes=2)).waiting
    assert sorted(waiting.kept_nodes) == ["b00", "b01", "c00", "c01"]
    assert (await refused(rig, selector=f"{NVLINK}=c")).reason == "KEPT_FOR_QUEUE"
    await take(rig, "backfilled", selector=f"{NVLINK}=c", max_duration=20)
    await rig.restart()
    await free(rig, "a00", "b00", "b01", "backfilled")
    assert not (await find(rig, "gang")).shards
    await free(rig, "c01")
    await skip(rig, 2)
    assert domains(await find(rig, "gang")) == "bbcc"


@pytest.mark.parametrize(("fields", "victims"), [({"segment_nodes": 2}, ["b01"]), ({"prefer_within": NVLINK}, [])])
async def test_a_job_evicts_for_a_segment_and_not_for_a_preference(rig, fields, victims):
    publish(rig, a=2, b=2, c=2)
    held = {"a00": 0, "a01": 0, "b01": 1, "c01": 2}
    for name, priority in held.items():
        await take(rig, name, uuids=f"{name}-0", preemptible=True, priority=priority)
    await queue(rig, "gang", 2, nodes=2, priority=5, **fields)
    await skip(rig, 2)
    live = {each.job.id for each in rig.scheduler.state.allocations.latest.values()}
    assert sorted(held.keys() - live) == victims
    assert domains(await find(rig, "gang")) == ("bb" if victims else "bc")


async def test_victims_are_those_of_the_cheapest_segment_however_many_nodes_are_cheaper(rig):
    names = [f"{letter}{number}" for letter in "abcde" for number in "xyz"]
    publish(rig, **dict.fromkeys(names, 12))
    # Each domain has eleven cheap nodes and a dear one, whose job has the lowest priority in dy.
    for name in names:
        within = {"selector": f"{NVLINK}={name}", "preemptible": True}
        await take(rig, f"{name}-cheap", 2, nodes=11, **within)
        await take(rig, f"{name}-dear", 2, priority=1 if name == "dy" else 2, **within)
    await queue(rig, "gang", 2, nodes=12, segment_nodes=12, priority=5)
    await skip(rig, 2)
    assert {shard.node[:2] for shard in (await find(rig, "gang")).shards} == {"dy"}
    assert len(rig.scheduler.state.allocations.latest) == 2 * len(names) - 1


async def test_a_preference_yields_to_a_quota(rig):
    hosts = {"a0": 700, "a1": 700, "b0": 300, "c0": 300}
    nodes = [of_model(name, 1, "H100", watts=watts) for name, watts in hosts.items()]
    for each in nodes:
        each.labels[NVLINK] = each.name[0]
    rig.publish(*nodes)
    await set_tenant(rig, quota=Quota(watts=800))
    assert domains(await take(rig, "j", nodes=2, tenant="acme", prefer_within=NVLINK)) == "bc"


@pytest.mark.parametrize(
    ("fields", "spare", "counts"),
    [
        ({"prefer_within": NVLINK}, 1, {"b": 16}),
        ({"prefer_within": NVLINK}, 0, {"b": 15, "A": 1}),
        ({"segment_nodes": 16}, 1, {"b": 16}),
        ({"segment_nodes": 16}, 0, {"b": 0, "z": 16}),
    ],
    ids=["a shard stays in its domain", "a shard leaves it", "a segment stays", "a segment moves"],
)
async def test_a_large_job_stays_in_order_when_it_loses_a_node(rig, meanwhile, monkeypatch, fields, spare, counts):  # noqa: F811
    publish(rig, A=1, b=16 + spare, z=18, **dict.fromkeys("acdefghi", 16))
    left = meanwhile(lambda: take(rig, "small", uuids=["b12-0"]), shards=20)
    drafts, stage = [], Admission.stage
    monkeypatch.setattr(Admission, "stage", lambda self, draft: drafts.append(draft) or stage(self, draft))
    granted = await rig.allocate(job("large", gpus=2, nodes=144, **fields))
    assert (left, len(drafts)) == ([], 1)
    assert "b12" in {each.node for each in drafts[0].placements} - {shard.node for shard in granted.shards}
    got = domains(granted)
    assert ({name: got.count(name) for name in counts}, got) == (counts, "".join(sorted(got)))
    assert granted.explanation.notes[0].startswith(f"its 144 nodes span {len(set(got))} values")
    await assert_books_match(rig)
