"""What sharing power costs the scheduler, on 1,213 nodes whose jobs are busy and idle by turns.

Each node has its own stream, and makes its own calls. Readings arrive as facility sends them.
"""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import grpc

from benchmarks.lone_scheduler import CONTROL
from benchmarks.setting import cpu_seconds, describe_machine, met, only_option
from benchmarks.staged import GPU_WATTS, GPUS, NODES_IN_A_RACK, SITE, Stage, budget, staged
from rackwise.facts.watts import PRESSING
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise.v1.assignment_pb2 import WatchAssignmentsRequest
from rackwise.v1.assignment_pb2_grpc import AssignmentServiceStub
from rackwise.v1.facility_pb2 import WatchFacilityResponse
from rackwise.v1.power_pb2 import METER_KIND_GPU
from rackwise.v1.power_sharing_pb2_grpc import PowerServiceStub

NODES, JOB_GPUS, LEAST_WATTS, IDLE_WATTS = 1213, 4, 200, 120
BUSY_SECONDS, IDLE_SECONDS, READ_SECONDS, SETTLE_SECONDS = 210, 90, 5, 25
TARGET_CORES = 0.1


@dataclass
class Fleet:
    """The cards of all the nodes, and what has passed between them and the scheduler."""

    stub: PowerServiceStub
    limits: dict[str, int] = field(default_factory=dict)
    busy: set[str] = field(default_factory=set)
    orders: dict[str, pb.PowerOrder] = field(default_factory=dict)
    ordered: int = 0
    reported: int = 0

    def draw(self, uuid: str) -> int:
        return round(self.limits.get(uuid, GPU_WATTS) * 0.96 if uuid in self.busy else IDLE_WATTS) + random.randint(
            -9, 9
        )

    async def follow(self, channel: grpc.aio.Channel, node: str) -> None:
        async for response in AssignmentServiceStub(channel).WatchAssignments(WatchAssignmentsRequest(nodes=[node])):
            for order in response.power_orders:
                self.limits |= {each.device_uuid: each.watts for each in order.limits}
                self.orders[node], self.ordered = order, self.ordered + 1
                if order.awaits_report:
                    await self.report(order)

    async def report(self, order: pb.PowerOrder) -> None:
        report = pb.PowerReport(node=order.node, term=order.term, sequence=order.sequence)
        for each in order.limits:
            pressing = each.lent and self.draw(each.device_uuid) >= PRESSING * each.watts
            report.limits.add(device_uuid=each.device_uuid, watts=each.watts, pressing=pressing)
        self.reported += 1
        await self.stub.ReportPowerLimits(pb.ReportPowerLimitsRequest(reports=[report]))

    async def work(self, node: str, uuids: list[str]) -> None:
        is_busy = random.random() < BUSY_SECONDS / (BUSY_SECONDS + IDLE_SECONDS)
        while True:
            (self.busy.update if is_busy else self.busy.difference_update)(uuids)
            order = self.orders.get(node)
            if is_busy and order and any(each.lent for each in order.limits if each.device_uuid in uuids):
                await self.report(order)
            await asyncio.sleep(random.expovariate(1 / (BUSY_SECONDS if is_busy else IDLE_SECONDS)))
            is_busy = not is_busy

    async def keep_reading(self, stage: Stage, nodes: list[str]) -> None:
        began = time.monotonic()
        for second in range(10**6):
            response, now = WatchFacilityResponse(), {"seconds": int(time.time())}
            for uuid in (
                f"{node}-{slot}" for node in nodes[second % READ_SECONDS :: READ_SECONDS] for slot in range(GPUS)
            ):
                response.meters.add(kind=METER_KIND_GPU, subject=uuid, watts=self.draw(uuid), read_time=now)
            await stage.method(f"{CONTROL}/Facility")(response.SerializeToString())
            await asyncio.sleep(began + second + 1 - time.monotonic())


async def measure(seconds: float, *, shared: bool) -> float:
    nodes = [f"n{index:05}" for index in range(NODES)]
    async with staged() as stage, grpc.aio.insecure_channel(stage.server.address) as channel:
        await stage.add_nodes(NODES, least_watts=LEAST_WATTS)
        node_watts = GPUS * GPU_WATTS * (60 if shared else 100) // 100
        racks = (f"rack:s/r{index}" for index in range(-(-NODES // NODES_IN_A_RACK)))
        await stage.tell(*(budget(rack, NODES_IN_A_RACK * node_watts, share_power=shared) for rack in racks))
        await stage.tell(budget(SITE, (NODES + NODES_IN_A_RACK) * node_watts))
        held = await stage.ask(stage.job(gpus=JOB_GPUS) for _ in range(NODES * GPUS // JOB_GPUS))
        fleet = Fleet(PowerServiceStub(channel))
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as running, asyncio.TaskGroup() as group:
                for node in nodes:
                    group.create_task(fleet.follow(channel, node))
                for shard in (each.shards[0] for each in held):
                    group.create_task(fleet.work(shard.node, [device.uuid for device in shard.devices]))
                group.create_task(fleet.keep_reading(stage, nodes))
                await asyncio.sleep(SETTLE_SECONDS if shared else READ_SECONDS)
                await stage.longest_stall_seconds()
                used, fleet.ordered, fleet.reported = cpu_seconds(stage.server), 0, 0
                await asyncio.sleep(seconds)
                cores = (cpu_seconds(stage.server) - used) / seconds
                stall_ms = 1000 * await stage.longest_stall_seconds()
                running.reschedule(0)
    traffic = f"{fleet.ordered / seconds:.0f} orders and {fleet.reported / seconds:.0f} reports a second"
    print(f"{'Shared' if shared else 'Booked in full'}: {cores:.3f} of a core, {traffic}, a stall of {stall_ms:.0f} ms")
    return cores


async def main() -> None:
    seconds = only_option(__doc__, "--seconds", 60.0)
    print(f"The scheduler with {NODES} nodes of {GPUS} GPUs, for {seconds:.0f} s. {describe_machine()}")
    booked, shared = [await measure(seconds, shared=each) for each in (False, True)]
    cost = shared - booked
    print(f"Sharing costs {cost:.3f} of a core. Target {TARGET_CORES}: {met(cost < TARGET_CORES)}.")


if __name__ == "__main__":
    asyncio.run(main())
