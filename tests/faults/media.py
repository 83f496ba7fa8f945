"""Teaches Schemathesis the media types that it lacks."""

import cbor2
import msgpack
import schemathesis

schemathesis.serializer.alias("application/vnd.zarrbase.batch", "application/octet-stream")
schemathesis.serializer("application/cbor")(lambda _, value: cbor2.dumps(value))


@schemathesis.serializer("application/msgpack")
def pack(_, value):
    return msgpack.packb(value, default=str)
