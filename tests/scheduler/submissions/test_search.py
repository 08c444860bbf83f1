"""The one list of submissions and allocations: what it finds, how it sorts and counts, and its pages."""

import random
from collections import Counter
from itertools import count

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError, PermissionDeniedError, job
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, END_REASON_CANCELLED
from rackwise.v1.credential_pb2 import ROLE_TENANT_ADMIN
from rackwise.v1.execute_pb2 import Workload
from rackwise.v1.queue_pb2 import ListQueueRequest
from rackwise.v1.scheduler_pb2 import EvictRequest, ReleaseRequest
from rackwise.v1.submission_pb2 import ReadWorkloadRequest, StopSubmissionRequest
from rackwise_scheduler.api import job_search
from rackwise_scheduler.writer.attachments import AttachmentWriter
from tests.scheduler.earlier_schemas import undo_search
from tests.scheduler.submissions.fleet import RUNNING as JOB_RUNS
from tests.scheduler.submissions.fleet import seat

WAITING, RUNNING, SUCCEEDED, FAILED, CANCELLED, RELEASED = STATUSES = pb.JobStatus.values()[1:]
SORT_VALUES = {
    pb.JOB_ORDER_SUBMIT_TIME: lambda each: each["second"],
    pb.JOB_ORDER_NAME: lambda each: each["name"].lower(),
    pb.JOB_ORDER_GPUS: lambda each: each["gpus"],
    pb.JOB_ORDER_OWNER: lambda each: (each["tenant"], each["user"]),
}


async def search(fleet, **fields):
    return await fleet.rig.call(pb.SearchJobsRequest(**fields))


async def pages(fleet, **fields):
    found = [await search(fleet, **fields)]
    while token := found[-1].next_page_token:
        found.append(await search(fleet, **fields, page_token=token))
    return found


async def names(fleet, **fields):
    return [each.job.id for page in await pages(fleet, **fields) for each in page.jobs]


async def fill_cards(fleet):
    return [await fleet.rig.allocate(job(f"held-{index}", gpus=2)) for index in range(3)]


async def random_entry(fleet, rng, index, second):
    """While every card is held."""
    name = f"{rng.choice(['Train', 'train', 'eval', '100%', 'a_b', 'a b', 'axb', 'größe'])}-{index}"
    needs = {"gpus": rng.randrange(3), "tenant": rng.choice(["acme", "zeta"]), "user": rng.choice(["ana", "bo"])}
    if rng.random() < 0.5:
        stored = await fleet.rig.allocate(job(name, **needs, cpu_milli=1), queue=True)
        status = WAITING if needs["gpus"] else RUNNING
        if rng.random() < 0.5:
            await fleet.rig.release(stored)
            status = CANCELLED if needs["gpus"] else RELEASED
    else:
        array = {"last": 2} if rng.random() < 0.3 else None
        stored = await fleet.submit(name, needs=needs | {"cpu_milli": 1}, array=array)
        status = WAITING if needs["gpus"] else RUNNING
        if status == RUNNING and not array and rng.random() < 0.7:
            await fleet.settle()
            await fleet.end(name, exit_status := rng.randrange(2))
            status = FAILED if exit_status else SUCCEEDED
        elif status == WAITING and rng.random() < 0.3:
            await fleet.rig.call(StopSubmissionRequest(name=stored.id))
            status = CANCELLED
    return needs | {"id": stored.id, "name": name, "status": status, "second": second}


@pytest.mark.parametrize("seed", range(2))
async def test_any_search_finds_sorts_and_counts_as_a_plain_scan_does_across_its_pages(fleet, seed):
    rng, second, owner = random.Random(seed), 0, {"tenant": "default", "user": "admin"}
    entries = [
        owner | {"id": each.id, "name": each.job.id, "gpus": 2, "status": RUNNING, "second": 0}
        for each in await fill_cards(fleet)
    ]
    for index in range(30):
        await fleet.rig.pass_time(step := rng.randrange(2))
        entries.append(await random_entry(fleet, rng, index, second := second + step))
    await fleet.settle()

    for _ in range(40):
        text = rng.choice(["", "", "TRAIN", "%", "a_b", "b a", "ana eval", "öß", "'", rng.choice(entries)["id"][-9:]])
        whose = {"tenant": rng.choice(["", "", "acme"]), "user": rng.choice(["", "", "bo"])}
        statuses, order = rng.sample(STATUSES, rng.choice([0, 0, 1, 3])), rng.choice(list(SORT_VALUES))
        size, descending = rng.randint(3, 9), rng.random() < 0.5
        matching = [
            each
            for each in entries
            if all(wanted in ("", each[field]) for field, wanted in whose.items())
            and all(any(word in each[at].lower() for at in ("name", "id", "user")) for word in text.lower().split())
        ]
        expected = [each for each in matching if each["status"] in (statuses or STATUSES)]
        expected.sort(key=lambda each: (SORT_VALUES[order](each), each["id"]), reverse=descending)

        asked = {"text": text, "statuses": statuses, "order": order, "descending": descending, "page_size": size}
        found = await pages(fleet, **asked, **whose)
        listed = [(each.id, each.status) for page in found for each in page.jobs]
        assert listed == [(each["id"], each["status"]) for each in expected], asked
        assert all(len(page.jobs) == size for page in found[:-1])
        totals = Counter({each.status: each.count for each in found[-1].totals})
        assert totals == Counter(each["status"] for each in matching)


async def test_jobs_from_before_the_search_are_found_as_new_ones_are(fleet):
    async def every_order():
        return [await search(fleet, order=order, pool="default") for order in SORT_VALUES]

    rng = random.Random(7)
    await fill_cards(fleet)
    for index in range(16):
        await fleet.rig.pass_time(1)
        await random_entry(fleet, rng, index, index)
    await fleet.settle()
    before = await every_order()
    assert (len(before[0].jobs), len({each.status for each in before[0].jobs}) >= 4) == (19, True)
    await fleet.rig.journal.write_without_events(undo_search)
    await fleet.rig.restart()
    for old, new in zip(before, await every_order(), strict=True):
        assert [(each.id, each.status) for each in new.jobs] == [(each.id, each.status) for each in old.jobs]
        assert new.totals == old.totals


async def test_an_array_and_a_service_are_one_entry_each_with_their_progress(fleet):
    await fleet.submit("web", service={"replicas": 1})
    await fleet.submit("sweep", array={"last": 99})
    await fleet.submit("report", after=[{"name": "sweep", "after_any_end": True}])
    await fleet.settle()
    await fleet.end("sweep.0")
    await fleet.end("sweep.1", 3)
    report, sweep, web = (await search(fleet, order=pb.JOB_ORDER_NAME)).jobs
    assert (web.kind, web.status, web.counts.ready, web.replicas) == (pb.JOB_KIND_SERVICE, RUNNING, 1, 1)
    counts = sweep.counts
    assert (sweep.status, counts.succeeded, counts.failed, counts.running, counts.waiting) == (RUNNING, 1, 1, 3, 95)
    assert (report.status, report.message) == (WAITING, "it waits for 'sweep' to end")
    assert await names(fleet, order=pb.JOB_ORDER_QUEUE) == ["sweep", "report"]
    assert "sweep" in await names(fleet, node="a")
    assert await names(fleet, node="n") == await names(fleet, pool="other") == []


async def test_time_narrows_it_and_a_long_history_says_where_the_search_stopped(fleet):
    rig = fleet.rig
    await rig.allocate(job("old but live"))
    for index in range(4):
        await rig.pass_time(1)
        await rig.release(await rig.allocate(job(f"j{index}")))
    times = [each.submit_time for each in (await search(fleet)).jobs]
    assert await names(fleet, since_time=times[3]) == ["old but live", "j2", "j3"]
    assert await names(fleet, order=pb.JOB_ORDER_END_TIME, descending=True, until_time=times[3], page_size=1) == [
        "old but live",
        "j1",
        "j0",
    ]
    next(each for _, each in rig.scheduler.servicers if hasattr(each, "SearchJobs")).index.most_searched = 2
    assert await names(fleet) == ["old but live", "j2", "j3"]
    assert await names(fleet, until_time=(await search(fleet)).horizon_time) == ["old but live", "j0", "j1"]


async def test_a_page_of_the_queue_is_whole_though_it_cannot_all_be_explained(fleet, monkeypatch):
    monkeypatch.setattr(job_search, "_EXPLAINING_UNITS", 0)
    await fill_cards(fleet)
    for index in range(6):
        await fleet.rig.allocate(job(f"j{index}", priority=index), queue=True)
    page = (await search(fleet, order=pb.JOB_ORDER_QUEUE, page_size=5)).jobs
    assert [(each.job.id, each.waiting.position) for each in page] == [(f"j{5 - at}", at + 1) for at in range(5)]
    assert [each.waiting.reason for each in page[:2]] == ["GPUS_IN_USE", ""]


@pytest.mark.parametrize("leaving", [[0], [2], [0, 1, 2], [1, 3]])
async def test_jobs_that_leave_the_queue_between_two_pages_make_it_skip_no_other(fleet, leaving):
    rig = fleet.rig
    await fill_cards(fleet)
    queued = [await rig.allocate(job(f"j{index}"), queue=True) for index in range(7)]
    searched = (await search(fleet, order=pb.JOB_ORDER_QUEUE, page_size=3)).next_page_token
    listed = (await rig.call(ListQueueRequest(page_size=3))).next_page_token
    for index in leaving:
        await rig.release(queued[index])
    rest = [f"j{index}" for index in range(3, 7) if index not in leaving]
    assert [each.job.id for each in (await search(fleet, order=pb.JOB_ORDER_QUEUE, page_token=searched)).jobs] == rest
    assert [each.job.id for each in (await rig.call(ListQueueRequest(page_token=listed))).allocations] == rest


@pytest.mark.parametrize("seed", range(3))
async def test_a_job_that_waits_throughout_is_listed_whatever_comes_and_goes_between_the_pages(fleet, seed):
    async def enqueue():
        stored = await fleet.rig.allocate(job(f"j{next(numbers)}", priority=rng.randrange(3)), queue=True)
        waiting[stored.id] = stored

    rng, numbers, waiting = random.Random(seed), count(), {}
    await fill_cards(fleet)
    for request, field in (
        (ListQueueRequest(), "allocations"),
        (pb.SearchJobsRequest(order=pb.JOB_ORDER_QUEUE), "jobs"),
    ):
        while len(waiting) < 30:
            await enqueue()
        from_the_start, listed, request.page_size = set(waiting), set(), rng.randint(3, 10)
        while True:
            page = await fleet.rig.call(request)
            listed |= {each.id for each in getattr(page, field)}
            if not page.next_page_token:
                break
            assert len(getattr(page, field)) == request.page_size
            request.page_token = page.next_page_token
            for key in rng.sample(sorted(waiting), rng.randrange(4)):
                await fleet.rig.release(waiting.pop(key))
            for _ in range(rng.randrange(3)):
                await enqueue()
        assert from_the_start & waiting.keys() <= listed


async def test_leaving_the_queue_never_ends_a_job_that_has_started(fleet):
    rig, held = fleet.rig, await fill_cards(fleet)
    plain = await rig.allocate(job("plain"), queue=True)
    await fleet.submit("stored")
    for each in held:
        await rig.release(each)
    await fleet.settle()
    for leave in (
        ReleaseRequest(allocation_id=plain.id, final=True, only_if_pending=True),
        StopSubmissionRequest(name="stored", only_if_waiting=True),
        StopSubmissionRequest(name="stored", index=0, only_if_waiting=True),
    ):
        with pytest.raises(FailedPreconditionError) as raised:
            await rig.call(leave)
        assert raised.value.reason == "ALREADY_STARTED"
    assert ((await rig.get(plain)).state, await fleet.states("stored")) == (ALLOCATION_STATE_ACTIVE, [JOB_RUNS])
    assert not (await fleet.get("stored")).stopping

    late = await rig.allocate(job("late", gpus=2, nodes=3), queue=True)
    left = (await rig.call(ReleaseRequest(allocation_id=late.id, only_if_pending=True))).allocation
    assert (left.end_reason, left.ended_by) == (END_REASON_CANCELLED, "admin")


async def test_a_tenant_finds_only_its_own_and_learns_who_ended_a_job(fleet):
    ana, outsider = seat(fleet, "acme/ana"), seat(fleet, "zeta/ana")
    own = await ana.rig.allocate(job("mine", grace=60))
    await fleet.rig.call(EvictRequest(allocation_id=own.id, reason="make room"))
    assert [(each.status, each.stopping) for each in (await search(ana)).jobs] == [(RUNNING, True)]
    await ana.rig.release(own)
    (ended,) = (await search(ana)).jobs
    assert (ended.status, ended.message, ended.ended_by) == (CANCELLED, "make room", "admin")
    hidden = await search(outsider, id=own.id)
    assert (list(hidden.jobs), sum(each.count for each in hidden.totals)) == ([], 0)
    with pytest.raises(PermissionDeniedError):
        await search(outsider, tenant="acme")
    with pytest.raises(NotFoundError):
        await outsider.rig.call(pb.GetJobReadingsRequest(allocation_id=own.id))


async def test_a_workload_is_kept_for_its_user_alone_to_submit_again(fleet):
    ana, rig = seat(fleet, "acme/ana"), fleet.rig
    workload = Workload(command=["train", "x" * 2000], environment={"SEED": "7"}, script=b"#!/bin/sh")
    await ana.submit("train", workload=workload)
    await ana.rig.call(StopSubmissionRequest(name="train"))
    await fleet.settle()
    attachments, reading = AttachmentWriter(rig.scheduler.store, rig.clock, 10_000), ReadWorkloadRequest(name="train")
    await attachments.drop_unused_workloads(set)
    assert (await ana.rig.call(reading)).workload == workload
    with pytest.raises(PermissionDeniedError):
        await seat(fleet, "acme/boss", ROLE_TENANT_ADMIN).rig.call(reading)
    await attachments.forget_before(rig.clock.now_ns() + 1)
    with pytest.raises(NotFoundError):
        await ana.rig.call(reading)


@pytest.mark.parametrize(
    "fields", [{"text": "a " * 9}, {"text": "a" * 300}, {"statuses": [9]}, {"order": 77}, {"page_token": "x"}]
)
async def test_a_malformed_search_names_its_field(fleet, fields):
    with pytest.raises(InvalidArgumentError, match=f"^{next(iter(fields))} "):
        await search(fleet, **fields)
