"""Wraps the values that CBOR or MessagePack cannot represent in a tag that carries their type."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from zarrbase.values import elements, python_scalars
from zarrbase.values.from_plain import restore
from zarrbase.values.to_plain import as_fixed_size, check_name, deeper, flatten
from zarrbase.values.validation import Budget, ValidationFailure, not_a

_SURROGATE = re.compile(r"[\ud800-\udfff]")

type Tag = Callable[[Any], Any]


def lower(value: Any, tag: Tag, depth: int = 0) -> Any:
    """Return `value` with `tag` applied to each part that is not native to both media types.

    Raises ValidationFailure for a value that cannot be stored.
    """
    kind = type(value)
    if kind is str:
        return value if value.isascii() or not _SURROGATE.search(value) else tag(value)
    if value is None or kind is bool or kind is bytes or (kind is float and not math.isnan(value)):
        return value
    if kind is int and -(1 << 63) <= value < 1 << 64:
        return value
    if kind is list:
        if len(value) > 8 and python_scalars.is_plain_list(value):
            return value
        pairs: Any = enumerate(value)
    elif kind is dict or isinstance(value, Mapping):
        pairs = value.items()
    else:
        native = python_scalars.from_pandas(value)
        return tag(value) if native is value else lower(native, tag, depth)
    lowered = {}
    depth = deeper(depth)
    for step, part in pairs:
        is_ready = kind is list or (type(step) is str and step.isascii())
        name = step if is_ready else lower(check_name(step), tag)
        try:
            lowered[name] = lower(part, tag, depth)
        except ValidationFailure as failure:
            raise failure.inside(step) from None
    return list(lowered.values()) if kind is list else lowered


def contents_of(value: Any, tag: Tag) -> list[Any]:
    """Return the contents of zarrbase's own tag: the type, then its bytes or plain value."""
    if type(value) is str:
        return ["string", elements.checked_text(value).encode(errors="surrogatepass")]
    if type(value) is int:
        return ["python.int", hex(value)]
    if (fixed := as_fixed_size(value)) is not None:
        array, described = fixed
        return [lower(described, tag), elements.to_bytes(array)]
    plain, outer = flatten(value, Budget())
    return [lower(outer, tag), lower(plain, tag)]


def value_of(contents: Any, budget: Budget) -> Any:
    """Return the value that a tag's contents stand for. This is the inverse of `contents_of`."""
    if type(contents) is not list or len(contents) != 2:
        raise not_a("a type and a value", contents)
    described, plain = contents
    if type(described) is str and described == "string" and type(plain) is bytes:
        try:
            return plain.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            raise not_a("text", plain) from None
    return restore(plain, described, budget)
