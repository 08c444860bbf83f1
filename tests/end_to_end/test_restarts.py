"""The suite is killed or stopped, and started again on the same state."""

import asyncio
import signal
from itertools import count

import pytest

from rackwise import Budget, RefusedError, UnavailableError, job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_RELEASED, END_REASON_RELEASED
from tests.deployments import Embedded
from tests.processes import eventually, run_rackwise

pytestmark = pytest.mark.slow

FLEET = {"nodes": [{"name": "n", "count": 60, "gpus": 8, "model": "H100-80GB"}]}


async def test_kill_9_under_load_loses_no_acknowledged_call_and_books_no_gpu_twice(tmp_path, database):
    kept, released, numbers = [], [], count()

    async def caller(client, kill_at):
        with pytest.raises(UnavailableError):  # noqa: PT012
            for number in numbers:
                grant = await client.allocate(job(f"job-{number}", compute_milli=300 if number % 3 else None))
                if number % 2:
                    await grant.release()
                (released if number % 2 else kept).append(grant.allocation)
                if len(kept) >= kill_at:
                    suite.server.process.kill()

    with Embedded(tmp_path, FLEET, database=database) as suite:
        for kill_at in (120, 300):
            async with suite.async_client(retry_seconds=0) as client:
                await asyncio.gather(*(caller(client, kill_at) for _ in range(24)))
            suite.kill()
            suite.start()
        with suite.client() as client:
            stored = client.list_allocations(states=[ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_RELEASED])
            by_id = {allocation.id: allocation for allocation in stored}
            assert [by_id.get(allocation.id) for allocation in kept + released] == kept + released
            # Filling the fleet shows that the restarted scheduler knows which cards are taken.
            outcomes = client.batch_allocate(job(f"filler-{number}") for number in range(480))
            assert isinstance(outcomes[-1], RefusedError)
            assert client.get_stats().allocated_devices == 480
        assert suite.violations() == []


def test_a_graceful_stop_ends_open_watches_and_a_restart_carries_on(tmp_path, database):
    with (
        Embedded(tmp_path, stop_grace_seconds=600, database=database) as suite,
        suite.client(retry_seconds=0) as client,
    ):
        claimed = client.allocate(job("claimed", uuids="SIM-h1-0")).allocation
        client.prepare_shard(claimed)
        client.label_node("h2", {"tier": "spot"})
        client.take_offline(node="edge", reason="new fan")
        client.apply_budgets([Budget(domain="rack:r2", cap_watts=499)])
        watches = [client.watch_allocations(), client.watch_nodes(), client.watch_devices()]
        assert all(next(watch).changes for watch in watches)

        assert suite.server.stop(signal.SIGTERM) == 0
        assert '"level": "error"' not in suite.server.output
        assert "Traceback" not in suite.server.output
        for watch in watches:
            with pytest.raises(UnavailableError):
                list(watch)

        suite.start()
        with suite.client() as client:
            assert client.get_node("h2").labels["tier"] == "spot"
            for refused, cause in (
                (job("j", models="L4"), "new fan"),
                (job("j", models="A100"), "rack:fra/r2"),
                (job("j", uuids="SIM-h1-0"), "SIM-h1-0"),
            ):
                with pytest.raises(RefusedError, match=cause):
                    client.allocate(refused)
            client.release(claimed)
            eventually(lambda: client.get_allocation(claimed).state == ALLOCATION_STATE_RELEASED)
            assert client.get_allocation(claimed).end_reason == END_REASON_RELEASED
        assert suite.violations() == []


def test_the_fleet_files_budgets_come_back_when_facilitys_store_is_made_anew(tmp_path):
    with Embedded(tmp_path) as suite:
        suite.kill()
        for path in suite.state.glob("facility.db*"):
            path.unlink()
        run_rackwise("state", "create", "facility", "--state", suite.state).check_returncode()
        with suite.start().client() as client, pytest.raises(RefusedError, match="rack:fra/r2"):
            client.allocate(job("big", gpus=3, models="A100"))
