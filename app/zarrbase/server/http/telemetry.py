"""Request ids, the JSON log and the Prometheus metrics."""

import logging
import os
import random
import re
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Any

import orjson
import prometheus_client as prometheus
from prometheus_client import multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zarrbase.errors import ZarrbaseError

log = logging.getLogger("zarrbase")
request_id = ContextVar("zarrbase request", default="")
USER = "zarrbase.user"  # Where a request leaves its caller's name.
ENDLESS = "zarrbase.endless"  # Marks a request that lasts until its client or the server ends it.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # Where several workers keep their counts.

_SLOW_SECONDS = 5
_GIVEN_ID = re.compile(rb"[\w-]{1,64}")
_LINK_SECRET = re.compile(r"(?<=share/)/*[^/]+|zb_[\w-]+")
_SECONDS = prometheus.Histogram(
    "zarrbase_request_seconds",
    "How long requests took.",
    ["route", "status"],
    buckets=(0.002, 0.01, 0.05, 0.25, 1, 5, 30),
)
_RECEIVED = prometheus.Counter("zarrbase_received_bytes", "The bytes of requests' bodies.")
_SENT = prometheus.Counter("zarrbase_sent_bytes", "The bytes of replies' bodies.")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "facts", {}),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        shown = {name: _encodable(value) for name, value in line.items() if value not in (None, "")}
        return orjson.dumps(shown).decode()


LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"]},
    "loggers": {"zarrbase": {"level": "INFO"}},
}


class Telemetry:
    """Middleware that gives each request an id, counts it, and logs it if it fails or is slow."""

    def __init__(self, app: ASGIApp, logs_all: bool) -> None:
        self._app, self._logs_all = app, logs_all

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id.set(name := _id_of(scope))
        status, received, sent, start = 500, 0, 0, time.perf_counter()

        async def counting_receive() -> Message:
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            return message

        async def counting_send(message: Message) -> None:
            nonlocal status, sent
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name.encode())]
            sent += len(message.get("body", b""))
            await send(message)

        try:
            await self._app(scope, counting_receive, counting_send)
        except ZarrbaseError:
            pass  # The error handler has answered it and logged it.
        except Exception:
            log.exception("the request failed")
        seconds = 0 if ENDLESS in scope else time.perf_counter() - start
        self._record(scope, status, seconds, received, sent)
        return None

    def _record(self, scope: Scope, status: int, seconds: float, received: int, sent: int) -> None:
        route = getattr(scope.get("route"), "name", "none")
        _series(route, status).observe(seconds)
        _RECEIVED.inc(received)
        _SENT.inc(sent)
        # zarr looks for many keys that are absent.
        if self._logs_all or seconds > _SLOW_SECONDS or (status >= 400 and status != 404):
            # No query, which may hold a ticket.
            facts = {"method": scope["method"], "path": _LINK_SECRET.sub("-", scope["path"])}
            facts |= {"route": route, "status": status, "user": scope.get(USER)}
            facts |= {"seconds": round(seconds, 4), "received": received, "sent": sent}
            log.info("request", extra={"facts": facts})


def exposition() -> bytes:
    """Return the metrics of all this server's workers, in Prometheus's text format."""
    workers: Any = prometheus.REGISTRY
    if SHARED_FOLDER in os.environ:
        workers = multiprocess.MultiProcessCollector(None)  # type: ignore[no-untyped-call]
    return prometheus.generate_latest(workers)


@cache
def _series(route: str, status: int) -> prometheus.Histogram:
    return _SECONDS.labels(route, status)


def _encodable(value: object) -> object:
    """Escape lone surrogates, which orjson refuses."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _id_of(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _GIVEN_ID.fullmatch(value):
            return str(value.decode())
    return f"{random.getrandbits(64):016x}"
