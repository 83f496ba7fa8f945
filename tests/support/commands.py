"""A `zarrbase` for shell scripts that is forked from loaded libraries, so it starts at once."""

import os
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.forking import Forked

# The echo is in a subshell, since a redirection would replace the script's own output meanwhile.
SCRIPT = """#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/{port}; (echo $$ >&3); read -u 3 code; exit $code
"""


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        """Run the command with the arguments, environment, folder and streams of the script."""
        script = Path("/proc", self.rfile.readline().decode().strip())
        arguments, variables = (
            os.fsdecode((script / name).read_bytes()).split("\0")[:-1]
            for name in ("cmdline", "environ")
        )
        environment = dict(variable.split("=", 1) for variable in variables)
        given, output, errors = (script / "fd" / number for number in "012")
        command = Forked(arguments[2:], output, errors, environment, script / "cwd", given)
        self.wfile.write(b"%d\n" % command.wait(120))


@contextmanager
def quick_command(folder):
    """Put the command in `folder`, for use while the block lasts."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        (folder / "zarrbase").write_text(SCRIPT.format(port=server.server_address[1]))
        (folder / "zarrbase").chmod(0o700)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()
