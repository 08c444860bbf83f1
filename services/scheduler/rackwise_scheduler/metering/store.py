"""The SQL of metering."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from sqlalchemy import ColumnElement, Connection, Table, delete, false, insert, or_, select

from rackwise.runtime.store.journal import Journal
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED, Allocation
from rackwise.v1.price_pb2 import SpendingTally
from rackwise.v1.usage_pb2 import Downtime, RecentUse, UsageDay, UsageFilter
from rackwise_scheduler.metering.amounts import Amount, Span, amount_of
from rackwise_scheduler.metering.lines import DAY_MS, Account
from rackwise_scheduler.store.archive import read_allocations
from rackwise_scheduler.store.tables import (
    ALLOCATIONS,
    DOWNTIMES,
    ENERGY_DAYS,
    RECENT_USE,
    SPENDING_TALLIES,
    USAGE_DAYS,
)

ROWS_AT_ONCE = 250
_NS_PER_MS = 10**6
_TALLY_KEY = "month"


class EnergyKey(NamedTuple):
    """Whose readings a stored day holds. The time held back is kept by model alone, so it has no site."""

    allocation_id: str
    day: int
    model: str
    site: str


def energy_key(allocation_id: str, day: int, model: str, site: str = "") -> str:
    return f"{allocation_id}/{day}{'@' * bool(site)}{quote(site, safe='')}/{model}"


def read_energy_key(key: str) -> EnergyKey:
    allocation_id, where, model = key.split("/", 2)
    day, _, site = where.partition("@")
    return EnergyKey(allocation_id, int(day), model, unquote(site))


def total_key(day: int, account: Account) -> str:
    return f"{day:06d}{json.dumps(account)}"


class UsageStore:
    """Reads and writes metering's own tables, which have no events."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._database = journal, journal.database

    @property
    def is_restoring(self) -> bool:
        return self._database.restore is not None

    async def allocations(self, wanted: UsageFilter, period: Span, after: str, most: int) -> list[Allocation]:
        columns = ALLOCATIONS.c
        query = select(columns.key, columns.body).where(
            columns.key > after,
            columns.start_ns < period[1] * _NS_PER_MS,
            columns.stop_ns.is_(None) | (columns.stop_ns >= period[0] * _NS_PER_MS),
        )
        for column, value in ((columns.tenant, wanted.tenant), (columns.user, wanted.user)):
            if value:
                query = query.where(column == value)
        return await read_allocations(self._database, query.order_by(columns.key).limit(most))

    async def stopped_before(self, time_ns: int) -> list[Allocation]:
        columns = ALLOCATIONS.c
        query = select(columns.body).where(columns.stop_ns < time_ns, ~columns.live).order_by(columns.stop_ns)
        return [Allocation.FromString(row.body) for row in await self._database.read(query.limit(ROWS_AT_ONCE))]

    async def released(self, after_revision: int, last_revision: int, stopped_from_ms: int) -> list[Allocation]:
        """The next of those that had been granted, in the order of their release."""
        columns = ALLOCATIONS.c
        # The sum keeps the database on the index of revisions, by which each page costs the same.
        has_use = columns.start_ns.is_not(None) & (columns.stop_ns + 0 >= stopped_from_ms * _NS_PER_MS)
        query = select(columns.body).where(
            columns.revision.between(after_revision + 1, last_revision),
            columns.state == ALLOCATION_STATE_RELEASED,
            has_use,
        )
        rows = await self._database.read(query.order_by(columns.revision).limit(ROWS_AT_ONCE))
        return [Allocation.FromString(row.body) for row in rows]

    async def has_use_before(self, time_ms: int) -> bool:
        granted = select(ALLOCATIONS.c.key).where(ALLOCATIONS.c.start_ns < time_ms * _NS_PER_MS)
        folded = select(USAGE_DAYS.c.key).where(USAGE_DAYS.c.key < f"{-(-time_ms // DAY_MS):06d}")
        # One statement, so that an allocation which is folded meanwhile is seen in one table or the other.
        ((found,),) = await self._database.read(select(or_(granted.exists(), folded.exists())))
        return bool(found)

    async def energy(self, allocation_ids: Sequence[str]) -> dict[str, UsageDay]:
        ranges = [ENERGY_DAYS.c.key.between(f"{each}/", f"{each}0") for each in allocation_ids]
        rows = await self._database.read(select(ENERGY_DAYS).where(or_(*ranges))) if ranges else []
        return {key: UsageDay.FromString(body) for key, body in rows}

    async def downtimes(self, owners: Sequence[str]) -> dict[str, list[Downtime]]:
        """By owner, oldest first. An owner's first part, such as "r", finds all that begin with it."""
        found: dict[str, list[Downtime]] = {}
        query = select(DOWNTIMES.c.body).where(_owned_by(owners)).order_by(DOWNTIMES.c.key)
        for row in await self._database.read(query) if owners else ():
            downtime = Downtime.FromString(row.body)
            found.setdefault(downtime.owner, []).append(downtime)
        return found

    async def totals(self, after: str, last_day: int) -> list[tuple[str, UsageDay]]:
        query = select(USAGE_DAYS).where(USAGE_DAYS.c.key > after, USAGE_DAYS.c.key < f"{last_day + 1:06d}")
        rows = await self._database.read(query.order_by(USAGE_DAYS.c.key).limit(ROWS_AT_ONCE))
        return [(key, UsageDay.FromString(body)) for key, body in rows]

    async def add_energy(self, days: Mapping[str, UsageDay]) -> None:
        await self._journal.write_without_events(lambda connection: _add(connection, ENERGY_DAYS, days))

    async def fold(
        self,
        allocation_ids: Sequence[str],
        energy_keys: Iterable[str],
        totals: Mapping[str, UsageDay],
        *,
        ends_tally: bool,
    ) -> None:
        """In one transaction, so that nothing is ever counted twice, or not at all."""

        def work(connection: Connection) -> None:
            _add(connection, USAGE_DAYS, totals)
            if ends_tally:
                connection.execute(delete(SPENDING_TALLIES))
            connection.execute(delete(ALLOCATIONS).where(ALLOCATIONS.c.key.in_(allocation_ids)))
            connection.execute(delete(DOWNTIMES).where(_owned_by(allocation_ids)))
            for keys in _parts(energy_keys):
                connection.execute(delete(ENERGY_DAYS).where(ENERGY_DAYS.c.key.in_(keys)))

        await self._journal.write_without_events(work)

    def load_tally(self) -> SpendingTally:
        """Blocks, so it is for start-up only."""
        body = self._database.load(lambda connection: connection.scalar(select(SPENDING_TALLIES.c.body)))
        return SpendingTally.FromString(body or b"")

    async def save_tally(self, tally: SpendingTally) -> None:
        await self._journal.checkpoint(SPENDING_TALLIES, {_TALLY_KEY: tally})

    def load_recent_use(self) -> list[RecentUse]:
        """Blocks, so it is for start-up only."""
        bodies = self._database.load(lambda connection: connection.scalars(select(RECENT_USE.c.body)).all())
        return [RecentUse.FromString(body) for body in bodies]

    async def save_recent_use(self, uses: Sequence[RecentUse]) -> None:
        if uses:
            rows = {f"{use.tenant}/{use.user}": use if use.gpu_milli else None for use in uses}
            await self._journal.checkpoint(RECENT_USE, rows)


def add_hour(day: UsageDay, hour: int, amount: Amount) -> None:
    day.hours[hour].CopyFrom(amount_of(day.hours[hour]).plus(amount).stored())


def add_span(day: UsageDay, span: Span) -> None:
    day.first_ms, day.last_ms = min(day.first_ms or span[0], span[0]), max(day.last_ms, span[1])


def add_day(day: UsageDay, more: UsageDay) -> None:
    add_span(day, (more.first_ms, more.last_ms))
    for hour, amount in more.hours.items():
        add_hour(day, hour, amount_of(amount))
    for hour, covered_ms in more.measured_ms.items():
        day.measured_ms[hour] += covered_ms


def _owned_by(owners: Sequence[str]) -> ColumnElement[bool]:
    return or_(false(), *(DOWNTIMES.c.key.between(f"{each}/", f"{each}0") for each in owners))


def _add(connection: Connection, table: Table, days: Mapping[str, UsageDay]) -> None:
    for keys in _parts(days):
        stored = dict(connection.execute(select(table.c.key, table.c.body).where(table.c.key.in_(keys))).all())
        rows = []
        for key in keys:
            day = days[key]
            if key in stored:
                add_day(day := UsageDay.FromString(stored[key]), days[key])
            rows.append({"key": key, "body": day.SerializeToString()})
        connection.execute(delete(table).where(table.c.key.in_(keys)))
        connection.execute(insert(table), rows)


def _parts(keys: Iterable[str]) -> list[list[str]]:
    listed = list(keys)
    return [listed[start : start + ROWS_AT_ONCE] for start in range(0, len(listed), ROWS_AT_ONCE)]
