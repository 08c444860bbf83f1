"""Rackwise and the real kube-scheduler, back to back, on the same fleet and the same requests."""

import asyncio
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from benchmarks import targets
from benchmarks.kube import measure_kubernetes
from benchmarks.secured import BATCH, IN_FLIGHT, Result, Secured, median_ms, racked_fleet
from benchmarks.setting import describe_machine, memory_mb, only_option, skip
from tests.kubernetes.cluster import missing_programs
from tests.processes import RACKWISE, clean_environment

ONE_AT_A_TIME, UNDER_LOAD = 100, 3000


@dataclass(frozen=True)
class Ours(Result):
    batched_per_second: float
    command_seconds: float


async def _measure(up: Secured) -> Ours:
    async with up.calls() as method:
        idle_ms = await median_ms(method("Allocate"), [each.SerializeToString() for each in up.requests(ONE_AT_A_TIME)])
    unary = await up.grants_per_second(up.requests(UNDER_LOAD))
    memory = memory_mb(up.server)
    batched = await up.grants_per_second(up.requests(UNDER_LOAD), batched=True)
    return Ours(unary, idle_ms, memory, batched, statistics.median(_command_seconds(up) for _ in range(6)))


def _command_seconds(up: Secured) -> float:
    """The whole of a command that makes one call over TLS."""
    environment = clean_environment({"RACKWISE_STATE": up.state})
    start = time.perf_counter()
    subprocess.run([*RACKWISE, "stats", "--server", up.address], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def _row(label: str, values: Sequence[float], must: float, aim: float, unit: str) -> None:
    median, more_is_better = statistics.median(values), aim > must
    reaches = [median >= bound if more_is_better else median <= bound for bound in (must, aim)]
    verdict = "aim met" if reaches[1] else "met" if reaches[0] else "MISSED"
    spread = f"{min(values):.3g} to {max(values):.3g}"
    print(f"{label:<44}{median:>7.3g} {unit:<4}{spread:>16}{must:>7.3g}{aim:>7.3g}  {verdict}")


def main() -> None:
    runs, fleet = only_option(__doc__, "--runs", 5), racked_fleet()
    if missing := missing_programs():
        skip(f"{', '.join(missing)} on PATH")
    version = subprocess.run(["kube-scheduler", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(f"{len(fleet['nodes'])} nodes, {version}, {runs} interleaved runs. {describe_machine()}", flush=True)
    pairs: list[tuple[Ours, Result]] = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as name:
            theirs = measure_kubernetes(Path(name), fleet["nodes"], ONE_AT_A_TIME, UNDER_LOAD)
            with Secured(Path(name), fleet) as up:
                pairs.append((asyncio.run(_measure(up)), theirs))
    print(f"{'':<16}{'grants a second':>16}{'in batches':>12}{'idle median':>14}{'memory':>10}")
    for label, results in zip(("Rackwise", "kube-scheduler"), zip(*pairs, strict=True), strict=True):
        rate, idle, memory, *more = (statistics.median(vars(each)[key] for each in results) for key in vars(results[0]))
        print(f"{label:<16}{rate:>16.0f}{f'{more[0]:.0f}' if more else '-':>12}{idle:>11.2f} ms{memory:>7.0f} MB")
    print(f"\n{'':<44}{'median':>7}{'runs':>21}{'must':>7}{'aim':>7}")
    _row("Idle median latency, against its", [a.idle_median_ms / b.idle_median_ms for a, b in pairs], 1 / 2, 1 / 3, "x")
    _row("Memory of rackwise up", [ours.memory_mb for ours, _ in pairs], 250, 150, "MB")
    _row("A client command", [ours.command_seconds for ours, _ in pairs], 0.4, 0.25, "s")
    print(f"\nSingle calls have {IN_FLIGHT} in flight, and a batch has {BATCH} jobs.")
    for name, rate in (("single_calls", attrgetter("per_second")), ("batches", attrgetter("batched_per_second"))):
        ratios = sorted(rate(ours) / theirs.per_second for ours, theirs in pairs)
        targets.record(name, statistics.median(ratios))
        print(f"Single runs gave {ratios[0]:.3g} to {ratios[-1]:.3g}.")


if __name__ == "__main__":
    main()
