"""Asks inventory for the cards' readings."""

from collections.abc import Sequence

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.device_pb2 import Reading
from rackwise.v1.inventory_pb2 import ListReadingsRequest, ListReadingsResponse
from rackwise_scheduler.state.state import State

OLDEST_READING_MS = 60_000

_SHOWN_TO_A_JOB = ("device_uuid", "utilization_percent", "memory_used_mib", "power_watts", "power_limit_watts")


async def list_readings(state: State, request: ListReadingsRequest) -> ListReadingsResponse:
    try:
        return await state.views.nodes.inventory.ListReadings(request, timeout=CALL_TIMEOUT_SECONDS)
    except grpc.aio.AioRpcError as error:
        raise UnavailableError(
            "the cards' readings could not be had from inventory: is it running?",
            reason="STALE_VIEW",
            metadata={"service": "inventory"},
        ) from error


async def readings_of(state: State, shards: Sequence[Shard]) -> list[Reading]:
    """Of those shards' cards alone, since the nodes' other cards may be another tenant's."""
    if not (uuids := {device.uuid for shard in shards for device in shard.devices}):
        return []
    page = await list_readings(state, ListReadingsRequest(nodes=[shard.node for shard in shards]))
    return [
        Reading(**{field.name: value for field, value in reading.ListFields() if field.name in _SHOWN_TO_A_JOB})
        for node in page.nodes
        for reading in node.readings
        if reading.device_uuid in uuids and reading.age_ms <= OLDEST_READING_MS
    ]
