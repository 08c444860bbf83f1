"""The mark that a restore leaves."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("leader", sa.Column("backup_time_ns", sa.BigInteger))
    op.add_column("leader", sa.Column("restore_time_ns", sa.BigInteger))
