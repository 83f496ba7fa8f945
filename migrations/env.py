"""Runs the migrations on the connection that `zarrbase.catalog.opening` has locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
