"""Takes back what a migration added, so that a test can run it again."""

from sqlalchemy import text

_BEFORE_SEARCH = (
    *(f"DROP INDEX {name}" for name in ("allocations_searched", "submissions_searched", "jobs_by_state")),
    *(
        f"ALTER TABLE {table} DROP COLUMN {column}"
        for table in ("allocations", "submissions")
        for column in ("status", "submit_ns", "pool", "gpus")
    ),
    "UPDATE service_version SET version_num = '0009'",
)


def undo_search(connection):
    for statement in _BEFORE_SEARCH:
        connection.execute(text(statement))
