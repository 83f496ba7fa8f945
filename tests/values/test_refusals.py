import enum
import re
from contextlib import suppress
from decimal import Decimal

import cbor2
import msgpack
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import values
from tests.support.matrix import examples
from tests.support.values import assert_same
from zarrbase import InvalidError, LimitError
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes

LOOP = []
LOOP.append(LOOP)


def unit(name, step, scale=1):
    return {"name": f"numpy.{name}64", "configuration": {"unit": step, "scale_factor": scale}}


@pytest.mark.parametrize(
    "encode",
    [
        Attributes.of,
        lambda given: media_types.dumps({"attributes": given}, media_types.CBOR),
        lambda given: media_types.dumps({"attributes": given}, media_types.MESSAGEPACK),
    ],
)
@pytest.mark.parametrize(
    "value",
    [
        {1, 2},
        object(),
        {1: "a key that is not text"},
        Decimal("0.1"),
        bytearray(b"x"),
        enum.IntEnum("Mode", "a").a,
        np.ma.masked_array([1], [True]),
        pd.Period("2026-03"),
        np.zeros(1, [("a", object)]),
        np.array([{1}], object),
        "\ud83d\ude00",
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_are_refused_by_path(encode, value):
    with pytest.raises(InvalidError, match=re.escape("attributes.sample['odd name'][1]")):
        encode({"sample": {"odd name": [0, value]}})


def test_a_value_that_holds_itself_is_refused():
    with pytest.raises(InvalidError, match=r"attributes\.x\[0\].*contains itself"):
        Attributes.of({"x": LOOP})


@pytest.mark.parametrize(
    ("plain", "described"),
    [
        (300, "uint8"),
        (-1, "uint64"),
        (1.5, "int32"),
        (True, "int8"),
        (1, "bool"),
        ("1.5", "float32"),
        (1e39, "float32"),
        (1e-60, "float32"),
        (10**400, "float64"),
        ([1, [2]], "int8"),
        ([1, 2], {"data_type": "int8", "shape": [3]}),
        ([1, 2, 3], "complex64"),
        ("not base64!", "bytes"),
        ("abc", {"name": "fixed_length_utf32", "configuration": {"length_bytes": 8}}),
        ("2026-03-01T00:00:00.5", unit("datetime", "s")),
        ("2026-02-30", unit("datetime", "D")),
        ("2026-03-02", unit("datetime", "M")),
        ("3000-01-01", unit("datetime", "ns")),
        ("now", unit("datetime", "s")),
        ("P1M", unit("timedelta", "s")),
        ("2026-03-01T00:00:00.123456789", "python.datetime"),
        (1.0, {"data_type": "float32", "exact": "AQDAfw=="}),
        (1, "float128"),
        (1, {"data_type": "int8", "colour": "red"}),
        ({"a": 1}, {"members": {"b": "int8"}}),
        ([1], {"items": {"1": "int8"}}),
    ],
    ids=lambda part: repr(part)[:30],
)
def test_a_value_that_does_not_fit_its_type_is_refused(plain, described):
    with pytest.raises(InvalidError, match=r"^attributes\.x"):
        Attributes({"x": plain}, {"x": described}).values()


@pytest.mark.parametrize(
    ("plain", "described", "expected"),
    [
        (0.1, "float32", np.float32(0.1)),
        ("18446744073709551615", "uint64", np.uint64(2**64 - 1)),
        ([[1, 2]], "int16", np.array([[1, 2]], "i2")),
        ([1, 2], {"each": "int16"}, [np.int16(1), np.int16(2)]),
        ([1, "NaN"], "float32", np.array([1, np.nan], "f4")),
        ("2026-03-01T12:00:00.000Z", unit("datetime", "s"), np.datetime64("2026-03-01T12:00:00")),
        ("2026-03-01T23:00-05:00", unit("datetime", "h"), np.datetime64("2026-03-02T04")),
        ("P1DT1H", unit("timedelta", "h"), np.timedelta64(25, "h")),
    ],
)
def test_other_languages_may_spell_a_value_their_way(plain, described, expected):
    assert_same(Attributes({"x": plain}, {"x": described}).values()["x"], expected)


def test_a_short_type_cannot_ask_for_a_huge_array():
    wide = {"name": "fixed_length_utf32", "configuration": {"length_bytes": 1 << 30}}
    with pytest.raises(LimitError):
        Attributes({"x": ""}, {"x": wide}).values()
    with pytest.raises(LimitError):
        Attributes.of({"x": np.empty((1 << 40, 0))})


def test_nested_extensions_and_unknown_tags_are_refused():
    nested = 1
    for _ in range(3000):
        nested = msgpack.ExtType(1, msgpack.packb([None, nested]))
    with pytest.raises(InvalidError, match="nested"):
        media_types.loads(msgpack.packb({"x": nested}), media_types.MESSAGEPACK)
    with pytest.raises(InvalidError, match="tag 35"):
        media_types.loads(cbor2.dumps({"x": re.compile("a")}), media_types.CBOR)


@pytest.mark.parametrize("form", media_types.ALL)
@settings(max_examples=examples(300))
@given(
    values.attributes,
    st.lists(st.tuples(st.integers(0), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_message_is_refused_or_gives_storable_values(form, attributes, damage):
    flat = Attributes.of(attributes)
    message = (
        {"plain": flat.plain, "types": flat.types}
        if form == media_types.JSON
        else {"plain": attributes}
    )
    data = bytearray(media_types.dumps(message, form))
    for position, byte in damage:
        data[position % len(data)] = byte
    with suppress(InvalidError):
        found = media_types.loads(bytes(data), form)
        accepted = Attributes.of(Attributes(found.get("plain"), found.get("types", {})).values())
        assert_same(Attributes.of(accepted.values()).types, accepted.types)
