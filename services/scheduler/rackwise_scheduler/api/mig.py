"""The servicer of MigService."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

from rackwise.errors import missing
from rackwise.facts.names import check_name, check_text, nearest
from rackwise.limits import MAX_ID_BYTES
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import mig_pb2 as pb
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.planner import DeviceFacts, Geometry, NodeFacts, mig_obstacle
from rackwise_scheduler.state.lifecycle import booked_shards
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.hardware import HardwareWriter


@dataclass(frozen=True, slots=True)
class MigServicer:
    state: State
    writer: HardwareWriter

    async def PartitionDevice(self, request: pb.PartitionDeviceRequest) -> pb.PartitionDeviceResponse:
        check_text("request_id", request.request_id, MAX_ID_BYTES)
        layout = await self.state.commits.durably(
            lambda: self.writer.partition(
                self._device(request.device_uuid), request.profile.lower(), request.request_id
            )
        )
        return pb.PartitionDeviceResponse(layout=layout)

    async def ResetPartition(self, request: pb.ResetPartitionRequest) -> pb.ResetPartitionResponse:
        def reset() -> pb.MigLayout | None:
            if request.device_uuid not in self.state.sharing.layouts.latest:
                self._device(request.device_uuid)
            return self.writer.reset_partition(request.device_uuid)

        return pb.ResetPartitionResponse(layout=await self.state.commits.durably(reset))

    async def ListMigCards(self, request: pb.ListMigCardsRequest) -> pb.ListMigCardsResponse:
        def keyed() -> Iterator[tuple[str, pb.MigCard]]:
            for name in [request.node] if request.node else sorted(fleet.row_of):
                node = fleet.nodes[fleet.row_of[name]]
                for device in sorted(node.devices, key=lambda each: each.uuid) if not node.retired else ():
                    if (key := f"{name} {device.uuid}") > pager.after and device.mig_geometry and not device.retired:
                        yield key, self._card(node, device, device.mig_geometry)

        pager, fleet = Pager(request), self.state.fleet
        require_fresh(self.state.views.inventory)
        if request.node and request.node not in fleet.row_of:
            check_name("node", request.node)
            raise missing("node", f"there is no node {request.node}{nearest(request.node, fleet.row_of)}")
        cards, token = await self.state.commits.durably(lambda: pager.take(keyed()))
        return pb.ListMigCardsResponse(cards=cards, next_page_token=token)

    def WatchMigLayouts(self, request: pb.WatchMigLayoutsRequest) -> AsyncGenerator[pb.WatchMigLayoutsResponse]:
        return responses(pb.WatchMigLayoutsResponse, "layout", self.state.sharing.layouts.watch(request))

    def _device(self, uuid: str) -> DeviceFacts:
        check_name("device_uuid", uuid)
        require_fresh(self.state.views.inventory)
        if (device := self.state.fleet.device(uuid)) is None:
            raise missing("device", f"there is no device {uuid}")
        return device

    def _card(self, node: NodeFacts, device: DeviceFacts, geometry: Geometry) -> pb.MigCard:
        def slot(name: str, start: int) -> pb.MigSlot:
            profile = geometry.named(name)
            return slots.setdefault(
                (start, name), pb.MigSlot(profile=name, start=start, size=profile.size if profile else 1)
            )

        slots: dict[tuple[int, str], pb.MigSlot] = {}
        layout, obstacle = self.state.sharing.layouts.latest.get(device.uuid, pb.MigLayout()), mig_obstacle(device)
        for start in layout.starts:
            slot(layout.profile, start)
        for allocation in self.state.bookings.on_nodes([node.name]):
            for grant in (
                each for shard in booked_shards(allocation) for each in shard.devices if each.uuid == device.uuid
            ):
                if grant.mig_profile:
                    held = slot(grant.mig_profile, grant.mig_start)
                    held.allocation_id = allocation.id
                    held.tenant, held.job_id = allocation.job.tenant, allocation.job.id
                else:
                    obstacle = "is held in another mode"
        for instance in device.mig_instances:
            if instance.start is not None:
                found = slot(instance.profile, instance.start)
                found.exists, found.foreign = True, instance.foreign
        return pb.MigCard(
            device_uuid=device.uuid,
            node=node.name,
            model=device.model,
            positions=geometry.positions,
            enabled=device.mig_enabled,
            fixed_profile=layout.profile,
            slots=[slots[key] for key in sorted(slots)],
            obstacle=obstacle,
            simulated=device.simulated,
        )
