"""A job that is too large for a watcher to be sent each shard's step, on nodes that run the node service's code."""

import asyncio

import pytest

from rackwise import job
from rackwise.v1.ledger_pb2 import ListLedgerEntriesRequest
from rackwise.v1.node_pb2 import PrepareShardRequest
from tests.checker import check, fetch_history
from tests.deployments import Embedded
from tests.processes import eventually

NODES = 20


@pytest.mark.slow
async def test_the_ledger_and_the_checker_have_every_claim_and_reset(tmp_path):
    site = Embedded(tmp_path, {"nodes": [{"name": "n", "count": NODES, "gpus": 1, "model": "H100-80GB"}]}).start()
    try:
        async with site.async_client() as client:
            held = (await client.allocate(job("train", nodes=NODES))).allocation
            claims = (PrepareShardRequest(node=shard.node, allocation_id=held.id) for shard in held.shards)
            await asyncio.gather(*map(client.call, claims))
            await client.release(held)
        with site.client() as client:
            eventually(lambda: not client.get_stats().allocations)
            for action in ("allocation.claimed", "allocation.reset"):
                assert len(client.call(ListLedgerEntriesRequest(subject="train", action=action)).entries) == NODES
        history = fetch_history(site.address)
    finally:
        site.kill()
    assert (len(history.allocations), check(history)) == (2 + 2 * NODES, [])
