"""The servicer of InventoryService."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from google.protobuf.duration_pb2 import Duration

from rackwise.errors import UnavailableError
from rackwise.facts.names import check_count
from rackwise.limits import MAX_BATCH_SIZE, MAX_LABELS
from rackwise.repairs import is_under_way
from rackwise.runtime.access.callers import caller_tenant, require_node, the_caller
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.runtime.watch.watches import watch
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.check_pb2 import REPAIR_STATE_WAITING
from rackwise.v1.event_pb2 import WATCH_PHASE_CHANGES, WATCH_PHASE_HEARTBEAT
from rackwise_inventory import listing
from rackwise_inventory.facility_link import FacilityLink
from rackwise_inventory.liveness import Liveness
from rackwise_inventory.moves import Move, Restrictions
from rackwise_inventory.readings import Readings
from rackwise_inventory.registry import Registry, find_node
from rackwise_inventory.tenant_view import shown_device, shown_node
from rackwise_inventory.validation import check_beat, check_report


@dataclass(frozen=True, slots=True)
class InventoryServicer:
    journal: Journal
    nodes: Collection[pb.Node]
    registry: Registry
    liveness: Liveness
    readings: Readings
    enforcement: Enforcement
    facility: FacilityLink
    heartbeat_interval: Duration

    async def RegisterNode(self, request: pb.RegisterNodeRequest) -> pb.RegisterNodeResponse:
        def register() -> pb.Node:
            node = self.registry.register(request.node, restrictions, the_caller().credential_id, force=request.force)
            self.liveness.heard(node.name)
            if node.former_names != former_names:
                self.liveness.ask_for_report(node.name)
            return node

        require_node(request.node.name)
        self.liveness.report_came()
        self.journal.check_capacity()
        check_report(request.node)
        # Or the scheduler would never learn whose the marks, pools and jobs under that name are.
        if request.node.name in self.registry.renamed_to and not await self.enforcement.commit():
            raise UnavailableError(f"the scheduler has not yet heard that the former {request.node.name} was renamed")
        restrictions = await self._restrictions_on(request.node)
        former_names = self.nodes.latest.get(request.node.name, pb.Node()).former_names
        node = await self.journal.durably(register)
        for former in node.former_names:
            self.readings.replace(former, ())
        may_be_news = bool(node.former_names) and not self.liveness.is_registered(node.name)
        pending = may_be_news and not await self.enforcement.commit()
        if self.nodes.latest.get(node.name) is node and not pending:
            self.liveness.registered(node.name)
        awaits_permit = node.repair.state == REPAIR_STATE_WAITING and is_under_way(node.repair)
        enforced = awaits_permit and await self.enforcement.commit()
        if awaits_permit and not enforced:
            self.liveness.ask_for_report(node.name)
        return pb.RegisterNodeResponse(
            node=node, heartbeat_interval=self.heartbeat_interval, rename_pending=pending, repair_enforced=enforced
        )

    async def Heartbeat(self, request: pb.HeartbeatRequest) -> pb.HeartbeatResponse:
        check_count("beats", request.beats, MAX_BATCH_SIZE)
        for index, beat in enumerate(request.beats):
            require_node(beat.node)
            check_beat(f"beats[{index}]", beat)
            if the_caller().nodes is not None and beat.node in self.nodes.latest:
                _drop_foreign_readings(beat, self.nodes.latest[beat.node])
        unregistered = await self.journal.durably(
            lambda: [beat.node for beat in request.beats if not self.liveness.beat(beat)]
        )
        unregistered += self.registry.limit.could_be_checked(beat.node for beat in request.beats)
        return pb.HeartbeatResponse(unregistered_nodes=unregistered, heartbeat_interval=self.heartbeat_interval)

    async def GetNode(self, request: pb.GetNodeRequest) -> pb.GetNodeResponse:
        node = find_node(self.nodes.committed, request.node)
        times = self.liveness.heartbeat_times([] if caller_tenant() else [node.name])
        return pb.GetNodeResponse(node=shown_node(node), heartbeat_time=times.get(node.name))

    async def ListNodes(self, request: pb.ListNodesRequest) -> pb.ListNodesResponse:
        nodes, token = listing.page_of_nodes(self.nodes.committed, request)
        timed = nodes if request.with_heartbeats and not caller_tenant() else []
        times = self.liveness.heartbeat_times(node.name for node in timed)
        return pb.ListNodesResponse(nodes=map(shown_node, nodes), next_page_token=token, heartbeat_times=times)

    async def WatchNodes(self, request: pb.WatchNodesRequest) -> AsyncGenerator[pb.WatchNodesResponse]:
        async for position, changes in watch(
            self.journal, self.nodes, request, lambda node: request.node in ("", node.name)
        ):
            yield pb.WatchNodesResponse(
                position=position, changes=[pb.NodeChange(event=event, node=node) for event, node in changes]
            )

    async def ListNodeHistory(self, request: pb.ListNodeHistoryRequest) -> pb.ListNodeHistoryResponse:
        pager = Pager(request)
        name = request.node
        if name not in self.registry.renamed_to:
            find_node(self.nodes.committed, name)
        records = await self.journal.history(self.nodes, name, int(pager.after or 0), pager.size + 1)
        changes, token = pager.take(
            (str(record.revision), pb.NodeChange(event=record.event(), node=record.value)) for record in records
        )
        return pb.ListNodeHistoryResponse(changes=changes, next_page_token=token)

    async def GetDevice(self, request: pb.GetDeviceRequest) -> pb.GetDeviceResponse:
        device = await self.journal.durably(lambda: self.registry.device(request.device_uuid))
        return pb.GetDeviceResponse(device=shown_device(device))

    async def ListDevices(self, request: pb.ListDevicesRequest) -> pb.ListDevicesResponse:
        devices, token = listing.page_of_devices(self.nodes.committed, request)
        return pb.ListDevicesResponse(devices=map(shown_device, devices), next_page_token=token)

    async def WatchDevices(self, request: pb.WatchDevicesRequest) -> AsyncGenerator[pb.WatchDevicesResponse]:
        async for position, changes in watch(self.journal, self.nodes, request):
            of_devices = [change for event, node in changes for change in listing.device_changes(event, node)]
            if position.phase == WATCH_PHASE_CHANGES and not of_devices:
                position.phase = WATCH_PHASE_HEARTBEAT
            yield pb.WatchDevicesResponse(position=position, changes=of_devices)

    async def LabelNode(self, request: pb.LabelNodeRequest) -> pb.LabelNodeResponse:
        check_count("remove_keys", request.remove_keys, MAX_LABELS)
        restrictions = await self._restrictions_unless_forced(
            lambda: self.registry.move_by_label(request), force=request.force
        )
        node, warnings = self.registry.label(request, restrictions)
        return pb.LabelNodeResponse(node=node, warnings=warnings, enforced=await self.enforcement.commit())

    async def RetireNode(self, request: pb.RetireNodeRequest) -> pb.RetireNodeResponse:
        node = self.registry.retire_node(request.node)
        self.liveness.ask_for_report(node.name)
        return pb.RetireNodeResponse(node=node, enforced=await self.enforcement.commit())

    async def RestoreNode(self, request: pb.RestoreNodeRequest) -> pb.RestoreNodeResponse:
        name, force = request.node, request.force
        restrictions = await self._restrictions_unless_forced(lambda: self.registry.move_by_restore(name), force=force)
        node = await self.journal.durably(lambda: self.registry.restore_node(name, restrictions, force=force))
        return pb.RestoreNodeResponse(node=node)

    async def RetireDevice(self, request: pb.RetireDeviceRequest) -> pb.RetireDeviceResponse:
        device = self.registry.retire_device(request.device_uuid)
        self.liveness.ask_for_report(device.node)
        return pb.RetireDeviceResponse(device=device, enforced=await self.enforcement.commit())

    async def RestoreDevice(self, request: pb.RestoreDeviceRequest) -> pb.RestoreDeviceResponse:
        device = await self.journal.durably(lambda: self.registry.restore_device(request.device_uuid))
        self.liveness.ask_for_report(device.node)
        return pb.RestoreDeviceResponse(device=device)

    async def ClearQuarantine(self, request: pb.ClearQuarantineRequest) -> pb.ClearQuarantineResponse:
        device = await self.journal.durably(
            lambda: self.registry.clear_quarantine(request.device_uuid, request.fault_id)
        )
        self.liveness.ask_for_report(device.node)
        return pb.ClearQuarantineResponse(device=device)

    async def RequestCheck(self, request: pb.RequestCheckRequest) -> pb.RequestCheckResponse:
        devices = await self.journal.durably(lambda: self.registry.request_check(request.node, request.device_uuid))
        self.liveness.ask_for_report(devices[0].node)
        return pb.RequestCheckResponse(devices=devices)

    async def GetRepairLimit(self, request: pb.GetRepairLimitRequest) -> pb.GetRepairLimitResponse:
        return await self.journal.durably(self.registry.limit.summary)

    async def ListReadings(self, request: pb.ListReadingsRequest) -> pb.ListReadingsResponse:
        check_count("nodes", request.nodes, MAX_BATCH_SIZE)
        known = self.readings.by_node
        wanted = {name: known[name] for name in request.nodes if name in known} if request.nodes else known
        nodes, token = Pager(request).take_from(wanted)
        return pb.ListReadingsResponse(nodes=nodes, next_page_token=token)

    async def WatchReadings(self, request: pb.WatchReadingsRequest) -> AsyncGenerator[pb.WatchReadingsResponse]:
        async with aclosing(self.readings.watch()) as batches:
            async for nodes in batches:
                yield pb.WatchReadingsResponse(nodes=nodes)

    async def AcknowledgeNodes(self, request: pb.AcknowledgeNodesRequest) -> pb.AcknowledgeNodesResponse:
        if request.restricting:
            self.facility.void_answers()
            await self.journal.settled()
        return pb.AcknowledgeNodesResponse(latest=self.enforcement.acknowledge(request.acknowledgement))

    async def _restrictions_on(self, report: pb.Node) -> Restrictions | None:
        """None if facility does not answer, and the node asks for no other domains than it did last time."""
        try:
            return await self.facility.restrictions(lambda: self.registry.move_by_report(report))
        except UnavailableError:
            stored = self.nodes.latest.get(report.name)
            if stored and stored.kept_labels and stored.reported_labels == report.reported_labels:
                return None
            raise

    async def _restrictions_unless_forced(self, move_now: Callable[[], Move], *, force: bool) -> Restrictions:
        """A forced change asks only so that it can say what the node leaves."""
        try:
            return await self.facility.restrictions(move_now)
        except UnavailableError:
            if force:
                return {}
            raise


def _drop_foreign_readings(beat: pb.NodeBeat, node: pb.Node) -> None:
    """Power is metered by device, so a made-up reading for another node's card could get its jobs evicted."""
    own = {device.uuid for device in node.devices}
    for index in [index for index, reading in enumerate(beat.readings) if reading.device_uuid not in own][::-1]:
        del beat.readings[index]
