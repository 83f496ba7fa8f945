"""Listens on a port, and runs the application in uvicorn."""

import gc
import os
import socket
import sys
import tempfile
from collections.abc import Collection
from functools import partial

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from zarrbase.catalog.settings import Settings
from zarrbase.errors import SetupError
from zarrbase.server import allocator
from zarrbase.server.app import Options, create_app
from zarrbase.server.http import telemetry
from zarrbase.server.http.protocol import BoundedProtocol

# A worker that is silent for longer is replaced. Importing can take minutes on a network disk.
_STARTING_SECONDS, _SILENT_SECONDS = 600, 15
_LOCAL_NAMES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Take the port. Clients that connect before the workers are up wait their turn."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise SetupError(
            f"cannot listen on {host}:{port}: {reason}; see --host and --port"
        ) from None
    # Its connections inherit this, so those of machines that have gone are closed in the end.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """Return the URL at which this machine reaches the server."""
    address, port = listener.getsockname()[:2]
    address = _LOCAL_NAMES.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def run(settings: Settings, options: Options, listener: socket.socket, workers: int) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that are under way."""
    config = uvicorn.Config(
        partial(_start_worker, settings, options),
        factory=True,
        workers=workers,
        lifespan="on",
        http=BoundedProtocol,
        ws="none",
        log_config=telemetry.LOGGING,
        log_level="warning",
        access_log=False,
        server_header=False,
        # Longer than clients keep an idle connection, so that they are the ones to close it.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=30,
        timeout_worker_healthcheck=_SILENT_SECONDS,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="zarrbase-metrics-") as folder:
        os.environ[telemetry.SHARED_FOLDER] = folder
        _Supervisor(config, [listener]).run()


class _Supervisor(Multiprocess):
    """uvicorn's supervisor, which here gives workers time to start and logs their replacement."""

    _started: Collection[object] = ()

    def keep_subprocess_alive(self) -> None:
        for worker in (worker for worker in self.processes if worker not in self._started):
            worker.wait_until_ready(_STARTING_SECONDS, self.should_exit)
        self._started = before = list(self.processes)
        super().keep_subprocess_alive()
        for ended in (worker for worker in before if worker not in self.processes):
            telemetry.log.error(
                "worker %s ended with code %s, and was replaced", ended.pid, ended.exitcode
            )


def _start_worker(settings: Settings, options: Options) -> FastAPI:
    app = create_app(settings, options)
    # A short request takes the GIL many times, and waits this long each time for a busy one.
    sys.setswitchinterval(0.001)
    allocator.tune(heaps=2)
    gc.freeze()  # Spares each full collection a walk through the libraries.
    return app
