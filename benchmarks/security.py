"""What TLS, tokens and the ledger cost. Processor time is given too, since it depends less on what else runs."""

import asyncio
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc

from benchmarks.secured import in_flight
from benchmarks.setting import cpu_seconds, describe_machine, only_option, simulated
from rackwise import Client
from rackwise.facts.tokens import bearer
from rackwise.v1.job_pb2 import Job
from rackwise.v1.ledger_pb2 import VerifyLedgerRequest
from rackwise.v1.scheduler_pb2 import AllocateRequest
from tests.ledger.rig import Rig
from tests.processes import Server

GRANTS, IN_FLIGHT, BACKLOG = 8000, 64, 40_000
FLEET = {"nodes": [{"name": "n", "count": GRANTS // 8, "gpus": 8, "model": "H100-80GB", "attestation": "none"}]}

Figures = dict[str, float]


@contextmanager
def _timed(server: Server, figures: Figures, label: str, count: int) -> Iterator[None]:
    used, started = cpu_seconds(server), time.perf_counter()
    yield
    figures[f"{label}, a second"] = count / (time.perf_counter() - started)
    figures[f"{label}, processor microseconds each"] = 1e6 * (cpu_seconds(server) - used) / count


async def _grant_all(address: str, state: Path, token: str) -> None:
    jobs = (Job(id=f"job-{index}", gpus=1) for index in range(GRANTS))
    requests = [AllocateRequest(job=job, request_id=job.id).SerializeToString() for job in jobs]
    metadata = [bearer(token)] if token else []
    if token:
        channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials((state / "ca.pem").read_bytes()))
    else:
        channel = grpc.aio.insecure_channel(address)
    async with channel:
        call = channel.unary_unary("/rackwise.v1.SchedulerService/Allocate")
        await in_flight(partial(call, metadata=metadata), requests, IN_FLIGHT)  # A refusal raises.


def _run(folder: Path) -> Figures:
    figures: Figures = {}
    for label, flags in (("grants with --insecure", ["--insecure"]), ("grants with TLS and a token", [])):
        with simulated(FLEET, *flags) as (server, state), Client(server.address, state=state) as client:
            token = "" if flags else client.create_token("benchmark", "operator").token
            client.get_ledger_checkpoint()
            with _timed(server, figures, label, GRANTS):
                asyncio.run(_grant_all(server.address, state, token))
                size = client.get_ledger_checkpoint().checkpoint.size  # So that the ledger's work is counted.
            with _timed(server, figures, "entries verified", size):
                assert not list(client.stream(VerifyLedgerRequest()))[-1].faults
            server.stop()
            if token:
                figures["bytes stored for an entry"] = (state / "ledger.db").stat().st_size / size
    return figures | asyncio.run(_intake(folder))


async def _intake(folder: Path) -> Figures:
    """Both ends of the ledger's work by itself, as after an outage, on events of about a grant's size."""
    logging.disable(logging.WARNING)  # The other services are not there.
    rig = Rig(folder)
    for index in range(BACKLOG):
        rig.notebook.put(f"n{index}", detection_notes=["x" * 700])
    await rig.notebook.journal.settled()
    used = time.process_time()
    await rig.start()
    while (await rig.write()).size < BACKLOG:
        pass
    used = time.process_time() - used
    await rig.stop()
    await rig.notebook.journal.close()
    return {"events taken into the ledger, processor microseconds each": 1e6 * used / BACKLOG}


def main() -> None:
    runs = []
    for _ in range(only_option(__doc__, "--runs", 3)):
        with tempfile.TemporaryDirectory() as name:
            runs.append(_run(Path(name)))
    print(f"`rackwise up` with {GRANTS} simulated GPUs: median of {len(runs)} runs. {describe_machine()}")
    for label in runs[0]:
        values = sorted(run[label] for run in runs)
        print(f"{label:<62}{statistics.median(values):>8.0f}  (from {values[0]:.0f} to {values[-1]:.0f})")


if __name__ == "__main__":
    main()
