import json
import math
import struct
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings

from tests.support import values
from tests.support.matrix import examples
from tests.support.values import assert_same
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes


def through(form, attributes):
    if form != media_types.JSON:
        return media_types.loads(media_types.dumps(attributes, form), form)
    flat = Attributes.of(attributes)
    text = media_types.dumps({"plain": flat.plain, "types": flat.types}, form)
    return Attributes(**json.loads(text, parse_constant=pytest.fail)).values()


@pytest.mark.parametrize("form", media_types.ALL)
@settings(max_examples=examples(300))
@given(values.attributes)
def test_generated_values_come_back_bit_for_bit(form, attributes):
    assert_same(through(form, attributes), attributes)


UNUSUAL = {
    "huge integer": -(7**9000),
    "huge integer in a tuple": (7**9000, "\ud800", math.nan),
    "signalling NaN": np.frombuffer(struct.pack("I", 0x7F800001), "f4")[0],
    "long double": np.longdouble(1) / 3,
    "huge long double": np.array([np.finfo("g").max, np.finfo("g").smallest_normal]),
    "complex long double": np.clongdouble(1 + 2j) / 3,
    "text ending in NUL": np.str_("a\0"),
    "bytes ending in NUL": np.bytes_(b"a\0"),
    "empty numpy text": np.str_(""),
    "empty numpy bytes": np.bytes_(b""),
    "string array": np.array([["a", ""], ["é", "\0"]], "T"),
    "object array": np.array([b"\xff", "x", date(2026, 3, 1), None], object),
    "empty object array": np.empty((0, 2), object),
    "Fortran order": np.asfortranarray(np.arange(6, dtype="i2").reshape(2, 3)),
    "strided": np.arange(10.0)[::3],
    "struct with text": np.array((1, "é", True), [("n", ">i4"), ("s", "U2"), ("b", "?")])[()],
    "offset with seconds": datetime(2026, 3, 1, tzinfo=timezone(timedelta(seconds=3601))),
    "UTC": datetime(2026, 3, 1, 12, tzinfo=UTC),
    "long lists": [[0.5] * 20, [2**64] * 20, [math.nan] * 20, [1, 1.0, True] * 5],
    "looks like a type": {"data_type": "float32", "shape": [1], "members": {}},
}


@pytest.mark.parametrize("form", media_types.ALL)
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_values_come_back(form, name):
    assert_same(through(form, {"x": UNUSUAL[name]}), {"x": UNUSUAL[name]})


@pytest.mark.parametrize(
    ("value", "plain", "data_type"),
    [
        (np.int32(42), 42, "int32"),
        (np.uint64(2**64 - 1), 2**64 - 1, "uint64"),
        (np.float32(0.1), 0.10000000149011612, "float32"),
        (np.complex64(1 + 2j), [1.0, 2.0], "complex64"),
        (b"\xff\x00", "/wA=", "bytes"),
        (date(2026, 3, 1), "2026-03-01", "python.date"),
        (timedelta(seconds=-1.5), "-PT1.5S", "python.timedelta"),
        (
            np.datetime64("2026-03-01T12:00:00.123456789"),
            "2026-03-01T12:00:00.123456789",
            "numpy.datetime64",
        ),
        (np.datetime64("NaT", "s"), "NaT", "numpy.datetime64"),
        (np.timedelta64(90, "m"), "PT90M", "numpy.timedelta64"),
        (np.array([[1, 2]], "i2"), [[1, 2]], "int16"),
        (np.array((1, 2.5), [("a", "i1"), ("b", "f4")])[()], {"a": 1, "b": 2.5}, "struct"),
    ],
)
def test_plain_readers_see_an_ordinary_value(value, plain, data_type):
    flat = Attributes.of({"x": value})
    assert_same(flat.plain["x"], plain)
    named = flat.types["x"]["data_type"]
    assert data_type == (named if isinstance(named, str) else named["name"])


@pytest.mark.parametrize("form", media_types.ALL)
@pytest.mark.parametrize("dtype", ["f4", "i8", "c8"])
def test_a_numeric_array_takes_no_python_step_per_element(form, dtype):
    def steps(length):
        array = np.arange(length).astype(dtype)
        if dtype == "f4":
            array[1] = np.nan
        count = 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        sys.settrace(trace)
        try:
            result = through(form, {"x": array})
        finally:
            sys.settrace(None)
        assert_same(result["x"], array)
        return count

    assert steps(50_000) < steps(500) + 200
