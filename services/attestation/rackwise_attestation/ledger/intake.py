"""Follows the services' journals. They keep each event until it is here, so an outage here only delays the ledger."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import RETRY_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.watch.mirror import SILENCE_SECONDS
from rackwise.v1 import journal_pb2 as pb
from rackwise.v1.journal_pb2_grpc import JournalServiceStub
from rackwise_attestation.ledger.book import Book

CATCH_UP_SECONDS = 3.0
ACKNOWLEDGE_SECONDS = 60.0


class Intake:
    def __init__(self, book: Book, peers: Peers, service_of_journal: Mapping[str, str]) -> None:
        self._book = book
        self._resumed_in: dict[str, str] = {}
        """The store that holds the last event taken from each journal. A restored one does, under a new id."""
        self._stubs = {name: JournalServiceStub(peers.channel(each)) for name, each in service_of_journal.items()}

    async def follow_all(self) -> None:
        async with asyncio.TaskGroup() as group:
            for journal in self._stubs:
                group.create_task(self._follow(journal))
                group.create_task(self._keep_acknowledging(journal))

    async def catch_up(self) -> list[str]:
        """Waits for what the journals hold now. Returns those that it could not get in time."""
        reached = await asyncio.gather(*map(self._catch_up, self._stubs))
        return [journal for journal, done in zip(self._stubs, reached, strict=True) if not done]

    async def _catch_up(self, journal: str) -> bool:
        def reached() -> bool:
            cursor = self._book.cursor(journal)
            is_same_history = latest.store_id in (cursor.store_id, self._resumed_in.get(journal))
            return not latest.revision or (is_same_history and cursor.revision >= latest.revision)

        try:
            request = pb.GetJournalRequest(journal=journal)
            latest = (await self._stubs[journal].GetJournal(request, timeout=CATCH_UP_SECONDS)).latest
        except grpc.aio.AioRpcError:
            return False
        return await self._book.grown.until(reached, CATCH_UP_SECONDS)

    async def _keep_acknowledging(self, journal: str) -> NoReturn:
        while True:
            await asyncio.sleep(ACKNOWLEDGE_SECONDS)
            request = pb.AcknowledgeJournalRequest(journal=journal, taken=self._book.cursor(journal))
            with suppress(grpc.aio.AioRpcError):  # The watch logs the outage.
                await self._stubs[journal].AcknowledgeJournal(request, timeout=ACKNOWLEDGE_SECONDS)

    async def _follow(self, journal: str) -> NoReturn:
        outage = OutageLog(f"take the events of {journal} into the ledger")
        while True:
            stream = self._stubs[journal].WatchJournal(
                pb.WatchJournalRequest(journal=journal, after=self._book.cursor(journal))
            )
            try:
                while True:
                    async with asyncio.timeout(SILENCE_SECONDS):
                        batch = await stream.read()
                    if not isinstance(batch, pb.WatchJournalResponse):
                        raise ConnectionError("the watch ended")
                    if batch.after_revision == self._book.cursor(journal).revision:
                        self._resumed_in[journal] = batch.store_id
                        self._book.grown.fire()
                    if batch.records:
                        await self._take(journal, batch)
                        outage.worked()
            except (grpc.aio.AioRpcError, TimeoutError, ConnectionError, UnavailableError) as error:
                outage.failed(error)
            finally:
                stream.cancel()
            await asyncio.sleep(RETRY_SECONDS)

    async def _take(self, journal: str, batch: pb.WatchJournalResponse) -> None:
        cursor = self._book.cursor(journal)
        if cursor.revision and batch.after_revision != cursor.revision:
            await self._book.note(
                "ledger.source_restarted",
                f"the store of {journal} no longer holds its event {cursor.revision}: it was replaced or restored, "
                "and its history is taken in again from the start",
            )
        revisions = [batch.after_revision, *(record.event.revision for record in batch.records)]
        if gaps := [
            f"{last + 1} to {following - 1}" for last, following in pairwise(revisions) if following > last + 1
        ]:
            await self._book.note("ledger.events_missing", f"the store of {journal} lacks its events {', '.join(gaps)}")
        await self._book.append(journal, batch.store_id, batch.records)
