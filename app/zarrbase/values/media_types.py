"""Encodes and decodes a message of typed values as JSON, CBOR or MessagePack, by media type."""

from typing import Any

from zarrbase import limits
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.values import cbor, jsontext, messagepack
from zarrbase.values.validation import located

JSON = "application/json"
CBOR = "application/cbor"
MESSAGEPACK = "application/msgpack"
ALL = (JSON, CBOR, MESSAGEPACK)


def dumps(message: dict[str, Any], media_type: str) -> bytes:
    """Encode a message. For JSON, its values must already be plain.

    Raises InvalidValueError, naming the value at fault.
    """
    if media_type == JSON:
        return jsontext.strict(jsontext.dumps(message)).encode()
    with located():
        return cbor.dumps(message) if media_type == CBOR else messagepack.dumps(message)


def loads(data: bytes, media_type: str) -> dict[str, Any]:
    """Decode a message, which must be an object. Raises InvalidError if it is malformed."""
    try:
        with located():
            if media_type == JSON:
                # A type takes two levels for each level of its value.
                depth = 3 * limits.NESTING_DEPTH
                message = jsontext.loads(jsontext.decode(data), "the body", depth)
            else:
                message = (cbor if media_type == CBOR else messagepack).loads(data)
    except ZarrbaseError:
        raise
    except ValueError as error:
        raise InvalidError(
            f"the body is not valid {media_type}: {str(error) or 'bad format'}"
        ) from None
    if type(message) is not dict:
        raise InvalidError("the body must be an object")
    return message
