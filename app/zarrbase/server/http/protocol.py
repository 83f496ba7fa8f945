"""uvicorn's HTTP protocol, with limits on the length of a request's URL and headers."""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from zarrbase import limits
from zarrbase.errors import InvalidError, LimitError, ZarrbaseError
from zarrbase.server.http.telemetry import ENDLESS


class BoundedProtocol(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None within a body.

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > limits.HEADER_BYTES:
            self.send_400_response("")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_bytes = None

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0

    def shutdown(self) -> None:
        super().shutdown()
        if ENDLESS in (self.scope or ()):  # The server would wait for it. Its client reconnects.
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        try:
            limits.check("the URL", len(getattr(self, "url", b"")), limits.URL_BYTES)
            limits.check("the request's head", self._head_bytes or 0, limits.HEADER_BYTES)
            self._refuse(InvalidError("the request is not HTTP/1.1; this server has no TLS"))
        except LimitError as error:
            self._refuse(error)

    def _refuse(self, error: ZarrbaseError) -> None:
        body, status = error.to_json(), f"{error.status} {HTTPStatus(error.status).phrase}"
        head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\nconnection: close\r\n"
        if not self.transport.is_closing():
            self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            self.transport.close()
