"""Starts a catalog's upgrade again and again, and kills it ever later. Prints how often it did.

The arguments are the data folder, a number of statements to go further each time, and any database.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import alembic.command  # noqa: F401  # Each attempt would otherwise load it anew.
import sqlalchemy as sa

from zarrbase.catalog import lifecycle
from zarrbase.catalog.settings import Settings


def upgrade(statements):
    counter = count()

    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def die(*_):
        if next(counter) == statements:
            os.kill(os.getpid(), signal.SIGKILL)

    lifecycle.migrate(Settings(Path(sys.argv[1]), *sys.argv[3:]).open().database)
    os._exit(0)


for attempt in count():
    child = os.fork() or upgrade(attempt * int(sys.argv[2]))
    if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        print(attempt)
        sys.exit(code)
