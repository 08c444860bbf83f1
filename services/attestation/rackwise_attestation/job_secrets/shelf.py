"""Keeps sealed secrets while their allocations are active.

They are stored without events, since those are kept for good, and a node's key may leak long after a job has ended.
"""

import asyncio
from collections import Counter

from sqlalchemy import select

from rackwise.errors import RackwiseError, UnavailableError
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.server.finishing import finish_anyway
from rackwise.runtime.store.journal import Journal
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.secret_pb2 import SealedSecret, ShardSecrets
from rackwise_attestation.bookings import Bookings
from rackwise_attestation.store import JOB_SECRETS

MAX_STORED_BYTES = 256 << 20
MAX_TENANT_BYTES = 32 << 20
SWEEP_SECONDS = 30.0


class Shelf:
    def __init__(self, journal: Journal, bookings: Bookings) -> None:
        stored = journal.database.load(
            lambda connection: list(connection.execute(select(JOB_SECRETS.c.key, JOB_SECRETS.c.body)))
        )
        self._shards = {key: ShardSecrets.FromString(body) for key, body in stored}
        self._bytes_by_tenant: Counter[str] = Counter()
        for shard in self._shards.values():
            self._bytes_by_tenant[shard.tenant] += shard.ByteSize()
        self._journal, self._bookings = journal, bookings
        self._turn = asyncio.Lock()
        self._outage = OutageLog("drop the secrets of jobs that have ended")

    def of(self, allocation_id: str, node: str) -> list[SealedSecret]:
        return list(self._shards.get(_key(allocation_id, node), ShardSecrets()).secrets)

    async def put(self, given: ShardSecrets) -> None:
        # Shielded, or a caller that hangs up could leave a row on disk that no sweep knows of.
        await finish_anyway(self._put(given))

    async def sweep(self) -> None:
        try:
            ended = set()
            for allocation_id in {shard.allocation_id for shard in self._shards.values()}:
                allocation = await self._bookings.allocation(allocation_id)
                if allocation is None or allocation.state != ALLOCATION_STATE_ACTIVE:
                    ended.add(allocation_id)
            async with self._turn:
                await self._store({key: None for key, shard in self._shards.items() if shard.allocation_id in ended})
        except RackwiseError as error:
            self._outage.failed(error)
        else:
            self._outage.worked()

    async def _put(self, given: ShardSecrets) -> None:
        async with self._turn:
            key = _key(given.allocation_id, given.node)
            by_name = {each.name: each for each in (*self.of(given.allocation_id, given.node), *given.secrets)}
            shard = ShardSecrets(
                allocation_id=given.allocation_id, node=given.node, tenant=given.tenant, secrets=by_name.values()
            )
            self._check_room(shard.tenant, shard.ByteSize() - self._shards.get(key, ShardSecrets()).ByteSize())
            await self._store({key: shard})

    def _check_room(self, tenant: str, more_bytes: int) -> None:
        if self._bytes_by_tenant[tenant] + more_bytes > MAX_TENANT_BYTES:
            raise UnavailableError(
                f"tenant {tenant} is at its limit of {MAX_TENANT_BYTES >> 20} MiB of secrets", reason="CALLER_LIMIT"
            )
        if self._bytes_by_tenant.total() + more_bytes > MAX_STORED_BYTES:
            raise UnavailableError(
                f"the limit of {MAX_STORED_BYTES >> 20} MiB of secrets is reached", reason="OVERLOADED"
            )

    async def _store(self, changes: dict[str, ShardSecrets | None]) -> None:
        if changes:
            await self._journal.checkpoint(JOB_SECRETS, changes)
        for key, shard in changes.items():
            earlier = self._shards.pop(key, ShardSecrets())
            self._bytes_by_tenant[earlier.tenant] -= earlier.ByteSize()
            if shard is not None:
                self._shards[key] = shard
                self._bytes_by_tenant[shard.tenant] += shard.ByteSize()


def _key(allocation_id: str, node: str) -> str:
    return f"{allocation_id}/{node}"
