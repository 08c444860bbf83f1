"""The one place where the ledger grows. Each batch is committed together with the checkpoint that covers it."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Sequence

from google.protobuf.message import DecodeError, Message

from rackwise.audit import checkpoints
from rackwise.errors import FailedPreconditionError
from rackwise.facts import merkle
from rackwise.runtime.access.callers import caller_name
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.finishing import finish_anyway
from rackwise.runtime.telemetry.tracing import current_traceparent
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.runtime.timing.pulse import Pulse
from rackwise.sealing import KeyRing, SealError
from rackwise.v1 import ledger_pb2 as pb
from rackwise.v1.event_pb2 import Event
from rackwise.v1.journal_pb2 import JournalCursor, JournalRecord
from rackwise_attestation.ledger.keys import Keys, fingerprint
from rackwise_attestation.ledger.store import Row, Store

HEAD = "head"
OWN_SOURCE = "ledger"
ENTRY_CONTEXT = b"ledger entry"
STANDBY_SECONDS = 2.0
"""How long a rotation waits for the standbys to find the new key, as they do in a folder that they share."""
_ASK_AGAIN_SECONDS = 0.1
_SALT_BYTES = 16


class Book:
    def __init__(self, store: Store, keys: Keys, clock: Clock) -> None:
        """Raises SealError unless the stored head opens: to carry on from any other would bless the damage."""
        self.store = store
        self.keys = keys
        self.grown = Pulse()
        self.writing = asyncio.Lock()
        self._clock = clock
        head = store.marks_at_start.get(HEAD)
        keys.use_up_to(KeyRing.version_of(head) if head else min(keys.ring.keys))
        self._node_cursors = {
            key: JournalCursor.FromString(self._open_mark(key, sealed))
            for key, sealed in store.marks_at_start.items()
            if key != HEAD
        }
        if HEAD in store.marks_at_start:
            self.head = pb.LedgerHead.FromString(self._open_mark(HEAD, store.marks_at_start[HEAD]))
        elif store.had_entries:
            raise SealError("it has entries, and its checkpoint is gone")
        else:
            self.head = pb.LedgerHead(checkpoint=checkpoints.sign(keys.signing, 0, merkle.EMPTY_ROOT, clock.now_ns()))
        if self.head.checkpoint.public_key != keys.signing.public_key().public_bytes_raw():
            raise SealError("its signing key is not the one that signed its checkpoints")

    def cursor(self, source: str) -> JournalCursor:
        return self._node_cursors.get(source) or self.head.cursors.get(source) or JournalCursor()

    async def append(self, source: str, store_id: str, records: Sequence[JournalRecord]) -> None:
        """Once begun it is finished, or memory would not know what the disk holds."""

        async def locked() -> None:
            async with self.writing:
                await self._append(source, store_id, records)

        await finish_anyway(locked())

    async def append_unseen(self, source: str, store_id: str, records: Sequence[JournalRecord]) -> None:
        """For a sender that may repeat itself."""

        async def locked() -> None:
            async with self.writing:
                seen = self.cursor(source)
                last = (seen.revision, seen.time_ns) if seen.store_id == store_id else (0, 0)
                # By time too, since a node that was restored from a backup uses its revisions again.
                unseen = [
                    each
                    for each in records
                    if each.event.revision > last[0] or each.event.time.ToNanoseconds() > last[1]
                ]
                await self._append(source, store_id, unseen)

        await finish_anyway(locked())

    async def note(self, action: str, message: str) -> None:
        """An entry of the ledger's own."""
        event = Event(
            time=timestamp(self._clock.now_ns()),
            actor=caller_name(OWN_SOURCE),
            action=action,
            traceparent=current_traceparent(),
        )
        record = JournalRecord(event=event)
        record.resource.Pack(pb.LedgerNote(message=message))
        await self.append(OWN_SOURCE, "", [record])

    async def rows(self, start: int, end: int, *, backwards: bool = False) -> AsyncGenerator[list[Row]]:
        while rows := await self.store.rows(start, end, backwards=backwards):
            yield rows
            start, end = (start, rows[-1].position) if backwards else (rows[-1].position + 1, end)

    def leaf(self, row: Row) -> tuple[bytes, pb.LedgerEntry]:
        """A row's plain bytes and its entry, unless the row is damaged."""
        try:
            leaf = self.keys.ring.open(row.sealed, ENTRY_CONTEXT)
            if (entry := pb.LedgerEntry.FromString(leaf)).index == row.position:
                return leaf, entry
        except (SealError, DecodeError):
            pass
        raise damaged(f"entry {row.position} is not as it was written")

    async def consistency_proof(self, earlier_size: int, size: int) -> list[bytes]:
        ranges = [list(merkle.peaks_of(each)) for each in merkle.consistency_ranges(earlier_size, size)]
        rows = await self.store.rows_at(last for peaks in ranges for last, _ in peaks)

        def peak(last: int, height: int) -> bytes:
            if last not in rows:
                raise damaged(f"entry {last} is missing")
            return rows[last].hashes[height * merkle.HASH_BYTES :][: merkle.HASH_BYTES]

        return [merkle.join_peaks([peak(*each) for each in peaks]) for peaks in ranges]

    async def rotate(self) -> int:
        """A standby that took over without the new key could neither read the ledger nor add to it."""
        ring = self.keys.make_next()
        version, give_up_at = ring.current_version, time.monotonic() + STANDBY_SECONDS
        while lacking := [note for note in await self.store.standby_notes() if note != fingerprint(ring)]:
            if time.monotonic() > give_up_at:
                raise FailedPreconditionError(
                    f"key version {version} is made but not in use, since {len(lacking)} of attestation's standbys do "
                    "not have it. Run `rackwise state backup keys.zip` on the leader's host and `rackwise state "
                    "restore keys.zip --keys-only --force` on theirs, and then run this again.",
                    reason="STANDBY_LACKS_KEY",
                )
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
        async with self.writing:
            self.keys.use_up_to(version)
        return version

    async def reseal(self) -> AsyncGenerator[int]:
        """Seals everything with the newest key, giving the count so far, and only then destroys the others."""
        size, count = self.head.checkpoint.size, 0
        async for rows in self.rows(0, size):
            anew = [row._replace(sealed=self.keys.ring.seal(self.leaf(row)[0], ENTRY_CONTEXT)) for row in rows]
            await self.store.replace_sealed(anew)
            yield (count := count + len(rows))
        if count < size:
            raise damaged("entries are missing, and the older keys are kept in case they are found")
        async with self.writing:
            marks = {HEAD: self.head, **self._node_cursors}
            await self.store.append(
                [], {key: self._seal_mark(key, each.SerializeToString()) for key, each in marks.items()}
            )
            self.keys.destroy_older()

    async def changed_marks(self) -> list[str]:
        """Those that are stored otherwise than they were written, which the next start would trip over.

        The caller holds `writing`.
        """
        stored = await self.store.marks()
        written: dict[str, Message] = {**self._node_cursors, **({HEAD: self.head} if self.head.checkpoint.size else {})}

        def is_intact(key: str) -> bool:
            try:
                return type(written[key]).FromString(self._open_mark(key, stored[key])) == written[key]
            except (KeyError, SealError):
                return False

        return [key for key in written | stored if not is_intact(key)]

    def _open_mark(self, key: str, sealed: bytes) -> bytes:
        return self.keys.ring.open(sealed, _mark_context(key))

    def _seal_mark(self, key: str, body: bytes) -> bytes:
        return self.keys.ring.seal(body, _mark_context(key))

    async def _append(self, source: str, store_id: str, records: Sequence[JournalRecord]) -> None:
        if not records:
            return
        head, seal = copy_of(self.head), self.keys.ring.seal
        tree, rows = merkle.Frontier(head.checkpoint.size, head.peaks), []
        salts = secrets.token_bytes(_SALT_BYTES * len(records))
        for number, record in enumerate(records):
            salt, index = salts[number * _SALT_BYTES : (number + 1) * _SALT_BYTES], tree.size
            entry = pb.LedgerEntry(index=index, source=source, store_id=store_id, record=record, salt=salt)
            leaf = entry.SerializeToString()
            rows.append(Row(index, b"".join(tree.append(merkle.leaf_hash(leaf))), seal(leaf, ENTRY_CONTEXT)))
        head.peaks[:] = tree.peaks
        head.checkpoint.CopyFrom(checkpoints.sign(self.keys.signing, tree.size, tree.root(), self._clock.now_ns()))
        last = records[-1].event
        cursor = JournalCursor(store_id=store_id, revision=last.revision, time_ns=last.time.ToNanoseconds())
        # There can be thousands of nodes, and the head is written with every batch.
        node_cursors = {source: cursor} if source.startswith("node:") else {}
        if not node_cursors:
            head.cursors[source].CopyFrom(cursor)
        marks = {
            key: self._seal_mark(key, each.SerializeToString()) for key, each in {HEAD: head, **node_cursors}.items()
        }
        await self.store.append(rows, marks)
        self.head = head
        self._node_cursors |= node_cursors
        self.grown.fire()


def open_head(sealed: bytes, ring: KeyRing | None) -> pb.LedgerHead | None:
    """For a process that looks at a ledger without leading it. None if these keys do not open it."""
    try:
        return pb.LedgerHead.FromString(ring.open(sealed, _mark_context(HEAD))) if ring else None
    except (SealError, DecodeError):
        return None


def _mark_context(key: str) -> bytes:
    return f"ledger mark {key}".encode()


def damaged(problem: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the ledger is damaged: {problem}. `rackwise ledger verify` says more.", reason="LEDGER_DAMAGED"
    )
