"""The two files of one share: the terms that the node writes, and the ledger that the job's processes keep.

`c/share.h` has the same layouts. A container has each file mounted by itself, so both are changed in place.
"""

import fcntl
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAX_CARDS, MAX_PROCESSES, _MAX_PIDS, _FORMAT = 16, 1024, 256, 1

_HEAD, _CARD, _PID = struct.Struct("<4I64s"), struct.Struct("<48s4Q"), struct.Struct("<2I")
_COUNT, _BYTES = struct.Struct("<I"), struct.Struct("<Q")
_PIDS_AT = _HEAD.size + MAX_CARDS * _CARD.size
_PID_COUNT_AT = 3 * _COUNT.size
_LEDGER_HEAD = _BYTES.size + MAX_PROCESSES * _COUNT.size
_CARD_LEDGER = struct.Struct(f"<{2 + 2 * MAX_PROCESSES}Q")
_LOCK = struct.Struct("@hhqqi4x")


class CardTerms(NamedTuple):
    """What a job may take of one card. A limit of 0 is that of a card that it has whole."""

    uuid: str
    limit_bytes: int
    spill_bytes: int = 0
    context_bytes: int = 0


class CardLedger(NamedTuple):
    """What a job's live processes say that they hold of one card."""

    held_bytes: int = 0
    freed_bytes: int = 0  # Since the job began.
    spilled_bytes: int = 0
    peak_spilled_bytes: int = 0


@dataclass(frozen=True, slots=True)
class ShareFiles:
    """The files in one folder. The job can write anything to its ledger, so nothing but its own view rests on that."""

    folder: Path

    @property
    def terms(self) -> Path:
        return self.folder / "terms"

    @property
    def ledger(self) -> Path:
        return self.folder / "ledger"

    def begin(self, allocation_id: str, cards: Sequence[CardTerms], *, filters_private_table: bool) -> None:
        """It changes nothing while they are that allocation's, since its processes may be running."""
        if self._cards(allocation_id):
            return
        head = _HEAD.pack(_FORMAT, len(cards), filters_private_table, 0, allocation_id.encode())
        terms = head + b"".join(_CARD.pack(each.uuid.encode(), *each[1:], 0) for each in cards)
        # Every byte is written, since a mapped page that a full disk cannot back would kill the job.
        _write_whole(self.ledger, bytes(_LEDGER_HEAD + len(cards) * _CARD_LEDGER.size), 0o666)
        _write_whole(self.terms, terms.ljust(_PIDS_AT + _MAX_PIDS * _PID.size, b"\0"), 0o644)

    def read(self, allocation_id: str, uuid: str) -> CardLedger | None:
        """None if the files are gone, spoilt or another allocation's."""
        with suppress(OSError, ValueError, struct.error), self.ledger.open("rb", buffering=0) as file:
            at = _LEDGER_HEAD + self._cards(allocation_id).index(uuid) * _CARD_LEDGER.size
            freed, peak, *slots = _CARD_LEDGER.unpack(os.pread(file.fileno(), _CARD_LEDGER.size, at))
            held, spilled = slots[:MAX_PROCESSES], slots[MAX_PROCESSES:]
            live = [at for at in range(MAX_PROCESSES) if (held[at] or spilled[at]) and _is_locked(file.fileno(), at)]
            return CardLedger(sum(held[at] for at in live), freed, sum(spilled[at] for at in live), peak)
        return None

    def set_overhead(self, allocation_id: str, uuid: str, overhead_bytes: int) -> None:
        with suppress(ValueError):
            end = _HEAD.size + (self._cards(allocation_id).index(uuid) + 1) * _CARD.size
            self._patch({end - _BYTES.size: _BYTES.pack(overhead_bytes)})

    def set_pids(self, in_job: Mapping[int, int]) -> None:
        """By their ids on the host, those that the job's processes have in their own PID namespaces."""
        pairs = [_PID.pack(*each) for each in sorted(in_job.items())[:_MAX_PIDS]]
        self._patch({_PIDS_AT: b"".join(pairs), _PID_COUNT_AT: _COUNT.pack(len(pairs))})

    def _cards(self, allocation_id: str) -> list[str]:
        with suppress(OSError, struct.error):
            form, count, _, _, whose = _HEAD.unpack_from(terms := self.terms.read_bytes())
            if (form, whose.rstrip(b"\0").decode()) == (_FORMAT, allocation_id):
                cards = _CARD.iter_unpack(terms[_HEAD.size : _HEAD.size + count * _CARD.size])
                return [uuid.rstrip(b"\0").decode() for uuid, *_ in cards]
        return []

    def _patch(self, parts: Mapping[int, bytes]) -> None:
        with suppress(OSError), self.terms.open("r+b", buffering=0) as file:
            for at, part in parts.items():
                os.pwrite(file.fileno(), part, at)


def overhead_bytes(known_bytes: int, driver_bytes: int, before: CardLedger, after: CardLedger) -> int:
    """What the driver counts beyond the ledger. The job went on meanwhile, so the figure moves only as it must."""
    freed_bytes = max(after.freed_bytes - before.freed_bytes, 0)
    most_held = max(before.held_bytes, after.held_bytes) + freed_bytes
    least_held = max(min(before.held_bytes, after.held_bytes) - freed_bytes, 0)
    return max(min(known_bytes, driver_bytes - least_held), driver_bytes - most_held, 0)


def _write_whole(path: Path, content: bytes, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)


def _is_locked(file: int, slot: int) -> bool:
    asked = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, slot, 1, 0)
    return bool(_LOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, asked))[0] != fcntl.F_UNLCK)
