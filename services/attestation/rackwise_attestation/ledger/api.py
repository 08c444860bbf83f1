"""The servicer of LedgerService."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from itertools import count
from typing import Any, NoReturn

from google.protobuf.json_format import Error as JsonError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from rackwise.audit import checkpoints
from rackwise.audit.entries import load_contract
from rackwise.audit.exports import part_context
from rackwise.errors import FailedPreconditionError, UnavailableError, invalid_field
from rackwise.facts.names import check_count, check_id, check_name, check_range, check_text, quoted
from rackwise.limits import MAX_BATCH_SIZE, MAX_PAGE_BYTES
from rackwise.runtime.access.callers import require_node
from rackwise.runtime.server.durations import time_ns
from rackwise.runtime.server.paging import Pager
from rackwise.sealing import RecipientKey, SealError
from rackwise.v1 import ledger_pb2 as pb
from rackwise.v1.journal_pb2 import JournalRecord
from rackwise_attestation.ledger.book import ENTRY_CONTEXT, HEAD, Book, damaged
from rackwise_attestation.ledger.intake import Intake
from rackwise_attestation.ledger.search import entry_filter
from rackwise_attestation.ledger.verification import Verification

MAX_OPENED_PER_PAGE = 20_000
MAX_NODE_ACTION_BYTES = 16 << 10


class LedgerServicer:
    def __init__(self, book: Book, intake: Intake) -> None:
        self._book = book
        self._intake = intake
        self._busy_with = ""

    async def ListLedgerEntries(self, request: pb.ListLedgerEntriesRequest) -> pb.ListLedgerEntriesResponse:
        pager, matches, backwards = Pager(request), entry_filter(request), request.newest_first
        response = pb.ListLedgerEntriesResponse(lagging_sources=[] if pager.after else await self._intake.catch_up())
        start, end = 0, self._book.head.checkpoint.size
        if pager.after.isdecimal():
            start, end = (0, min(int(pager.after), end)) if backwards else (min(int(pager.after), end) + 1, end)
        opened = size_bytes = 0
        expected = count(end - 1, -1) if backwards else count(start)
        async with aclosing(self._book.rows(start, end, backwards=backwards)) as batches:
            async for rows in batches:
                for row in rows:
                    if row.position != (position := next(expected)):
                        raise damaged(f"entry {position} is missing")
                    leaf, entry = self._book.leaf(row)
                    opened += 1
                    if matches(entry):
                        response.entries.append(entry)
                        size_bytes += len(leaf)
                    is_full = len(response.entries) == pager.size or size_bytes >= MAX_PAGE_BYTES
                    if (is_full or opened == MAX_OPENED_PER_PAGE) and opened < end - start:
                        response.next_page_token = pager.token(str(position))
                        return response
        if opened < end - start:
            raise damaged(f"entry {next(expected)} is missing")
        return response

    async def GetLedgerCheckpoint(self, request: pb.GetLedgerCheckpointRequest) -> pb.GetLedgerCheckpointResponse:
        check_range("earlier_size", request.earlier_size, 1 << 62)
        lagging = await self._intake.catch_up()
        checkpoint = self._book.head.checkpoint
        proof = await self._book.consistency_proof(request.earlier_size, checkpoint.size)
        return pb.GetLedgerCheckpointResponse(checkpoint=checkpoint, consistency_proof=proof, lagging_sources=lagging)

    async def GetLedgerSources(self, _request: pb.GetLedgerSourcesRequest) -> pb.GetLedgerSourcesResponse:
        return pb.GetLedgerSourcesResponse(stores=sorted(self._book.head.cursors))

    async def VerifyLedger(self, request: pb.VerifyLedgerRequest) -> AsyncGenerator[pb.VerifyLedgerResponse]:
        book, earlier = self._book, request.earlier if request.HasField("earlier") else None
        with self._alone("being verified"):
            lagging = await self._intake.catch_up()
            async with book.writing:
                head, changed = book.head, await book.changed_marks()
                extra = await book.store.count_outside(head.checkpoint.size)
            verification = Verification(head.checkpoint, earlier, book.keys.ring, ENTRY_CONTEXT)
            for key in changed:
                what = "checkpoint" if key == HEAD else f"place of {quoted(str(key))}"
                verification.add(checkpoints.bad_checkpoint(f"the stored {what} is not the last that was written"))
            if extra:
                verification.add(checkpoints.bad_checkpoint(f"{extra} stored entries are outside the checkpoint"))
            async for rows in book.rows(0, head.checkpoint.size):
                for row in rows:
                    verification.take(*row)
                yield pb.VerifyLedgerResponse(entries=verification.result.entries)
        verification.result.lagging_sources.extend(lagging)
        yield verification.finish()

    async def RotateLedgerKey(self, request: pb.RotateLedgerKeyRequest) -> AsyncGenerator[pb.RotateLedgerKeyResponse]:
        book, resealed = self._book, 0
        with self._alone("being given a new key"):
            try:
                version = await book.rotate()
                await book.note("ledger.key_rotated", f"new entries are sealed with key version {version}")
                if request.reseal:
                    async with aclosing(book.reseal()) as progress:
                        async for resealed in progress:
                            yield pb.RotateLedgerKeyResponse(key_version=version, resealed_entries=resealed)
                    await book.note("ledger.keys_destroyed", f"the keys before version {version} are destroyed")
            except SealError as error:
                raise FailedPreconditionError(error.message) from None
        yield pb.RotateLedgerKeyResponse(
            key_version=version, resealed_entries=resealed, done=True, kept_versions=book.keys.ring.keys
        )

    async def ExportLedger(self, request: pb.ExportLedgerRequest) -> AsyncGenerator[pb.ExportLedgerResponse]:
        def sealed(part: pb.LedgerExportPart) -> pb.ExportLedgerResponse:
            return pb.ExportLedgerResponse(sealed_part=key.seal(part.SerializeToString(), part_context(next(numbers))))

        book, key, numbers = self._book, RecipientKey(request.recipient_key), count()
        with self._alone("being exported"):
            await self._intake.catch_up()
            await book.note("ledger.exported", f"to the key {key.fingerprint}")
            checkpoint, part, exported, size_bytes = book.head.checkpoint, pb.LedgerExportPart(), 0, 0
            yield sealed(pb.LedgerExportPart(checkpoint=checkpoint))
            async for rows in book.rows(0, checkpoint.size):
                for row in rows:
                    part.leaves.append(leaf := book.leaf(row)[0])
                    exported, size_bytes = exported + 1, size_bytes + len(leaf)
                    if size_bytes >= MAX_PAGE_BYTES:
                        yield sealed(part)
                        part, size_bytes = pb.LedgerExportPart(), 0
            if exported < checkpoint.size:
                raise damaged("entries are missing")
            yield sealed(part)

    async def ReportNodeActions(self, request: pb.ReportNodeActionsRequest) -> pb.ReportNodeActionsResponse:
        require_node(request.node)
        check_name("node", request.node)
        check_name("store_id", request.store_id)
        check_count("records", request.records, MAX_BATCH_SIZE)
        for index, record in enumerate(request.records):
            field, event = f"records[{index}]", record.event
            check_id(f"{field}.event.actor", event.actor)
            check_name(f"{field}.event.action", event.action)
            check_text(f"{field}.event.traceparent", event.traceparent)
            time_ns(f"{field}.event.time", event.time)
            # So that a node cannot write what reads like a service's event.
            is_action = event.action.startswith("socket.") and record.resource.type_url.endswith("Request")
            if not (is_action and record.key == request.node and _can_be_shown(record)):
                raise invalid_field(field, "must be a request that was made on this node's socket")
            check_range(f"{field}, in bytes,", record.ByteSize(), MAX_NODE_ACTION_BYTES)
        await self._book.append_unseen(f"node:{request.node}", request.store_id, request.records)
        return pb.ReportNodeActionsResponse()

    @contextmanager
    def _alone(self, activity: str) -> Iterator[None]:
        """Each of these reads the whole ledger, and a rotation must not take keys from under the others."""
        if self._busy_with:
            raise UnavailableError(f"the ledger is {self._busy_with}", reason="OVERLOADED")
        self._busy_with = activity
        try:
            yield
        finally:
            self._busy_with = ""


def _can_be_shown(record: JournalRecord) -> bool:
    """An entry stays for ever, so one that could not be printed would spoil every later export."""
    load_contract()
    try:
        MessageToDict(record)
    except (TypeError, ValueError, JsonError, DecodeError):
        return False
    return True


class ShutLedger:
    """Serves a ledger that cannot be opened. The services keep their events, and the fleet runs on meanwhile."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    async def VerifyLedger(self, _request: pb.VerifyLedgerRequest) -> AsyncGenerator[pb.VerifyLedgerResponse]:
        yield pb.VerifyLedgerResponse(done=True, faults=[checkpoints.bad_checkpoint(self._problem)])

    def __getattr__(self, _method: str) -> Callable[[Any], NoReturn]:
        def refuse(_request: Any) -> NoReturn:
            raise FailedPreconditionError(self._problem, reason="LEDGER_DAMAGED")

        return refuse
