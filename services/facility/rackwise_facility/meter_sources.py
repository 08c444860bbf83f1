"""Where readings come from, besides callers: the nodes' GPUs, through inventory, and the Redfish poller."""

from typing import NoReturn

from rackwise.errors import RackwiseError
from rackwise.facts.names import clipped
from rackwise.limits import MAX_CAP_WATTS
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.runtime.watch.mirror import follow_stream
from rackwise.runtime.watch.node_mirror import NodeMirror
from rackwise.v1 import power_pb2 as pb
from rackwise.v1.inventory_pb2 import WatchReadingsRequest, WatchReadingsResponse
from rackwise_facility.directory import Directory
from rackwise_facility.meters import Meters
from rackwise_facility.redfish.settings import RedfishMeter


async def follow_gpu_readings(nodes: NodeMirror, meters: Meters) -> NoReturn:
    def receive(response: WatchReadingsResponse) -> None:
        for node in response.nodes:
            received_ns = node.receive_time.ToNanoseconds()
            for reading in node.readings:
                if reading.HasField("power_watts"):
                    read_time = timestamp(received_ns - max(reading.age_ms, 0) * 1_000_000)
                    subject, watts = reading.device_uuid, reading.power_watts
                    meters.record(pb.Meter(kind=pb.METER_KIND_GPU, subject=subject, watts=watts, read_time=read_time))

    await follow_stream("watch readings", lambda: nodes.inventory.WatchReadings(WatchReadingsRequest()), receive)


class RedfishReadings:
    """The poller's callbacks."""

    def __init__(self, meters: Meters, directory: Directory, clock: Clock) -> None:
        self._meters, self._directory, self._clock = meters, directory, clock
        self._subjects: dict[str, str] = {}
        self._unresolved: dict[str, OutageLog] = {}

    def record(self, meter: RedfishMeter, watts: int) -> None:
        if subject := self._subject(meter):
            read_time = timestamp(self._clock.now_ns())  # Most Redfish readings carry no time of their own.
            self._meters.record(
                pb.Meter(kind=_kind(meter), subject=subject, watts=min(watts, MAX_CAP_WATTS), read_time=read_time)
            )

    def record_failure(self, meter: RedfishMeter, cause: str) -> None:
        if subject := self._subject(meter):
            self._meters.record_failure(_kind(meter), subject, clipped(cause))

    def _subject(self, meter: RedfishMeter) -> str:
        typed = meter.pdu or meter.node or ""
        key = f"{_kind(meter)} {typed}"
        membership = self._directory.membership
        # A host can be renamed, and a PDU's nodes can be given another site.
        if (known := self._subjects.get(key)) not in (membership.nodes_in if meter.pdu else membership.domains_of):
            try:
                self._subjects[key] = self._directory.subject(
                    "its subject", _kind(meter), typed, self._directory.names()
                )
            except RackwiseError as error:
                self._unresolved.setdefault(key, OutageLog(f"use the Redfish meter of {typed}")).failed(error)
                return known or ""
        return self._subjects[key]


def _kind(meter: RedfishMeter) -> "pb.MeterKind.ValueType":
    return pb.METER_KIND_PDU if meter.pdu else pb.METER_KIND_HOST
