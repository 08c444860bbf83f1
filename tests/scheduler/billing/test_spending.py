import pytest

from rackwise import FailedPreconditionError, RefusedError, UnavailableError, Workload, job
from rackwise.v1.scheduler_pb2 import AdoptRequest
from rackwise.v1.submission_pb2 import SubmitRequest
from tests.scheduler.billing.calls import DAY, FEBRUARY, HOUR, MARCH, go_to, price, set_prices, spent, upkeep
from tests.scheduler.tenancy.calls import free, in_state, queue, refused, reserve, set_tenant, skip, take
from tests.scheduler.tenancy.test_metering import totals


async def run_for(rig, seconds):
    await skip(rig, seconds)
    await rig.scheduler.spending.count()
    await rig.pass_time(0.5)


@pytest.fixture
async def limited(rig):
    """Tenant acme may spend 20, and has six GPUs at 2 an hour each."""
    await set_prices(rig, price("2"))
    await set_tenant(rig, monthly_spending_limit="20")
    await set_tenant(rig, "other")
    await take(rig, "runs", 6, tenant="acme")
    return rig


async def test_new_work_is_refused_at_the_limit_and_running_work_goes_on(limited):
    rig = limited
    await run_for(rig, HOUR)
    assert (await spent(rig), await spent(rig, "other")) == ("12.00", "")
    await take(rig, "still may", 0, cpu_milli=1000, tenant="acme")
    await run_for(rig, HOUR - 0.5)
    error = await refused(rig, tenant="acme", wait=True)
    assert (error.reason, error.metadata["limit"], error.metadata["spent"]) == ("SPENDING_LIMIT", "20.00", "24.00")
    assert "spent 24.00 EUR in 2027-02, and its monthly spending limit is 20.00 EUR" in error.message
    submission = {"job": job("submitted", gpus=1, tenant="acme")}
    with pytest.raises(RefusedError, match="has spent 24"):
        await rig.call(SubmitRequest(submission=submission, workload=Workload(command=["true"])))
    with pytest.raises(RefusedError, match="has spent 24"):
        await reserve(rig, "r", 1, HOUR, 2 * HOUR)
    await take(rig, "runs", 6, tenant="acme")  # A retry still gets its answer.
    await rig.call(AdoptRequest(job=job("adopted", tenant="acme", uuids=["n-7"])))
    await take(rig, "theirs", tenant="other")
    assert in_state(rig, "active") == {"runs", "still may", "adopted", "theirs"}


@pytest.mark.parametrize("lifted_by", ["a higher limit", "no limit", "a lower price", "the next month"])
async def test_queued_jobs_wait_until_it_is_lifted_and_hold_nobody_back(limited, lifted_by):
    rig = limited
    await queue(rig, "waits", 4, tenant="acme")
    await run_for(rig, 2 * HOUR)
    await free(rig, "runs", tenant="acme")
    await take(rig, "theirs", 8, tenant="other")
    await free(rig, "theirs", tenant="other")
    await upkeep(rig)
    await run_for(rig, HOUR)
    assert in_state(rig, "pending") == {"waits"}
    if lifted_by == "the next month":
        await go_to(rig, MARCH)
    elif lifted_by == "a lower price":
        await set_prices(rig, price("1", start=FEBRUARY))
    else:
        await set_tenant(rig, monthly_spending_limit="" if lifted_by == "no limit" else "24.01")
    await rig.pass_time(0.5)
    assert in_state(rig, "active") == {"waits"}
    await take(rig, "new", tenant="acme")


async def test_after_a_restart_a_limited_tenant_gets_nothing_until_its_spending_is_known(limited):
    rig = limited
    await queue(rig, "waits", 4, tenant="acme")
    await rig.restart()
    await free(rig, "runs", tenant="acme")
    await rig.pass_time(0.5)
    with pytest.raises(UnavailableError, match="still being added up"):
        await take(rig, "new", tenant="acme")
    await take(rig, "theirs", tenant="other")
    assert (in_state(rig, "pending"), await spent(rig)) == ({"waits"}, "")
    await run_for(rig, 1)
    assert in_state(rig, "pending") == set()


async def test_a_restart_reads_no_allocation_that_was_tallied_and_a_grant_reads_nothing(limited, monkeypatch):
    rig = limited
    await skip(rig, HOUR)
    await free(rig, "runs", tenant="acme")
    await upkeep(rig)
    await rig.scheduler.spending.count()
    await rig.restart()
    rows, read = [], rig.journal.database.read

    async def counting(query):
        rows.append(len(found := await read(query)))
        return found

    monkeypatch.setattr(rig.journal.database, "read", counting)
    await rig.scheduler.spending.count()
    assert (await spent(rig), sum(rows)) == ("12.00", 0)
    rows.clear()
    await take(rig, "new", tenant="acme")
    assert rows == []


async def test_a_new_limit_counts_the_whole_month_at_once_and_zero_allows_nothing(rig):
    assert "no price is set" in (await set_tenant(rig, "none", monthly_spending_limit="0")).warnings[0]
    assert (await refused(rig, tenant="none")).reason == "SPENDING_LIMIT"
    await set_tenant(rig)
    await set_prices(rig, price("1"))
    await reserve(rig, "r", 2, 0, 5 * HOUR)
    await skip(rig, DAY)
    await set_tenant(rig, monthly_spending_limit="10")
    assert (await refused(rig, tenant="acme")).metadata["spent"] == "10.00"


async def test_with_a_short_retention_what_is_folded_is_spent_once_and_keeps_its_price(limited, monkeypatch):
    rig = limited
    monkeypatch.setenv("RACKWISE_ALLOCATION_RETENTION_DAYS", "1")
    await rig.restart()
    await run_for(rig, HOUR - 0.5)
    await free(rig, "runs", tenant="acme")
    await skip(rig, 2 * DAY)
    await upkeep(rig)
    for _ in range(2):
        await rig.scheduler.spending.count()
        assert await spent(rig) == (await totals(rig, FEBRUARY)).without_lines.cost == "12.00"
        await rig.restart()
    with pytest.raises(FailedPreconditionError, match="past the retention"):
        await set_prices(rig, price("1", start=FEBRUARY))
