"""A node: it follows its assignment, claims its shards, confirms caps, and resets what is releasing."""

import asyncio

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import assignment_pb2 as pb
from tests.simulation.attempts import Attempt
from tests.simulation.power import Cards

_LOOK_SECONDS = 0.7


class Agent:
    def __init__(self, world, node):
        self._world, self._node, self._chance = world, node, world.chance(f"agent {node}")
        self._assignment, self._busy, self._unprepared = pb.Assignment(), set(), {}
        self._attempts, self._cards = {}, Cards(world, node) if world.shares_power else None

    async def run(self):
        world, followed = self._world, None
        if self._cards:
            world.loop.create_task(world.guarded(self._cards.run))
        while True:
            await asyncio.sleep(self._chance.uniform(0, 2 * _LOOK_SECONDS))
            if not world.hardware.is_up(self._node):
                continue
            if followed is not world.leaders.newest:
                followed = world.leaders.newest
                followed.start(world.guarded(self._follow, followed))
            for each in self._assignment.shards:
                if each.HasField("attempt") and self._is_busy_with(each.allocation_id):
                    continue
                if each.allocation_id not in self._busy and (request := self._next_request(each)):
                    self._busy.add(each.allocation_id)
                    world.spawn(self._send, each.allocation_id, request)

    def _is_busy_with(self, key):
        def assigned():
            return next((each for each in self._assignment.shards if each.allocation_id == key), None)

        if key not in self._attempts:
            self._attempts[key] = Attempt(self._world, self._node, key, assigned)
            self._world.loop.create_task(self._world.guarded(self._attempts[key].run))
        return not (self._attempts[key].is_over or assigned().shard.caps_pending)

    async def _follow(self, leader):
        if self._cards:
            self._cards.note_break()
        async for response in leader.stream(pb.WatchAssignmentsRequest(nodes=[self._node], reports_holdings=True)):
            for order in response.power_orders:
                await self._cards.receive(order)
            if leader is not self._world.leaders.newest:
                return
            for assignment in response.assignments:
                self._assignment = assignment
                self._world.record.assigned.append((assignment, self._world.disk.revision))

    def _next_request(self, assigned):
        key, chance, is_troubled = assigned.allocation_id, self._chance, not self._world.is_calm
        report = pb.ReportAssignmentRequest(node=self._node, generation=self._assignment.generation)
        is_running = key in self._attempts and not self._attempts[key].is_over
        if assigned.allocation_state == states.ALLOCATION_STATE_RELEASING and not is_running:
            report.resets.add(allocation_id=key, error="the card is busy" * (is_troubled and chance.random() < 0.2))
            return report
        if assigned.shard.caps_pending:
            report.capped_allocation_ids.append(key)
            return report
        is_active = assigned.allocation_state == states.ALLOCATION_STATE_ACTIVE
        if not is_active or key in self._attempts or assigned.shard.state != states.SHARD_STATE_BOOKED:
            return None
        if self._unprepared.setdefault(key, chance.random() < 0.3):
            return None
        if is_troubled and chance.random() < 0.05:
            return pb.FailShardRequest(node=self._node, allocation_id=key, error="the driver said no")
        return pb.ClaimShardRequest(node=self._node, allocation_id=key)

    async def _send(self, key, request):
        await asyncio.sleep(self._chance.expovariate(2))
        await self._world.network.call(request)
        await asyncio.sleep(_LOOK_SECONDS)
        self._busy.discard(key)
