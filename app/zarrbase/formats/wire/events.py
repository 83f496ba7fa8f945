"""The change feed's server-sent events, as docs/reference/http.md specifies them."""

from collections.abc import Iterable, Iterator

from zarrbase.errors import ZarrbaseError

MEDIA_TYPE = "text/event-stream"


def encode(changes: Iterable[tuple[str, str]], cursor: str) -> bytes:
    """Encode each change's cursor and JSON text, and then a cursor alone from which to go on."""
    return "".join(
        [*(f"id: {at}\ndata: {text}\n\n" for at, text in changes), f"id: {cursor}\n\n"]
    ).encode()


def encode_error(error: ZarrbaseError) -> bytes:
    return b"event: failure\ndata: " + error.to_json() + b"\n\n"


def decode(stream: bytes) -> Iterator[tuple[str, bytes | None]]:
    """Yield each event's cursor, with any JSON. Raises the error that ends a stream."""
    for event in filter(None, stream.split(b"\n\n")):
        fields = dict(line.split(b": ", 1) for line in event.split(b"\n"))
        if b"event" in fields:
            raise ZarrbaseError.from_json(fields[b"data"])
        yield fields[b"id"].decode(), fields.get(b"data")
