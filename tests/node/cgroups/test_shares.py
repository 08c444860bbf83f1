from hypothesis import given
from hypothesis import strategies as st

from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import Job
from rackwise_node.cgroups.shares import memory_limit_mib, shares_of

CORES, MEMORY_MIB = 192, 2_000_000
_JOB = st.builds(
    Job,
    cpu_milli=st.just(0) | st.integers(1, 24).map(lambda cores: cores * 1000),
    host_memory_mib=st.just(0) | st.integers(1, MEMORY_MIB // 8),
)


@given(st.lists(_JOB, max_size=8))
def test_a_job_gets_at_least_what_it_booked_when_all_want_more(listed):
    jobs = {f"a{index}": job for index, job in enumerate(listed)}
    shares = shares_of(
        CORES * 1000, MEMORY_MIB, [AssignedShard(allocation_id=key, job=job) for key, job in jobs.items()]
    )
    assert shares.pool_memory_mib + sum(job.host_memory_mib for job in listed) == MEMORY_MIB
    pooled = sum(shares.cpu_weights[key] for key, job in jobs.items() if not job.host_memory_mib)
    top = sum(shares.cpu_weights.values()) - pooled + shares.pool_cpu_weight * bool(pooled)
    for key, job in jobs.items():
        assert 1 <= shares.cpu_weights[key] <= 10_000
        weight = shares.cpu_weights[key] * (1 if job.host_memory_mib else shares.pool_cpu_weight / pooled)
        assert CORES * 1000 * weight / top >= 0.99 * job.cpu_milli


def test_a_host_that_is_booked_beyond_its_size_leaves_nothing_and_breaks_no_range():
    shares = shares_of(
        1000,
        100,
        [
            AssignedShard(allocation_id="big", job=Job(cpu_milli=900_000, host_memory_mib=200)),
            AssignedShard(allocation_id="none"),
        ],
    )
    assert (shares.cpu_weights, shares.pool_memory_mib) == ({"big": 10_000, "none": 1}, 0)


def test_a_task_has_room_for_the_gpu_memory_that_is_swapped_out_to_it():
    booked = AssignedShard(allocation_id="a", job={"host_memory_mib": 100}, shard={"host_memory_mib": 600})
    unbooked = AssignedShard(allocation_id="b", shard={"host_memory_mib": 300})
    assert [memory_limit_mib(each.job, each.shard) for each in (booked, unbooked)] == [600, 0]
    assert shares_of(1000, 1000, [booked, unbooked]).pool_memory_mib == 400
