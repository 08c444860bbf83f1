"""Lets a restricting call return only once the scheduler has applied it, so that no later grant ignores it."""

from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.event_pb2 import WATCH_PHASE_HEARTBEAT, Acknowledgement, WatchPosition


class Enforcement:
    """Tracks how far the scheduler has applied a journal, for the calls that wait for that."""

    def __init__(self, journal: Journal, timeout_seconds: float) -> None:
        self._journal = journal
        self._timeout_seconds = timeout_seconds
        self._acknowledged = 0
        self._newest_sender = ("", 0)
        self._pulse = Pulse()

    def acknowledge(self, acknowledgement: Acknowledgement) -> WatchPosition:
        journal = self._journal
        is_ours = acknowledgement.store_id == journal.store_id and acknowledgement.revision <= journal.revision
        if self._is_from_the_leader(acknowledgement) and is_ours:
            self._acknowledged = max(self._acknowledged, acknowledgement.revision)
            self._pulse.fire()
        return WatchPosition(phase=WATCH_PHASE_HEARTBEAT, revision=journal.revision, store_id=journal.store_id)

    async def commit(self) -> bool:
        """Makes every change so far durable. Returns whether the scheduler applied them in time."""
        await self._journal.settled()
        revision = self._journal.revision
        return await self._pulse.until(lambda: self._acknowledged >= revision, self._timeout_seconds)

    def _is_from_the_leader(self, acknowledgement: Acknowledgement) -> bool:
        """A deposed scheduler may still be applying changes, which says nothing of the one that grants."""
        store_id, epoch = self._newest_sender
        if acknowledgement.sender_store_id == store_id and acknowledgement.sender_epoch < epoch:
            return False
        if acknowledgement.sender_store_id:  # Other services only ask how far the journal has come.
            self._newest_sender = acknowledgement.sender_store_id, acknowledgement.sender_epoch
        return True
