"""Runs the migrations on the connection that `zarrbase.catalog.lifecycle` has locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
