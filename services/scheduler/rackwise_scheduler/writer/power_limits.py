"""The limits of the cards that share power, and the reports of curtailments. They change too often to have events."""

from collections.abc import Mapping

from google.protobuf.wrappers_pb2 import Int64Value
from sqlalchemy import select

from rackwise.runtime.timing.clock import Clock
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportResponse
from rackwise_scheduler.store.tables import CURTAILMENT_REPORTS, POWER_LIMITS, Store

_TERM = "/term"  # No device's id can begin so.


class PowerLimitWriter:
    """Stores the most that each card's limit can be, so that a new leader never counts on watts that are in use."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._journal, self._clock, self._term = store.journal, clock, 0
        self.is_from_a_backup = store.journal.database.restore is not None

    def load(self) -> dict[str, int]:
        """Blocks, so it is for start-up only."""
        rows = self._journal.database.load(lambda connection: connection.execute(select(POWER_LIMITS)).all())
        watts = {key: Int64Value.FromString(body).value for key, body in rows}
        self._term = watts.pop(_TERM, 0)
        return watts

    async def begin_term(self, *, after: int) -> int:
        """It follows the clock too, so that a store which has gone back in time uses no number twice."""
        self._term = max(self._term + 1, after + 1, self._clock.now_ns() // 10**6)
        await self._journal.checkpoint(POWER_LIMITS, {_TERM: Int64Value(value=self._term)})
        return self._term

    async def save(self, watts: Mapping[str, int | None]) -> None:
        """Once all that these rest on is durable, such as the release that freed their watts."""
        await self._journal.settled()
        rows = {uuid: None if each is None else Int64Value(value=each) for uuid, each in watts.items()}
        await self._journal.checkpoint(POWER_LIMITS, rows)

    async def save_reports(self, reports: Mapping[str, GetCurtailmentReportResponse | None]) -> None:
        await self._journal.checkpoint(CURTAILMENT_REPORTS, reports)

    async def report(self, curtailment_id: str) -> GetCurtailmentReportResponse:
        query = select(CURTAILMENT_REPORTS.c.body).where(CURTAILMENT_REPORTS.c.key == curtailment_id)
        rows = await self._journal.database.read(query)
        return GetCurtailmentReportResponse.FromString(rows[0].body if rows else b"")
