import random

import pytest

from rackwise import Allocation, Job
from rackwise_scheduler.writer import ended_requests
from rackwise_scheduler.writer.ended_requests import EndedRequests


@pytest.mark.parametrize("buckets", [1, 7, 4096])
def test_it_knows_just_the_newest_that_were_not_taken_back(monkeypatch, buckets):
    monkeypatch.setattr(ended_requests, "_BUCKETS", buckets)
    rng, ended, entries = random.Random(buckets), EndedRequests(most=20), []
    allocations = [
        Allocation(id=f"a{16 ** (number % 16):09x}-{number:08x}", job=Job(id="j"), request_ids=[f"{number}"])
        for number in range(60)
    ]
    for allocation in rng.choices(allocations, k=400):
        if rng.random() < 0.2:
            ended.forget(allocation)
            entries = [None if each is allocation else each for each in entries]
        else:
            ended.remember(allocation)
            entries = entries if allocation in entries else [*entries, allocation][-20:]
        known = [ended.allocation_id(each.job, each.request_ids[0]) for each in allocations]
        assert known == [each.id if each in entries else None for each in allocations]
    assert ended.allocation_id(Job(id="another"), "1") is None
