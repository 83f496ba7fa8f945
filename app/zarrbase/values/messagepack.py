"""Typed values as MessagePack."""

from functools import partial
from typing import Any

import msgpack

from zarrbase.values import tagging
from zarrbase.values.misfit import Budget, Misfit

_TYPED = 1
# A tuple can hold a long integer, and no more is needed. Each level takes 40 KB of C stack.
_DEEPEST_EXTENSION = 2


def dumps(value: Any) -> bytes:
    packed: bytes = msgpack.packb(tagging.lower(value, _tag))
    return packed


def loads(data: bytes) -> Any:
    """Raises Misfit, or ValueError if `data` is not MessagePack."""
    return _loads(data, Budget(), 0)


def _tag(value: Any) -> msgpack.ExtType:
    return msgpack.ExtType(_TYPED, msgpack.packb(tagging.contents_of(value, _tag)))


def _loads(data: bytes, budget: Budget, depth: int) -> Any:
    try:
        return msgpack.unpackb(
            data, ext_hook=partial(_untag, budget, depth + 1), strict_map_key=False
        )
    except TypeError as error:  # A key that cannot be hashed.
        raise ValueError(error) from None


def _untag(budget: Budget, depth: int, code: int, data: bytes) -> Any:
    if code != _TYPED or depth > _DEEPEST_EXTENSION:
        raise Misfit(f"the MessagePack extension {code} is unknown, or nested too deeply")
    return tagging.value_of(_loads(data, budget, depth), budget)
