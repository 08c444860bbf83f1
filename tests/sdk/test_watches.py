"""Watches give a whole snapshot and then each change once, across breaks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rackwise import InvalidArgumentError, job
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT_END
from tests.processes import eventually


def next_jobs(watch, count):
    jobs = []
    while len(jobs) < count:
        jobs += [change.allocation.job.id for change in next(watch).changes]
    return jobs


def test_a_snapshot_in_several_parts_arrives_as_one(client):
    with closing(client.watch_devices()) as watch:
        snapshot = next(watch)
    assert snapshot.position.phase == WATCH_PHASE_SNAPSHOT_END
    assert len(snapshot.changes) == client.get_stats().total_devices > 1000


def test_a_watch_after_a_revision_skips_the_snapshot_and_other_tenants(client):
    revision = client.allocate(job("before", tenant="acme")).allocation.revision
    client.batch_allocate([job("theirs", tenant="other"), job("after", tenant="acme")])
    with closing(client.watch_allocations(tenant="acme", after_revision=revision)) as watch:
        assert next_jobs(watch, 1) == ["after"]


def test_a_watch_resumes_after_a_crash_without_a_gap_or_a_repeat(connect, suite, operator):
    operator.allocate(job("first"))
    with closing(connect(suite.address, retry_seconds=120).watch_allocations()) as watch:
        assert next_jobs(watch, 1) == ["first"]
        operator.allocate(job("second"))
        suite.kill()
        suite.start()
        operator.allocate(job("third"))
        assert next_jobs(watch, 2) == ["second", "third"]


@pytest.mark.slow
def test_a_watch_that_has_begun_waits_for_longer_than_a_call_would(connect, suite, operator, caplog):
    operator.allocate(job("first"))
    with closing(connect(suite.address, retry_seconds=0.01).watch_allocations()) as watch, ThreadPoolExecutor() as pool:
        assert next_jobs(watch, 1) == ["first"]
        suite.kill()
        following = pool.submit(next_jobs, watch, 1)
        try:
            eventually(lambda: following.done() or "cut off" in caplog.text)
        finally:
            suite.start()
        operator.allocate(job("second"))
        assert following.result() == ["second"]


def test_a_watch_that_is_refused_raises(client):
    with pytest.raises(InvalidArgumentError, match="after_revision"):
        next(client.watch_nodes(after_revision=-1))
