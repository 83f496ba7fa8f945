"""The three forms of a message that holds typed values, by media type."""

from typing import Any

from zarrbase import limits
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.values import cbor, jsontext, messagepack
from zarrbase.values.validation import located

JSON = "application/json"
CBOR = "application/cbor"
MESSAGEPACK = "application/msgpack"
ALL = (JSON, CBOR, MESSAGEPACK)


def dumps(message: dict[str, Any], form: str) -> bytes:
    """The values must be plain for JSON. Raises InvalidValueError, naming the one at fault."""
    if form == JSON:
        return jsontext.strict(jsontext.dumps(message)).encode()
    with located():
        return cbor.dumps(message) if form == CBOR else messagepack.dumps(message)


def loads(data: bytes, form: str) -> dict[str, Any]:
    """Raises InvalidError."""
    try:
        with located():
            if form == JSON:
                # A type takes two levels for each level of its value.
                depth = 3 * limits.NESTING_DEPTH
                message = jsontext.loads(jsontext.decode(data), "the body", depth)
            else:
                message = (cbor if form == CBOR else messagepack).loads(data)
    except ZarrbaseError:
        raise
    except ValueError as error:
        raise InvalidError(f"the body is not valid {form}: {error or 'bad format'}") from None
    if type(message) is not dict:
        raise InvalidError("the body must be an object")
    return message
