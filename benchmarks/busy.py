"""How long large jobs and busy fleets stall the scheduler, and what they add to another tenant's grant."""

import argparse
import asyncio
import multiprocessing
import signal
import time
from statistics import fmean, median
from typing import Any, NamedTuple

import grpc

from benchmarks import targets
from benchmarks.scenes import SCENES, Scene
from benchmarks.secured import in_flight
from benchmarks.setting import describe_machine
from benchmarks.staged import GPUS, PROBER, Stage, percentile, staged
from rackwise import Job, Quota, Tenant
from rackwise.v1.scheduler_pb2 import AllocateRequest, ExplainRequest

BLOCK, LEAST_BLOCKS, UNWATCHED_SECONDS = 20, 5, 0.2
FLOODERS, FLOOD_SECONDS, FLOOD_ROUNDS = 100, 4, 3


class Figures(NamedTuple):
    stall_ms: float
    idle_ms: float
    grant_ms: float
    ratio_of_means: float
    seconds: float


async def _play(scene: Scene, idle: Stage) -> Figures:
    """Grants are timed in alternating blocks, there and on an idle fleet, for as long as the scene lasts.

    The scene is frozen during the idle fleet's blocks, or its use of the processor would slow those too.
    """
    async with staged() as stage:
        fields = await anext(steps := scene(stage))
        await stage.grant_seconds(BLOCK, **fields)
        await stage.longest_stall_seconds()
        began, playing = time.monotonic(), asyncio.ensure_future(anext(steps, None))
        alone, beside = list[float](), list[float]()
        while not playing.done():
            beside += await stage.grant_seconds(BLOCK, **fields)
            await asyncio.sleep(UNWATCHED_SECONDS)
            stage.server.process.send_signal(signal.SIGSTOP)
            alone += await idle.grant_seconds(BLOCK)
            stage.server.process.send_signal(signal.SIGCONT)
        await playing
        seconds, stall_ms = time.monotonic() - began, 1000 * await stage.longest_stall_seconds()
    return Figures(stall_ms, 1000 * median(alone), 1000 * median(beside), fmean(beside) / fmean(alone), seconds)


def _too_large() -> list[tuple[str, bytes]]:
    job = Job(id="large", tenant="small", nodes=1000, gpus=GPUS)
    return [
        ("Allocate", AllocateRequest(job=job).SerializeToString()),
        ("Explain", ExplainRequest(job=job).SerializeToString()),
    ]


async def _refused_seconds(call: Any, body: bytes) -> float:
    began = time.perf_counter()
    try:
        answer = await call(body)
    except grpc.aio.AioRpcError as error:
        answer = (error.details() or "").encode()
    seconds = time.perf_counter() - began
    assert b"has a quota of 8" in answer, answer
    return seconds


def _flood(address: str, started: Any, stop: Any) -> None:
    """In a process of its own, so that its calls do not hold up the ones that are timed."""

    async def flood() -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            calls = [
                (channel.unary_unary(f"/rackwise.v1.SchedulerService/{name}"), body) for name, body in _too_large()
            ]
            endless = (calls[index % 2] for index, _ in enumerate(iter(stop.is_set, True)))
            started.set()
            await in_flight(lambda each: _refused_seconds(*each), endless, FLOODERS)

    asyncio.run(flood())


async def _grants_for(stage: Stage, seconds: float) -> list[float]:
    until, found = time.monotonic() + seconds, list[float]()
    while time.monotonic() < until:
        found += await stage.grant_seconds(BLOCK)
    return found


async def _flooded() -> float:
    """Gives the longest stall."""
    spawning = multiprocessing.get_context("spawn")
    async with staged() as stage:
        await stage.add_nodes(1024)
        await stage.client.apply_tenants([Tenant(name="small", quota=Quota(gpu_milli=8000)), Tenant(name=PROBER)])
        await stage.longest_stall_seconds()
        (name, body), refused, alone, beside = _too_large()[0], list[float](), list[float](), list[float]()
        for _ in range(FLOOD_ROUNDS):
            refused += [
                await _refused_seconds(stage.method(f"rackwise.v1.SchedulerService/{name}"), body) for _ in range(100)
            ]
            alone += await _grants_for(stage, FLOOD_SECONDS)
            started, stop = spawning.Event(), spawning.Event()
            flooder = spawning.Process(target=_flood, args=(stage.server.address, started, stop), daemon=True)
            flooder.start()
            assert await asyncio.to_thread(started.wait, 60)
            beside += await _grants_for(stage, FLOOD_SECONDS)
            stop.set()
            await asyncio.to_thread(flooder.join, 60)
            assert flooder.exitcode == 0
        stall_ms = 1000 * await stage.longest_stall_seconds()
    print(f"\nA tenant with a quota of 8 keeps {FLOODERS} requests and Explains for 1,000 nodes in flight.")
    print(f"One of them alone takes {1000 * median(refused):.2f} ms, and a grant {1000 * median(alone):.2f} ms.")
    worst_alone, worst = (1000 * percentile(each, 0.99) for each in (alone, beside))
    print(f"Another tenant's 99th percentile is {worst:.1f} ms, and {worst_alone:.1f} ms alone.")
    print(f"Its median is {1000 * median(beside):.2f} ms, and the longest stall {stall_ms:.0f} ms.")
    targets.record("over_quota", median(refused) / median(alone))
    targets.record("flooded", worst / worst_alone)
    return stall_ms


async def _run(only: list[str]) -> None:
    print(f"{'':<52}{'stall':>9}{'idle':>10}{'beside':>10}{'ratio':>7}{'of means':>10}{'lasted':>8}")
    found = []
    async with staged() as idle:
        await idle.add_nodes(1024)
        await idle.grant_seconds(LEAST_BLOCKS * BLOCK)
        for title, scene in (each for name, each in SCENES.items() if name in only or not only):
            found.append(each := await _play(scene, idle))
            print(
                f"{title:<52}{each.stall_ms:>6.0f} ms{each.idle_ms:>7.2f} ms{each.grant_ms:>7.2f} ms"
                f"{each.grant_ms / each.idle_ms:>7.2f}{each.ratio_of_means:>10.2f}{each.seconds:>6.0f} s",
                flush=True,
            )
    stall_ms = await _flooded() if "flood" in only or not only else 0
    if not only:
        targets.record("stall", max(stall_ms, *(each.stall_ms for each in found)))
        targets.record("busy_grant", max(each.grant_ms / each.idle_ms for each in found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*SCENES, "flood"], nargs="+", default=[])
    only = parser.parse_args().only
    print(describe_machine())
    asyncio.run(_run(only))


if __name__ == "__main__":
    main()
