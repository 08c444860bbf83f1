"""Seals the provider's secrets, so that a copy of the database gives none of them away."""

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from google.protobuf.wrappers_pb2 import BytesValue
from sqlalchemy import select

from rackwise.runtime.store.journal import Journal
from rackwise.sealing import KeyRing, SealError
from rackwise_attestation.credentials.authority import Authority
from rackwise_attestation.credentials.store import REFRESH_TOKENS

_CLIENT_SECRET = "client secret"  # No credential's id has a space.


class Vault:
    """Its key comes from the authority's, which backups and standbys already have.

    Refresh tokens change too often to have events, and have no place in the ledger.
    """

    def __init__(self, journal: Journal, authority: Authority) -> None:
        source = authority.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
        key = HKDF(SHA256(), 32, None, b"rackwise.v1 sign-in").derive(source)
        self._journal, self._ring = journal, KeyRing({1: key})
        self._unsaved: dict[str, BytesValue | None] = {}

    def seal_client_secret(self, secret: str) -> bytes:
        return self._ring.seal(secret.encode(), _CLIENT_SECRET.encode()) if secret else b""

    def open_client_secret(self, sealed: bytes) -> str:
        return self._open(sealed, _CLIENT_SECRET)

    async def refresh_token(self, credential_id: str) -> str:
        """Empty if there is none, or it was sealed under an earlier authority."""
        if (kept := self._unsaved.get(credential_id)) is None:
            stored = select(REFRESH_TOKENS.c.body).where(REFRESH_TOKENS.c.key == credential_id)
            rows = await self._journal.database.read(stored)
            kept = BytesValue.FromString(rows[0].body if rows else b"")
        return self._open(kept.value, credential_id)

    async def keep(self, credential_id: str, refresh_token: str) -> None:
        """If this fails, the token waits in memory for the next `save`, since the provider has voided the last."""
        sealed = BytesValue(value=self._ring.seal(refresh_token.encode(), credential_id.encode()))
        self._unsaved[credential_id] = sealed
        await self.save()

    def forget(self, credential_id: str) -> None:
        self._unsaved[credential_id] = None

    async def stored_ids(self) -> set[str]:
        return {row.key for row in await self._journal.database.read(select(REFRESH_TOKENS.c.key))}

    async def save(self) -> None:
        if saving := dict(self._unsaved):
            await self._journal.checkpoint(REFRESH_TOKENS, saving)
            self._unsaved = {key: each for key, each in self._unsaved.items() if saving.get(key, self) is not each}

    def _open(self, sealed: bytes, context: str) -> str:
        try:
            return self._ring.open(sealed, context.encode()).decode()
        except SealError:
            return ""
