"""The key to which a submitted job's secrets are sealed while no node has been granted to it.

It is derived from a salt in this service's store and from the shared key's file. So neither a copy of the databases
nor a node can open them, and every standby has the key.
"""

import asyncio
import hashlib
import secrets

from google.protobuf.wrappers_pb2 import BytesValue
from sqlalchemy import select

from rackwise.errors import FailedPreconditionError
from rackwise.facts.job_secrets import context_of, escrow_context_of
from rackwise.runtime.store.journal import Journal
from rackwise.sealing import PrivateKey, RecipientKey, SealError
from rackwise.sealing.hybrid import PRIVATE_KEY_BYTES
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.secret_pb2 import SealedSecret, SealingKey
from rackwise_attestation.store import ESCROW

_SALT = "salt"


class Escrow:
    """Opens a waiting secret, and seals it again to a node that was granted its job."""

    def __init__(self, journal: Journal, shared_key: bytes) -> None:
        self._journal, self._shared_key = journal, shared_key
        self._key: PrivateKey | None = None
        self._lock = asyncio.Lock()

    async def key(self) -> PrivateKey:
        async with self._lock:
            if self._key is None:
                rows = await self._journal.database.read(select(ESCROW.c.body).where(ESCROW.c.key == _SALT))
                salt = BytesValue.FromString(rows[0].body) if rows else BytesValue(value=secrets.token_bytes(32))
                if not rows:
                    await self._journal.checkpoint(ESCROW, {_SALT: salt})
                seed = hashlib.shake_256(b"rackwise.v1 escrow\0" + salt.value + self._shared_key)
                self._key = PrivateKey(seed.digest(PRIVATE_KEY_BYTES))
            return self._key

    async def passed_on(self, allocation: Allocation, name: str, sealed: bytes, to: SealingKey) -> SealedSecret:
        try:
            text = (await self.key()).open(sealed, escrow_context_of(allocation.job.annotations, name))
        except SealError as error:
            raise FailedPreconditionError(
                f"the secret {name} cannot be opened, as after a change of the shared key: {error.message}"
            ) from None
        return SealedSecret(name=name, sealed=RecipientKey(to.key).seal(text, context_of(allocation.id, to.node, name)))
