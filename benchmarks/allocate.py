"""Durable unary Allocate on the 1,213-node Alibaba fleet, beside a bare grpc.aio echo of the same requests."""

import asyncio
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from benchmarks.echo_server import ECHO_PATH
from benchmarks.secured import Result, in_flight, median_ms
from benchmarks.setting import describe_machine, memory_mb, met, only_option, simulated, trace_fleet
from rackwise.v1.job_pb2 import Job
from rackwise.v1.scheduler_pb2 import AllocateRequest
from tests.processes import Server

ALLOCATE_PATH = "/rackwise.v1.SchedulerService/Allocate"
ONE_AT_A_TIME, UNDER_LOAD, IN_FLIGHT = 100, 3000, 32
TARGET_RATIO = 0.25


def _requests(prefix: str, count: int) -> list[bytes]:
    jobs = (Job(id=f"{prefix}{index}", gpus=1, cpu_milli=4000, host_memory_mib=16_384) for index in range(count))
    return [AllocateRequest(job=job, request_id=secrets.token_hex(12)).SerializeToString() for job in jobs]


async def measure(server: Server, path: str) -> Result:
    async with grpc.aio.insecure_channel(server.address) as channel:
        call: Callable[[bytes], Awaitable[Any]] = channel.unary_unary(path)
        await channel.channel_ready()
        idle_ms = await median_ms(call, _requests("idle-", ONE_AT_A_TIME))
        requests, start = _requests("load-", UNDER_LOAD), time.perf_counter()
        await in_flight(call, requests, IN_FLIGHT)  # A refusal raises, so every call that is counted is a grant.
        return Result(UNDER_LOAD / (time.perf_counter() - start), idle_ms, memory_mb(server))


def measure_up(fleet: dict[str, Any], *flags: str) -> Result:
    with simulated(fleet, "--insecure", *flags) as (server, _):
        return asyncio.run(measure(server, ALLOCATE_PATH))


def _measure_echo() -> Result:
    program = sys.executable, Path(__file__).with_name("echo_server.py")
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "echo.log"), program=program) as echo:
        return asyncio.run(measure(echo.wait_ready(), ECHO_PATH))


def main() -> None:
    runs, document = only_option(__doc__, "--runs", 5), trace_fleet()
    pairs = [(_measure_echo(), measure_up(document)) for _ in range(runs)]
    print(f"Allocate on {len(document['nodes'])} nodes: median of {runs} interleaved runs. {describe_machine()}")
    print(f"{'':<18}{'calls a second':>16}{'idle median':>14}{'memory':>10}")
    for label, results in zip(("grpc.aio echo", "durable Allocate"), zip(*pairs, strict=True), strict=True):
        rate, idle, memory = (statistics.median(getattr(each, field) for each in results) for field in vars(results[0]))
        print(f"{label:<18}{rate:>16.0f}{idle:>11.2f} ms{memory:>7.0f} MB")
    ratios = sorted(ours.per_second / floor.per_second for floor, ours in pairs)
    ratio = statistics.median(ratios)
    verdict = met(ratio >= TARGET_RATIO)
    print(f"Allocate / echo: {ratio:.2f} (from {ratios[0]:.2f} to {ratios[-1]:.2f}). Target {TARGET_RATIO}: {verdict}.")


if __name__ == "__main__":
    main()
