"""Reads and writes users' JSON as zarr-python does, with bare NaN and integers over 64 bits.

Faster JSON libraries change or refuse such values, so they are used only for the API's own
envelopes.
"""

import json
import math
import re
import sys
from itertools import accumulate
from typing import Any

from zarrbase import limits
from zarrbase.errors import LimitError
from zarrbase.values.validation import Budget

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_STRINGS = re.compile(_STRING)
_UP_TO_NON_FINITE = re.compile(rf'((?:[^"NI-]++|{_STRING}|-(?!I))*+)(NaN|-?Infinity|\Z)')
# Escapes are consumed in pairs, so that the text `\\u0000` is not taken for a NUL.
_ESCAPES = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\u(?:0000|d[89a-f][0-9a-f]{2})"
)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_LONG_EXPONENT = re.compile(r"[eE][+-]?[0-9]{3}")
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def decode(data: bytes | bytearray) -> str:
    """Decode a JSON file, detecting its encoding and byte-order mark. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data))


def loads(
    text: str, what: str, max_depth: int = limits.NESTING_DEPTH, *, is_record: bool = False
) -> Any:
    """Parse `text`. Raises JSONDecodeError if it is not JSON, and LimitError naming `what`.

    A number outside the range of a float is refused, unless `is_record` says that the text itself
    is what will be stored, so that nothing is lost.
    """
    check_items(text)
    is_risky = not is_record and _LONG_EXPONENT.search(text)
    try:
        value = json.loads(text, parse_float=_float_in_range if is_risky else None)
    except json.JSONDecodeError, LimitError:
        raise
    except RecursionError:
        raise LimitError(f"{what} is nested over the limit of {max_depth} levels") from None
    except ValueError:
        digits = sys.get_int_max_str_digits()
        raise LimitError(f"{what} has an integer over the limit of {digits:,} digits") from None
    check_depth(text, what, max_depth)
    return value


def check_items(text: str, spare: int = 0) -> None:
    if len(text) > limits.ITEMS // limits.CONTAINER_ITEMS:
        (budget := Budget()).count(spare)
        count_items(text, budget)


def count_items(text: str, budget: Budget) -> None:
    """Raise LimitError if `text` holds too many values, before parsing allocates them."""
    is_dense = text.count(",") + text.count("[") + text.count("{") > limits.MIB
    bare = _STRINGS.sub("", text) if is_dense and '"' in text else text
    containers = bare.count("[") + bare.count("{")
    budget.count(bare.count(",") + containers, containers)


def _float_in_range(text: str) -> float:
    number = float(text)
    if math.isinf(number) or (number == 0 and re.match(r"[-0.]*[1-9]", text)):
        raise LimitError(f"{text[:40]} is past the range of a 64-bit float")
    return number


def check_depth(text: str, what: str, max_depth: int = limits.NESTING_DEPTH) -> None:
    """Raise LimitError if valid JSON `text` nests too deeply."""
    if text.count("[") + text.count("{") > max_depth:
        brackets = _STRINGS.sub("", text).encode().translate(None, _NOT_BRACKETS)
        depth = max(accumulate(map(_STEP.__getitem__, brackets)), default=0)
        limits.check(f"the nesting of {what}", depth, max_depth, "levels")


def dumps(value: Any) -> str:
    """Return compact ASCII JSON, with NaN and the infinities unquoted."""
    return _ENCODER.encode(value)


def strict(text: str) -> str:
    """Return `text` with each bare NaN, Infinity and -Infinity quoted, and nothing else changed."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return _UP_TO_NON_FINITE.sub(lambda m: f'{m[1]}"{m[2]}"' if m[2] else m[1], text)


def for_sql(text: str) -> str:
    """Adapt the output of `dumps` for JSONB: strict, with U+FFFD for NUL and lone surrogates."""
    if "\\u0000" in text or "\\ud" in text:
        text = _ESCAPES.sub(lambda m: m[1] or "\\ufffd", text)
    return strict(text)
