"""Gives the simulated cards of the demo's jobs a made-up draw, which a rack that shares power then follows."""

import asyncio
import time
from collections.abc import Sequence
from typing import NoReturn

from rackwise import AsyncClient, UnavailableError
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.job_pb2 import LIFETIME_ATTEMPT
from rackwise_node.backends.facts import Sample
from rackwise_node.backends.simulated import SimulatedBackend

# A job computes, and then rests as if it loaded data. A shorter rest would not be worth lending its watts for.
_ROUND_SECONDS, _REST_SECONDS = 90, 35
_ALL_IT_MAY_WATTS = 10_000


async def keep_drawing(client: AsyncClient, backends: Sequence[SimulatedBackend]) -> NoReturn:
    began = time.monotonic()
    while True:
        await asyncio.sleep(1)
        try:
            allocations = [each async for each in client.list_allocations()]
        except UnavailableError:
            continue
        computing = {
            device.uuid
            for each in allocations
            if each.state == ALLOCATION_STATE_ACTIVE and each.job.lifetime == LIFETIME_ATTEMPT
            if not _rests(each.job.id, time.monotonic() - began)
            for shard in each.shards
            for device in shard.devices
        }
        for backend in backends:
            backend.readings = {
                card.uuid: Sample(power_watts=_ALL_IT_MAY_WATTS, temperature_celsius=71, utilization_percent=97)
                for card in backend.probe().devices
                if card.uuid in computing
            }


def _rests(job_id: str, seconds: float) -> bool:
    """Jobs whose names end in 1, 2 and 3 rest in turn."""
    turn = ord(job_id[-1]) % 3
    return (seconds + turn * _ROUND_SECONDS / 3) % _ROUND_SECONDS < _REST_SECONDS
