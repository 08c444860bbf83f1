"""Callers that never stop, and that write down all that they were told."""

import asyncio
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from rackwise import AlreadyExistsError, DeadlineExceededError, RackwiseError, RefusedError, UnavailableError, job

RACKS = ("r1", "r2", "r3")
FLEET = {
    "nodes": [
        {"name": f"{rack}-n", "count": 3, "gpus": 4, "model": "H100-80GB", "labels": {"site": "s", "rack": rack}}
        | ({"min_power_limit_watts": 200} if rack == "r2" else {})
        for rack in RACKS
    ]
}
# A rack's twelve cards could draw 8,400 W, so its cap is reached before its cards run out.
CAPS_WATTS = {"rack:s/r1": 4200, "rack:s/r2": 4900, "rack:s/r3": 7700}
SHARING_RACK, FLOOR_PERCENT = "rack:s/r2", 70
CALLERS, MOST_HELD = 6, 4
_SHAPES = (
    {},
    {},
    {"gpus": 2},
    {"nodes": 2},
    {"compute_milli": 400},
    {"mig": "3g.40gb"},
    {"external": True},
    {"lease": 3600},
)
# A job without a GPU fits even while the racks are at their caps.
_INSISTING_SHAPES = ({}, {"compute_milli": 600}, *[{"gpus": 0, "cpu_milli": 1}] * 4)


@dataclass
class Held:
    allocation: object
    asked_at: float
    granted_at: float
    letting_go_at: float = float("inf")
    released: bool = False


@dataclass
class Told:
    grants: list[Held] = field(default_factory=list)
    refused_jobs: list[str] = field(default_factory=list)
    refusals: Counter = field(default_factory=Counter)
    labels: list[str] = field(default_factory=list)
    holds: list[tuple[str, str]] = field(default_factory=list)
    enforced_holds: list[tuple[str, float, float]] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)

    def changes_by(self, service):
        by = {"scheduler": self.grants, "inventory": self.labels, "facility": self.holds, "attestation": self.tokens}
        return by[service]

    def calls(self):
        releases = sum(each.released for each in self.grants)
        return len(self.grants) + releases + len(self.labels) + len(self.holds) + len(self.tokens)


class Load:
    """It has a thread and an event loop of its own."""

    def __init__(self, standbys, seed, submitter=None):
        self.told, self._submitter = Told(), submitter
        self._standbys, self._chance, self._numbers = standbys, random.Random(seed), count()
        self._stopping, self._insisting = threading.Event(), 0
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_exception):
        self._stopping.set()
        self._thread.join(120)

    def insist_at(self, address, seconds):
        """A caller that knows of no standby. Its calls wait in a frozen leader's socket, and are read when it wakes."""

        async def ask(client, shape):
            with suppress(UnavailableError, DeadlineExceededError, RefusedError):
                name, asked_at = f"insisting-{next(self._numbers)}", time.monotonic()
                self._granted((await client.allocate(job(name, **shape))).allocation, asked_at)

        async def insist():
            self._insisting += 1
            async with self._standbys.async_client(server=address, retry_seconds=0, timeout_seconds=seconds) as client:
                await asyncio.gather(*(ask(client, shape) for shape in _INSISTING_SHAPES))
            self._insisting -= 1

        return asyncio.run_coroutine_threadsafe(insist(), self._loop)

    async def _run(self):
        self._loop = asyncio.get_running_loop()
        async with self._standbys.async_client(retry_seconds=5, timeout_seconds=10) as client:
            steps = [*(self._caller() for _ in range(CALLERS)), self._label, self._hold, self._make_token, self._tidy]
            if self._submitter:
                steps.append(lambda client: self._submitter.submit(client, _answered))
            await asyncio.gather(*(self._repeat(step, client) for step in steps))

    async def _repeat(self, step, client):
        while not self._stopping.is_set():
            try:
                await step(client)
            except Exception as error:
                self.told.surprises.append(f"a caller got {type(error).__name__}: {error}")
                await asyncio.sleep(1)

    def _caller(self):
        held = []

        async def step(client):
            if len(held) >= MOST_HELD or (held and self._chance.random() < 0.3):
                await self._release(client, held.pop(self._chance.randrange(len(held))))
            name, asked_at = f"job-{next(self._numbers)}", time.monotonic()
            wanted = job(name, **self._chance.choice(_SHAPES))
            try:
                grant = await _answered(lambda: client.allocate(wanted, request_id=name))
            except RefusedError as error:
                self.told.refused_jobs.append(name)
                self.told.refusals[error.reason] += 1
            else:
                held.append(self._granted(grant.allocation, asked_at))
                if self._chance.random() < 0.2:
                    with suppress(RackwiseError):  # Its node claims it, so its release must wait for a reset.
                        await client.prepare_shard(grant.allocation, node=grant.allocation.shards[0].node)
            await asyncio.sleep(0.05)

        return step

    def _granted(self, allocation, asked_at):
        self.told.grants.append(held := Held(allocation, asked_at, time.monotonic()))
        return held

    async def _release(self, client, held):
        held.letting_go_at = time.monotonic()
        await _answered(lambda: client.release(held.allocation))
        held.released = True

    async def _tidy(self, client):
        """Releases what insisting callers were granted, whether or not they heard of it."""
        await asyncio.sleep(2)
        with suppress(UnavailableError, DeadlineExceededError):
            for allocation in [each async for each in client.list_allocations() if each.job.id.startswith("insisting")]:
                if held := next((each for each in self.told.grants if each.allocation.id == allocation.id), None):
                    await self._release(client, held)
                elif not self._insisting:
                    await client.release(allocation)

    async def _label(self, client):
        value = f"v{next(self._numbers)}"
        await _answered(lambda: client.label_node("r1-n1", {"step": value}))
        self.told.labels.append(value)
        await asyncio.sleep(0.2)

    async def _hold(self, client):
        rack, reason = self._chance.choice(RACKS), f"hold {next(self._numbers)}"
        answer = await _answered(lambda: client.hold_domain(f"rack:s/{rack}", reason=reason))
        self.told.holds.append((rack, reason))
        since = time.monotonic()
        await asyncio.sleep(0.4)
        if answer.enforced:
            self.told.enforced_holds.append((rack, since, time.monotonic()))
        await _answered(lambda: client.unhold_domain(f"rack:s/{rack}", hold_id=answer.hold.id))
        await asyncio.sleep(0.2)

    async def _make_token(self, client):
        # A new leader has no secret to show for a request that its predecessor stored.
        with suppress(AlreadyExistsError):
            made = await _answered(lambda: client.create_token(f"viewer-{next(self._numbers)}", "viewer"))
            self.told.tokens.append(made.credential.id)
        await asyncio.sleep(0.4)


async def _answered(call):
    async with asyncio.timeout(120):
        while True:
            with suppress(UnavailableError, DeadlineExceededError):
                return await call()
