"""One run: a storm of requests and faults, the calm after it, and the verdict."""

import asyncio
import logging
import random
import tempfile
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from rackwise.runtime.timing import slices
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise_scheduler import service
from rackwise_scheduler.admission import Patience
from tests.checker import History, check
from tests.simulation.agents import Agent
from tests.simulation.calm import lack_of_progress
from tests.simulation.clock import JumpingClock
from tests.simulation.disk import Disk
from tests.simulation.faults import Faults
from tests.simulation.hardware import Hardware
from tests.simulation.leaders import Leaders
from tests.simulation.loop import VirtualLoop
from tests.simulation.network import Network
from tests.simulation.operators import Operators, plain_pools
from tests.simulation.power import Building
from tests.simulation.promises import broken_promises
from tests.simulation.publishers import Publisher
from tests.simulation.record import Record
from tests.simulation.stored import read_store
from tests.simulation.submitters import Submitters
from tests.simulation.tenants import Tenants

STEPS = 300
# For the last delayed calls to arrive, and the last leader to start.
_SETTLE_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    seed: int
    steps: int
    history: History
    record: Record
    true_times: dict
    violations: list[str]
    shares_power: bool
    raises: int

    def report(self):
        replay = (
            f"python -m tests.simulation --seed {self.seed} --steps {self.steps}" + " --share-power" * self.shares_power
        )
        return "\n".join([f"seed {self.seed} fails. To replay it: {replay}", *self.violations[:10]])


def simulate(seed, steps=STEPS, *, shares_power=False):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackwise-simulation-")))
        world = World(seed, folder, shares_power)
        ids = world.chance("ids")
        stack.enter_context(patch("secrets.token_hex", lambda size=32: ids.randbytes(size).hex()))
        stack.enter_context(patch("time.monotonic", world.clock.monotonic))
        if seed % 2:
            _make_impatient(stack, world.chance("pauses"))
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        try:
            stuck = world.loop.run_until_complete(world.run(steps))
            history, wrong_rows = world.stored
        finally:
            world.leaders.close()
    history.nodes, history.facility, history.verdicts = (each.changes for each in world.publishers.values())
    history.metered_from = world.hardware.metered_from
    violations = [*world.record.problems, *check(history), *wrong_rows, *broken_promises(world, history), *stuck]
    raises = world.building.raises if shares_power else 0
    return Outcome(seed, steps, history, world.record, world.clock.read_at, violations, shares_power, raises)


def _make_impatient(stack, chance):
    """Its small jobs then take the way of large ones, through forks and slices, between which anything can happen."""

    async def rest(_slices, _account=""):
        await asyncio.sleep(chance.choice([0, 0, 0, 0.001, 0.02]))

    stack.enter_context(patch.object(service, "PATIENCE", Patience(decision_units=16, review_units=60)))
    stack.enter_context(patch.object(slices, "MOST_STEPS", 2))
    stack.enter_context(patch.object(slices.Slices, "rest", rest))


class World:
    def __init__(self, seed, folder, shares_power):
        self.shares_power = shares_power
        self.loop, self.record, self.is_calm, self.stored = VirtualLoop(), Record(), False, None
        self._seed, self._chances, self._tasks, self._calm = seed, {}, {}, asyncio.Event()
        self.clock, self.disk = JumpingClock(self.loop, self.chance("clock")), Disk(folder / "scheduler.db")
        self.publishers = {name: Publisher(self, name) for name in ("inventory", "facility", "attestation")}
        self.leaders, self.network, self.hardware = Leaders(self), Network(self), Hardware(self)
        self.tenants, self.building = Tenants(self), Building(self) if shares_power else None

    def chance(self, part):
        """Each part has its own, so that a change in one leaves the others' choices as they were."""
        return self._chances.setdefault(part, random.Random(f"{self._seed} {part}"))

    def note(self, text):
        self.record.lines.append((self.loop.now, text))

    def fault(self, kind):
        self.record.faults[kind] += 1
        self.note(f"fault: {kind}")

    def blame(self, what, error):
        self.record.problems.append(f"{what}:\n{''.join(traceback.format_exception(error, limit=-6))}")

    async def guarded(self, action, *arguments):
        try:
            result = action(*arguments)
            return await result if asyncio.iscoroutine(result) else result
        except Exception as error:
            self.blame("a task of the simulation failed", error)

    def spawn(self, action, *arguments):
        """For what ends by itself. The calm begins when all of these have."""
        task = self.loop.create_task(self.guarded(action, *arguments))
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def wait(self, seconds):
        """The end of the storm cuts it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._calm.wait()

    async def run(self, steps):
        self.leaders.start()
        for name in self.hardware.sound:
            self.loop.create_task(self.guarded(Agent(self, name).run))
        await asyncio.sleep(1)
        await self.network.call(ApplyPoolsRequest(pools=plain_pools()))
        await self._storm(steps)
        self.note("the faults stop")
        give_up_at = self.loop.now + _SETTLE_SECONDS
        self.is_calm, self.network.trouble = True, 0
        self._calm.set()
        await asyncio.sleep(0)
        self.disk.coming_faults.clear()
        while self._tasks and self.loop.now < give_up_at:
            await asyncio.sleep(1)
        while self.leaders.newest.is_dead and self.loop.now < give_up_at:
            await asyncio.sleep(1)
        stuck = await lack_of_progress(self)
        self.stored = read_store(self.disk.path)
        return stuck

    async def _storm(self, steps):
        chance, operators, faults, hardware = self.chance("storm"), Operators(self), Faults(self), self.hardware
        rare = {
            operators.end_a_job: 3,
            operators.mark: 2,
            operators.partition: 1.5,
            operators.set_quota: 1.5,
            operators.set_pools: 1,
            operators.report_load: 0.5,
            operators.reserve: 1.5,
            operators.set_budget: 2,
            operators.hold: 1,
            operators.cut_a_feed: 0.5,
            hardware.churn: 6,
            hardware.attest: 3,
            hardware.read_meters: 2,
            faults.crash: 0.2,
            faults.pause: 0.3,
            faults.depose: 0.5,
            faults.spoil_a_commit: 2,
            faults.fill_the_disk: 0.4,
            faults.jump_the_clock: 1,
            faults.delay_a_watch: 0.6,
            faults.stop_a_peer: 0.4,
        }
        if self.shares_power:
            del rare[operators.set_budget], rare[operators.cut_a_feed], rare[hardware.read_meters]
            rare |= {self.building.read_meters: 8, self.building.curtail: 0.5}
        # Each seed leaves some kinds out and doubles others. An even mix would hide what needs a quiet stretch.
        weights = {action: weight * chance.choice([0, 1, 1, 2]) for action, weight in rare.items()}
        tenants = self.tenants
        weights |= {tenants.allocate: 40, tenants.allocate_batch: 3, tenants.adopt: 1, tenants.look: 4}
        submitters = Submitters(self)
        weights |= {submitters.submit: 7, submitters.serve: 0.7}
        self.network.trouble = chance.choice([0.01, 0.04, 0.1])
        for action in chance.choices(list(weights), list(weights.values()), k=steps):
            self.spawn(action)
            # Bursts, so that calls share a commit and depend on one another.
            await asyncio.sleep(chance.expovariate(chance.choice([300, 1.5])))
