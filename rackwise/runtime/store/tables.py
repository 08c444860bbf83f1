"""The tables that every service has, and the base of each service's own."""

from types import new_class

from sqlalchemy import BigInteger, Index, Integer, String, Table
from sqlmodel import Field, SQLModel

SORTED_TEXT = String().with_variant(String(collation="C"), "postgresql")
"""For a migration's column that is paged or ranged over. It sorts by bytes, as SQLite does, whatever the locale."""


class LeaderRow(SQLModel, table=True):
    """One row. Each start raises the epoch, and each commit checks it, which fences an earlier writer."""

    __tablename__ = "leader"

    store_id: str = Field(primary_key=True)
    epoch: int = Field(sa_type=BigInteger)
    revision: int = Field(sa_type=BigInteger)
    commits: int = Field(sa_type=BigInteger)
    """Tells a writer whether a commit that had no answer was stored."""
    backup_time_ns: int | None = Field(sa_type=BigInteger)
    restore_time_ns: int | None = Field(sa_type=BigInteger)
    """A restore sets these two, and the store's service clears them once it has acted on that."""


class EventRow(SQLModel, table=True):
    __tablename__ = "events"
    __table_args__ = (Index("events_by_key", "collection", "key", "revision"),)

    # Only a plain INTEGER key is SQLite's row id, which saves a second index.
    revision: int = Field(
        primary_key=True,
        sa_type=BigInteger().with_variant(Integer, "sqlite"),
        sa_column_kwargs={"autoincrement": False},
    )
    time_ns: int = Field(sa_type=BigInteger)
    actor: str
    action: str
    traceparent: str
    removed: bool
    collection: str
    key: str
    body: bytes


class ResourceRow(SQLModel):
    """A resource's newest state. The body is its protobuf message; other columns exist to be searched."""

    key: str = Field(primary_key=True)
    body: bytes


def table_of(row: type[SQLModel]) -> Table:
    return SQLModel.metadata.tables[str(row.__tablename__)]


def resource_table(name: str) -> Table:
    """The table of a resource that is found only by its key."""
    body = {"__tablename__": name, "__module__": __name__}
    return table_of(new_class(name, (ResourceRow,), {"table": True}, lambda namespace: namespace.update(body)))


LEADER, EVENTS = table_of(LeaderRow), table_of(EventRow)
