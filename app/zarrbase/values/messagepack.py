"""Encodes and decodes typed values as MessagePack."""

import re
from functools import partial
from io import BytesIO
from typing import Any

import msgpack

from zarrbase import limits
from zarrbase.values import tagged_values
from zarrbase.values.validation import Budget, ValidationFailure, too_deep

_TYPED = 1
_SHORT_BYTES = 16 << 10
# Two levels suffice, for a tuple that holds a long integer. Each takes 40 KB of C stack.
_DEEPEST_EXTENSION = 2


def dumps(value: Any) -> bytes:
    packed: bytes = msgpack.packb(tagged_values.lower(value, _tag))
    return packed


def loads(data: bytes) -> Any:
    """Decode one value. Raises ValidationFailure, or ValueError if `data` is not MessagePack."""
    return _loads(data, Budget(), 0)


def _tag(value: Any) -> msgpack.ExtType:
    return msgpack.ExtType(_TYPED, msgpack.packb(tagged_values.contents_of(value, _tag)))


def _loads(data: bytes, budget: Budget, depth: int) -> Any:
    def counted(container: Any) -> Any:
        budget.count(len(container), 1)
        return container

    hooks = {"list_hook": counted, "object_hook": counted} if len(data) > _SHORT_BYTES else {}
    try:
        if hooks:
            _check_whole(data)
        return msgpack.unpackb(
            data,
            ext_hook=partial(_untag, budget, depth + 1),
            strict_map_key=False,
            max_array_len=min(len(data), limits.ITEMS),
            **hooks,
        )
    except msgpack.StackError:
        raise too_deep() from None
    except TypeError as error:  # A key that cannot be hashed.
        raise ValueError(error) from None
    except ValueError as error:
        if found := re.match(r"(\d+) exceeds max_array_len", str(error)):
            budget.count(min(int(found[1]), len(data)))
        raise


def _check_whole(data: bytes) -> None:
    """Raise ValueError if `data` is truncated.

    msgpack allocates a list as soon as it reads the length, so a false length must be caught first.
    """
    try:
        msgpack.Unpacker(BytesIO(data), max_buffer_size=len(data)).skip()
    except msgpack.OutOfData:
        raise ValueError("it is cut short") from None


def _untag(budget: Budget, depth: int, code: int, data: bytes) -> Any:
    if code != _TYPED or depth > _DEEPEST_EXTENSION:
        raise ValidationFailure(
            f"the MessagePack extension {code} is unknown, or nested too deeply"
        )
    return tagged_values.value_of(_loads(data, budget, depth), budget)
