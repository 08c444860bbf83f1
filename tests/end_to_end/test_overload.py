"""More calls than the server can take, calls whose time is up, and a disk that is really full."""

import asyncio
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import grpc
import pytest

from rackwise import UnavailableError, job
from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.status import from_rpc_error
from rackwise.v1.ledger_pb2 import VerifyLedgerRequest
from rackwise.v1.scheduler_pb2 import AllocateRequest, RenewRequest
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from tests.deployments import Embedded
from tests.engines import SLOW_ON_POSTGRES, require_postgres
from tests.postgres import Postgres
from tests.processes import eventually

pytestmark = pytest.mark.slow


def tiny(name):
    return job(name, gpus=0, cpu_milli=1)


@pytest.fixture(scope="module")
def suite(tmp_path_factory, shared_database):
    with Embedded(tmp_path_factory.mktemp("overload"), max_backlog=50, database=shared_database) as suite:
        yield suite


@contextmanager
def frozen(suite):
    suite.server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        suite.server.process.send_signal(signal.SIGCONT)


async def outcome(call):
    try:
        await call
    except grpc.aio.AioRpcError as error:
        return error.code().name, from_rpc_error(error, "").reason
    return "OK", ""


async def test_a_flood_is_shed_as_unavailable_while_renewals_go_on_and_only_what_was_granted_is_booked(suite):
    with suite.client() as client:
        kept = client.allocate(job("kept", lease=600)).allocation
        async with grpc.aio.insecure_channel(suite.address, CHANNEL_OPTIONS) as channel:
            stub = SchedulerServiceStub(channel)
            await channel.channel_ready()
            # Past the 3,000 at which gRPC would begin to answer CANCELLED.
            calls = [stub.Allocate(AllocateRequest(job=tiny(f"flood-{number}"))) for number in range(4000)]
            renewals = [stub.Renew(RenewRequest(allocation_id=kept.id)) for _ in range(20)]
            outcomes = [await outcome(call) for call in calls]
            assert {await outcome(call) for call in renewals} == {("OK", "")}
        assert set(outcomes) == {("OK", ""), ("UNAVAILABLE", "OVERLOADED")}, Counter(outcomes)
        booked = {each.job.id for each in client.list_allocations() if each.job.id.startswith("flood")}
        assert booked == {f"flood-{number}" for number, (code, _) in enumerate(outcomes) if code == "OK"}
        assert client.allocate(tiny("afterwards")).allocation.shards


async def test_a_call_whose_deadline_passes_while_it_waits_is_not_run(suite):
    async with grpc.aio.insecure_channel(suite.address, CHANNEL_OPTIONS) as channel:
        stub = SchedulerServiceStub(channel)
        await channel.channel_ready()
        with frozen(suite):
            calls = [stub.Allocate(AllocateRequest(job=tiny(f"late-{number}")), timeout=0.2) for number in range(20)]
            assert {code for code, _ in await asyncio.gather(*map(outcome, calls))} == {"DEADLINE_EXCEEDED"}
        await stub.Allocate(AllocateRequest(job=tiny("late-but-wanted")))
    with suite.client() as client:
        assert [each.job.id for each in client.list_allocations() if "late" in each.job.id] == ["late-but-wanted"]


@contextmanager
def small_disk(folder):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("engine", SLOW_ON_POSTGRES)
def test_a_full_disk_gives_errors_loses_nothing_and_recovers(tmp_path, engine):
    with ExitStack() as stack:
        url, disk = None, tmp_path / "state"
        if engine == "postgres":
            require_postgres()
            postgres = stack.enter_context(Postgres())
            disk = postgres.folder / "disk"
        disk.mkdir()
        stack.enter_context(small_disk(disk))
        if engine == "postgres":
            subprocess.run(["chown", "--reference", postgres.folder, disk], check=True)
            postgres.sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
            postgres.sql("CREATE DATABASE fleet TABLESPACE small")
            url = postgres.url("fleet")
        suite = stack.enter_context(Embedded(tmp_path, database=url))
        client = stack.enter_context(suite.client(retry_seconds=0))
        granted = [client.allocate(job("before", lease=600)).allocation]
        with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(4096))
        with pytest.raises(UnavailableError, match=r"could not be stored: .*(disk is full|No space left)"):  # noqa: PT012
            for number in count():
                granted.append(client.allocate(tiny(f"during-{number}")).allocation)
        assert client.renew(granted[0]) == granted[0]
        assert list(client.list_allocations()) == granted

        (disk / "filler").unlink()
        granted.append(client.allocate(tiny(f"during-{number}")).allocation)
        suite.kill()
        client = stack.enter_context(suite.start().client())
        assert list(client.list_allocations()) == granted
        eventually(lambda: not client.get_ledger_checkpoint().lagging_sources)
        assert not list(client.stream(VerifyLedgerRequest()))[-1].faults
        assert [each.record.key for each in client.list_ledger_entries(action="allocation.granted")] == [
            a.id for a in granted
        ]
        assert suite.violations() == []
