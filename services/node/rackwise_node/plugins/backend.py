"""A plugin as a backend, so that its devices are watched, granted and reset as GPUs are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc

from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.errors import InvalidArgumentError
from rackwise.facts.names import check_name, clipped
from rackwise.v1 import plugin_pb2 as pb
from rackwise.v1.plugin_pb2_grpc import PluginServiceStub
from rackwise_node.backends.device_ids import pci_address
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.handover import DeviceNode, Handover, HostNodes, Mount, Needs, Share
from rackwise_node.backends.interface import Backend, BackendError, Outcome, Probe, UnreachableError
from rackwise_node.backends.sysfs import with_numa_node
from rackwise_node.cgroups.device_numbers import of_files
from rackwise_node.plugins.answers import check_prepared, check_status

T = TypeVar("T")

QUICK_SECONDS = 5.0


def dial(socket: Path) -> grpc.Channel:
    return grpc.insecure_channel(f"unix:{socket.absolute()}", CHANNEL_OPTIONS)


class PluginBackend(Backend):
    def __init__(self, socket: Path, node: str, slow_seconds: float, quick_seconds: float = QUICK_SECONDS) -> None:
        self.vendor = f"plugin {socket.stem}"
        # The node's name makes an id unique in the fleet, and keeps a plugin from claiming another's device.
        self._prefix = f"{node}.{socket.stem}."
        self._slow_seconds, self._quick_seconds = slow_seconds, quick_seconds
        self._channel = dial(socket)
        self._stub = PluginServiceStub(self._channel)
        self._nodes: dict[str, list[Path]] = {}  # By device, as last listed, so that they stay shut while it is down.

    def probe(self) -> Probe:
        try:
            devices = tuple(map(self._facts, self._status().devices))
        except BackendError as error:
            return Probe(self.vendor, Outcome.FAILED, source=self.vendor, detail=str(error))
        return Probe(self.vendor, Outcome.FOUND if devices else Outcome.NO_DEVICES, devices, self.vendor)

    def sample(self, uuid: str) -> Sample:
        for device in self._status().devices:
            if self._prefix + device.id == uuid:
                return Sample(trouble=clipped(device.trouble), fault=clipped(device.fault))
        raise BackendError(f"{self.vendor} no longer lists it")

    def supports(self, device: DeviceFacts, runtime: str) -> bool:
        answer = self._call(self._stub.Query, pb.QueryRequest(runtime=runtime), self._quick_seconds)
        return self._id(device.uuid) in answer.device_ids

    def allocate(self, handover: Handover) -> None:
        grants = [
            pb.PluginGrant(device_id=self._id(each.device.uuid), runtime=each.runtime) for each in handover.shares
        ]
        request = pb.PluginServiceAllocateRequest(allocation_id=handover.allocation_id, grants=grants)
        self._call(self._stub.Allocate, request, self._slow_seconds)

    def prepare(self, handover: Handover) -> Needs:
        request = pb.PrepareRequest(allocation_id=handover.allocation_id)
        answer = self._checked(check_prepared, self._call(self._stub.Prepare, request, self._slow_seconds))
        return Needs(
            dict(answer.environment),
            tuple(DeviceNode(each.container_path or each.host_path, each.host_path) for each in answer.device_nodes),
            tuple(
                Mount(each.container_path or each.host_path, each.host_path, each.writable) for each in answer.mounts
            ),
        )

    def host_nodes(self, share: Share, root: Path) -> HostNodes:
        """Its holder also gets the nodes that Prepare names."""
        return HostNodes(of_files(self._nodes.get(self._id(share.device.uuid), ())))

    def reset(self, allocation_id: str, uuid: str) -> None:
        request = pb.ResetRequest(allocation_id=allocation_id, device_id=self._id(uuid))
        self._call(self._stub.Reset, request, self._slow_seconds)

    def release(self, allocation_id: str, uuid: str) -> None:
        request = pb.PluginServiceReleaseRequest(allocation_id=allocation_id, device_id=self._id(uuid))
        self._call(self._stub.Release, request, self._slow_seconds)

    def close(self) -> None:
        self._channel.close()

    def _status(self) -> pb.GetPluginStatusResponse:
        status = self._call(self._stub.GetPluginStatus, pb.GetPluginStatusRequest(), self._quick_seconds)
        self._checked(self._check_status, status)
        self._nodes |= {device.id: list(map(Path, device.device_nodes)) for device in status.devices}
        return status

    def _check_status(self, status: pb.GetPluginStatusResponse) -> None:
        check_status(status)
        for device in status.devices:
            check_name("a device's id, with its node's and its socket's name,", self._prefix + device.id)

    def _facts(self, device: pb.PluginDevice) -> DeviceFacts:
        facts = DeviceFacts(
            uuid=self._prefix + device.id,
            vendor=device.vendor,
            model=device.model,
            kind=device.kind,
            runtimes=tuple(device.runtimes),
            memory_mib=device.memory_mib or None,
            power_limit_watts=device.power_limit_watts or None,
            pci_address=pci_address(device.pci_address),
        )
        return with_numa_node(facts)

    def _id(self, uuid: str) -> str:
        return uuid.removeprefix(self._prefix)

    def _checked(self, check: Callable[[T], None], answer: T) -> T:
        try:
            check(answer)
        except InvalidArgumentError as error:
            raise BackendError(f"{self.vendor} gave a bad answer: {error.message}") from None
        return answer

    def _call(self, method: Callable[..., T], request: Any, timeout_seconds: float) -> T:
        try:
            return method(request, timeout=timeout_seconds)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise UnreachableError(f"{self.vendor} is not running") from None
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise BackendError(f"{self.vendor} gave no answer within {timeout_seconds:g} s") from None
            raise BackendError(f"{self.vendor}: {clipped(error.details() or error.code().name)}") from None
