"""How soon grants resume when the scheduler's leader is killed or frozen, and PostgreSQL's rate beside SQLite's."""

import signal
import statistics
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.allocate import measure_up
from benchmarks.setting import describe_machine, met, only_option, skip, trace_fleet
from rackwise import job
from tests.postgres import Postgres, find_programs
from tests.standbys import Standbys

HELD_JOBS, TARGET_RATIO = 3000, 0.5
TARGET_SECONDS = {"killed": 3.0, "frozen": 15.0}


def _failovers(document: dict[str, Any], database: str, runs: int) -> dict[str, list[float]]:
    """From the signal until one call of the SDK, made at that moment, returns its grant."""
    found: dict[str, list[float]] = {"killed": [], "frozen": []}
    names = (f"job-{number}" for number in count())
    with (
        tempfile.TemporaryDirectory() as name,
        Standbys(Path(name), document, database, doubled=["scheduler"]) as fleet,
        fleet.client(retry_seconds=120) as client,
    ):
        for _ in range(HELD_JOBS // 500):
            client.batch_allocate(job(next(names)) for _ in range(500))
        for _ in range(runs):
            for fault, number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
                client.allocate(job(next(names)))
                leader = fleet.leader("scheduler")
                start = time.perf_counter()
                leader.signal(number)
                client.allocate(job(next(names)))
                found[fault].append(time.perf_counter() - start)
                leader.server.stop(signal.SIGKILL)
                fleet.start(leader)
                fleet.wait_until_up()
                time.sleep(2)
    return found


def main() -> None:
    runs, document = only_option(__doc__, "--runs", 5), trace_fleet()
    if not find_programs():
        skip("PostgreSQL's initdb and postgres")
    with Postgres() as postgres:
        version = postgres.sql("SHOW server_version")[0][0].split()[0]
        print(f"{len(document['nodes'])} nodes, PostgreSQL {version}, {runs} runs. {describe_machine()}", flush=True)
        for fault, seconds in _failovers(document, postgres.new_database(), runs).items():
            verdict = met(max(seconds) <= TARGET_SECONDS[fault])
            print(
                f"Leader {fault}: grants resume after {statistics.median(seconds):.2f} s, and at worst "
                f"{max(seconds):.2f} s. Target {TARGET_SECONDS[fault]:g} s: {verdict}.",
                flush=True,
            )
        engines = (((), ("--database", postgres.new_database())) for _ in range(runs))
        pairs = [[measure_up(document, *flags).per_second for flags in each] for each in engines]
    on_sqlite, on_postgres = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(postgres_rate / sqlite_rate for sqlite_rate, postgres_rate in pairs)
    verdict = met(statistics.median(ratios) >= TARGET_RATIO)
    print(
        f"Grants a second: {on_sqlite:.0f} on SQLite, {on_postgres:.0f} on PostgreSQL. Ratio "
        f"{statistics.median(ratios):.2f} (from {ratios[0]:.2f} to {ratios[-1]:.2f}). Target {TARGET_RATIO}: {verdict}."
    )


if __name__ == "__main__":
    main()
