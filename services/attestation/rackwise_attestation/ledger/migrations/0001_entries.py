"""The entries, and the sealed marks of how far the ledger has come."""

import sqlalchemy as sa
from alembic import op

from rackwise.runtime.store.migrating import create_resource_table

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ledger_entries",
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("hashes", sa.LargeBinary, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    create_resource_table("ledger_marks")
