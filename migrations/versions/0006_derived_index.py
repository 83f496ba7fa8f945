"""The progress of the derived index. With no version, the server goes through every node."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "derivation",
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("next_path", sa.Text),
    )
    op.execute("INSERT INTO derivation VALUES (0, '', '')")
