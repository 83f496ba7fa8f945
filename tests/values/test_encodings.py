"""The bytes of each form, worked out from docs/reference/encodings.md and the RFCs."""

import json
from datetime import UTC, date, datetime, timedelta

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.values import assert_same, texts
from zarrbase.values import cbor, jsontext, messagepack


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2**64, "c2 49 010000000000000000"),
        (b"\xff", "41 ff"),
        (date(2026, 3, 1), "d903ec 6a" + b"2026-03-01".hex()),
        (datetime(2026, 3, 1, tzinfo=UTC), "c0 7819" + b"2026-03-01T00:00:00+00:00".hex()),
        (timedelta(seconds=2, microseconds=5), "d903ea a2 01 02 25 05"),
        (1 + 2j, "d9a7f8 82 fb3ff0000000000000 fb4000000000000000"),
        (np.array([1, 2], "<u2"), "d845 44 01000200"),
        (np.array([[1.0]], ">f4"), "d828 82 820101 d851 44 3f800000"),
        (
            np.int8(-1),
            f"d81b 83 68{b'zarrbase'.hex()} a1 69{b'data_type'.hex()} 64{b'int8'.hex()} 41ff",
        ),
    ],
)
def test_cbor(value, expected):
    assert cbor.dumps(value) == bytes.fromhex(expected)
    assert_same(cbor.loads(bytes.fromhex(expected)), value)


def test_cbor_takes_times_as_numbers():
    assert cbor.loads(bytes.fromhex("c1 1a 514b67b0")) == datetime(2013, 3, 21, 20, 4, tzinfo=UTC)
    assert cbor.loads(bytes.fromhex("d864 19 0f9a")) == date(1980, 12, 8)


def test_messagepack():
    extension = msgpack.unpackb(messagepack.dumps(np.array([1, 2], "<u2")))
    assert extension.code == 1
    assert msgpack.unpackb(extension.data) == [{"data_type": "uint16", "shape": [2]}, b"\1\0\2\0"]


tricky = texts | st.lists(
    st.sampled_from(["NaN", "-Infinity", '"', "\\", "\\u0000", "\0", "😀"])
).map("".join)
plain = st.recursive(
    st.floats() | st.integers() | tricky,
    lambda inner: st.lists(inner) | st.dictionaries(tricky, inner),
    max_leaves=8,
)


@given(plain, st.sampled_from([None, 2]))
def test_strict_json_quotes_the_bare_words_and_nothing_else(value, indent):
    text = json.dumps(value, indent=indent)
    strict = json.loads(jsontext.strict(text), parse_constant=pytest.fail)
    assert_same(strict, json.loads(text, parse_constant=str))


@given(tricky)
def test_the_copy_for_sql_replaces_only_what_jsonb_refuses(text):
    expected = "".join("\ufffd" if c == "\0" or "\ud800" <= c <= "\udfff" else c for c in text)
    assert json.loads(jsontext.for_sql(jsontext.dumps(text))) == expected
