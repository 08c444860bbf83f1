"""A service's copy of the credentials. It is kept in a file too, so that it lasts through a restart in an outage."""

import asyncio
import logging
from pathlib import Path
from typing import NoReturn

import grpc
from google.protobuf.message import DecodeError

from rackwise.private_files import replace_file
from rackwise.runtime.identity.authenticators import KnownCredentials
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, RETRY_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.credential_pb2_grpc import CredentialServiceStub
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT_END, Acknowledgement, WatchPosition

log = logging.getLogger(__name__)

ACKNOWLEDGE_SECONDS = 1.0


class CredentialCopy:
    """Keeps one service's known credentials in step with attestation's, for as long as its `background` runs."""

    def __init__(
        self, known: KnownCredentials, path: Path, peers: Peers, clock: Clock, stale_seconds: float | None
    ) -> None:
        self._stub = CredentialServiceStub(peers.channel("attestation"))
        self._known = known
        self._path = path
        self._clock = clock
        # Always from a snapshot: resuming could not tell that attestation's store was restored from a backup.
        self._mirror: Mirror[pb.Credential] = Mirror(
            "the credentials",
            lambda _start: self._stub.WatchCredentials(pb.WatchCredentialsRequest()),
            lambda change: change.credential,
            lambda credential: credential.id,
        )
        self._mirror.observe(known.apply)
        self._mirror.observe(self._note_change)
        self._unsaved = False
        self._load()
        self._unsaved = False
        self._complete_at = float("-inf")
        self.background, self.synced = [self._mirror.follow, self._keep_confirming], self._mirror.synced
        known.is_loaded = lambda: self._mirror.store_id
        if stale_seconds:
            known.is_stale = lambda: clock.monotonic() - self._complete_at > stale_seconds

    def _note_change(self, before: pb.Credential | None, after: pb.Credential | None) -> None:
        self._unsaved = before != after or self._unsaved

    def _load(self) -> None:
        try:
            self._mirror.receive(pb.WatchCredentialsResponse.FromString(self._path.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, DecodeError):
            log.warning("cannot read %s, so no caller is known until attestation answers", self._path)

    async def _keep_confirming(self) -> NoReturn:
        outage = OutageLog("store the credentials")
        await self._mirror.synced()
        while True:
            try:
                await self._confirm()
            except grpc.aio.AioRpcError:
                await asyncio.sleep(RETRY_SECONDS)  # The mirror's own loop logs the outage.
            except OSError as error:
                self._unsaved = True
                outage.failed(error)
                await asyncio.sleep(ACKNOWLEDGE_SECONDS)
            else:
                outage.worked()

    async def _confirm(self) -> None:
        """Stores first, so that no restart brings back what was confirmed as revoked."""
        mirror = self._mirror
        applied = Acknowledgement(revision=mirror.revision, store_id=mirror.store_id)
        if self._unsaved:
            self._unsaved = False
            snapshot = pb.WatchCredentialsResponse(
                position=WatchPosition(
                    phase=WATCH_PHASE_SNAPSHOT_END, revision=mirror.revision, store_id=mirror.store_id
                ),
                changes=[pb.CredentialChange(credential=credential) for credential in mirror.items.values()],
            )
            await asyncio.to_thread(replace_file, self._path, snapshot.SerializeToString())
        await self._known.settle()
        asked_at = self._clock.monotonic()
        request = pb.AcknowledgeCredentialsRequest(acknowledgement=applied)
        response = await self._stub.AcknowledgeCredentials(request, timeout=CALL_TIMEOUT_SECONDS)
        if await mirror.advanced.until(lambda: mirror.has_reached(response.latest), ACKNOWLEDGE_SECONDS):
            self._complete_at = asked_at
        await mirror.advanced.until(lambda: mirror.revision != applied.revision, ACKNOWLEDGE_SECONDS)
