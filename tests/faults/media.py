"""Teaches Schemathesis the media types that it lacks, and keeps it from revoking its token."""

import os

import cbor2
import msgpack
import schemathesis

schemathesis.serializer.alias("application/vnd.zarrbase.batch", "application/octet-stream")
schemathesis.serializer("application/cbor")(lambda _, value: cbor2.dumps(value))


@schemathesis.serializer("application/msgpack")
def pack(_, value):
    return msgpack.packb(value, default=str)


@schemathesis.hook
def before_call(context, case, kwargs):
    if (case.query or {}).get("id") in (os.environ["OWN_TOKEN_ID"], "first"):
        case.query["id"] = "other"
