"""Single sign-on, invitations and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("members", sa.Column("is_by_group", sa.Boolean))
    op.add_column("tokens", sa.Column("is_sign_in", sa.Boolean))
    op.create_table(
        "provider_accounts",
        sa.Column("issuer", KEY, primary_key=True),
        sa.Column("subject", KEY, primary_key=True),
        sa.Column("user_id", sa.Integer),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("group_names", sa.Text, nullable=False),
        sa.Column("signed_in", TIME, nullable=False),
    )
    op.create_table(
        "team_groups",
        sa.Column("team_id", sa.Integer, primary_key=True),
        sa.Column("name", KEY, primary_key=True),
    )
    op.create_table(
        "invitations",
        sa.Column("user_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("hash", sa.LargeBinary, nullable=False),
        sa.Column("inviter_id", sa.Integer, nullable=False),
        sa.Column("with_token", sa.Boolean, nullable=False),
        sa.Column("expires", TIME, nullable=False),
    )
    op.create_table(
        "audit_log",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", TIME, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("path", KEY),
        sa.Column("detail", sa.Text, nullable=False),
    )
