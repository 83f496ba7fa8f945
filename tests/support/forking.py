"""Runs `zarrbase` forked from a process that has its libraries loaded, which saves seconds."""

import multiprocessing
import os
import subprocess
import sys

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        *("zarrbase.cli", "zarrbase.server.runner", "zarrbase.client.catalog", "alembic.command"),
        *("zarrbase.catalog.db.postgres", "sqlalchemy.dialects.sqlite", "uvloop", __name__),
        *("zarrbase.transfer.importer", "zarrbase.transfer.exporter", "xarray", "dask.array"),
        "tests.support.warm",
    ]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. Its output goes to the files named.

    With the arguments `--python CODE`, it runs that code in place of a command.
    """

    def __init__(self, arguments, output, errors, env, cwd, given=os.devnull):
        self.args = ["zarrbase", *map(str, arguments)]
        self._process = context.Process(
            target=_run, args=(self.args, given, output, errors, env, cwd)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(arguments, given, output, errors, env, cwd):
    from zarrbase.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in ((1, output), (2, errors)):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    os.dup2(os.open(given, os.O_RDONLY), 0)
    sys.argv, sys.stdin = arguments, os.fdopen(0)
    if arguments[1:2] == ["--python"]:
        exec(arguments[2], {"__name__": "__main__"})
    else:
        main()
