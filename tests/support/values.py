"""Generated attribute values, and what it means for two to be the same."""

import struct
from datetime import datetime, timedelta, timezone

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst


def fingerprint(value):
    """Equal only for values with the same types, order and bits."""
    kind = type(value)
    if kind is dict:
        return kind, [(name, fingerprint(member)) for name, member in value.items()]
    if kind in (list, tuple):
        return kind, [fingerprint(item) for item in value]
    if kind is float:
        return kind, struct.pack("d", value)
    if kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if kind is datetime:
        return kind, value.replace(tzinfo=None), value.utcoffset()
    if kind is int:
        return kind, hex(value)
    if isinstance(value, np.generic | np.ndarray):
        return kind is np.ndarray, value.dtype, value.shape, _bits(np.asarray(value))
    return kind, value


def _bits(array):
    if array.dtype.names:
        return [_bits(array[name]) for name in array.dtype.names]
    if array.dtype.kind in "OT":
        return fingerprint(array.reshape(-1).tolist())
    if array.dtype.char in "gG":  # Its padding is not part of its value.
        return [repr(number) for number in array.reshape(-1)]
    return array.tobytes()


def assert_same(actual, expected):
    assert fingerprint(actual) == fingerprint(expected)


def _has_no_split_pair(text):
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass") == text


texts = st.text(st.characters(exclude_categories=()), max_size=8).filter(_has_no_split_pair)
names = texts | st.sampled_from(
    ["data_type", "members", "shape", "value", "type", "\x00", "\ud800"]
)

_units = st.sampled_from(["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"])
_times = st.builds(
    "{}{}8[{}{}]".format,
    st.sampled_from("<>"),
    st.sampled_from("Mm"),
    st.sampled_from([1, 1, 10]),
    _units,
).map(np.dtype)
_numbers = st.one_of(
    npst.integer_dtypes(),
    npst.unsigned_integer_dtypes(),
    npst.floating_dtypes(),
    npst.complex_number_dtypes(),
)
_raw = st.one_of(_numbers, _times, npst.byte_string_dtypes(max_len=5), st.just(np.dtype("V3")))


@st.composite
def _structs(draw, parts):
    fields = draw(
        st.dictionaries(st.text("abé", min_size=1, max_size=3), parts, min_size=1, max_size=3)
    )
    shapes = st.sampled_from([(), (), (2,), (1, 2)])
    return np.dtype(
        [(name, part, draw(shapes)) for name, part in fields.items()], align=draw(st.booleans())
    )


_shapes = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


@st.composite
def _any_bits(draw):
    """Random bytes reach NaN payloads, subnormals and far dates."""
    dtype, shape = draw(_raw | _structs(_raw | _structs(_raw))), draw(_shapes)
    size = int(np.prod(shape)) * dtype.itemsize
    pattern = draw(
        st.binary(min_size=1, max_size=24) | st.just(b"\xff") | st.just(b"\0" * 7 + b"\x80")
    )
    return np.ndarray(shape, dtype, bytearray((pattern * size)[:size]))


_arrays = st.one_of(
    _any_bits(),
    npst.arrays(npst.boolean_dtypes() | _numbers | npst.unicode_string_dtypes(max_len=4), _shapes),
    st.builds(
        lambda n, dtype: np.array(n, np.int64).astype(dtype), st.integers(-(10**5), 10**5), _times
    ),
)
_zones = st.none() | st.builds(
    timezone, st.integers(-1439, 1439).map(lambda m: timedelta(minutes=m))
)
_leaves = st.one_of(
    st.none() | st.booleans() | texts | st.binary(max_size=8),
    st.integers() | st.integers(-(2**200), 2**200),
    st.floats() | st.complex_numbers(),
    st.binary(min_size=8, max_size=8).map(
        lambda bits: struct.unpack("d", bits[:6] + b"\xf9\xff")[0]
    ),
    st.datetimes(timezones=_zones) | st.dates() | st.timedeltas(),
    _arrays,
    _arrays.filter(lambda array: array.size).map(lambda array: array.reshape(-1)[0]),
)
values = st.recursive(
    _leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(names, inner, max_size=3),
    ),
    max_leaves=6,
)
attributes = st.dictionaries(names, values, max_size=5)
