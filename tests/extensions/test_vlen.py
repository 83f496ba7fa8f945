import pickle
import struct
import sys
import tracemalloc

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BytesCodec, Crc32cCodec, GzipCodec, ZstdCodec
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from tests.support.matrix import examples
from zarrbase import CorruptionError, InvalidError, LimitError, VlenCodec
from zarrbase.extensions import elements
from zarrbase.extensions.json_type import to_text

V2 = {"name": "zarrs.vlen_v2", "configuration": {}}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
ELEMENTS = {
    "string": st.text(max_size=4) | st.sampled_from(["", "a\0", "é" * 200]),
    "bytes": st.binary(max_size=4),
    "json": JSON.map(to_text),
}


class Counting(MemoryStore):
    fetched = 0

    async def get(self, *arguments, **options):
        found = await super().get(*arguments, **options)
        self.fetched += len(found or b"")
        return found


def make(values, dtype="string", serializer=None, **options):
    held = {}
    data = np.array(values, object)
    options = {
        "compressors": None,
        "chunks": data.shape,
        "config": {"write_empty_chunks": True},
    } | options
    array = zarr.create_array(
        Counting(held),
        shape=data.shape,
        dtype=dtype,
        serializer=serializer or VlenCodec(),
        **options,
    )
    array[...] = data
    return array, held


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, struct.pack("<Q4I", 16, 0, 1, 1, 4) + "aéb".encode()),
        ({"index_data_type": "uint64"}, struct.pack("<5Q", 32, 0, 1, 1, 4) + "aéb".encode()),
        ({"index_location": "end"}, "aéb".encode() + struct.pack("<4IQ", 0, 1, 1, 4, 16)),
        (
            {"index_codecs": [BytesCodec(endian="big")]},
            struct.pack("<Q", 16) + struct.pack(">4I", 0, 1, 1, 4) + "aéb".encode(),
        ),
    ],
)
def test_a_chunk_has_the_layout_of_zarrs(options, expected):
    assert make(["a", "", "éb"], serializer=VlenCodec(**options))[1]["c/0"].to_bytes() == expected


def test_empty_data_skips_its_codecs_and_the_configuration_is_that_of_zarrs():
    array, held = make(
        ["", ""], serializer=VlenCodec(data_codecs=[{"name": "bytes"}, GzipCodec(level=1)])
    )
    assert held["c/0"].to_bytes() == struct.pack("<Q3I", 12, 0, 0, 0)
    assert pickle.loads(pickle.dumps(array)).serializer.to_dict() == {
        "name": "zarrs.vlen",
        "configuration": {
            "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "data_codecs": [{"name": "bytes"}, {"name": "gzip", "configuration": {"level": 1}}],
            "index_data_type": "uint32",
            "index_location": "start",
        },
    }


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("string", ["1", '"é"']), ("json", ["1", '"é"']), ("bytes", [b"1", '"é"'.encode()])],
)
def test_the_interleaved_codec_has_the_layout_of_vlen_utf8(dtype, values):
    array, held = make(values, dtype, V2)
    assert (
        held["c/0"].to_bytes()
        == struct.pack("<2I", 2, 1) + b"1" + struct.pack("<I", 4) + '"é"'.encode()
    )
    assert zarr.open_array(array.store)[:].tolist() == values


@settings(max_examples=examples(250))
@given(
    data=st.data(),
    dtype=st.sampled_from(list(ELEMENTS)),
    width=st.sampled_from(["uint32", "uint64", None]),
    location=st.sampled_from(["start", "end"]),
    index=st.sampled_from([[], [Crc32cCodec()], [ZstdCodec()]]),
    packed=st.sampled_from([[], [], [ZstdCodec()]]),
    layout=st.sampled_from(
        [{"chunks": (7, 5)}, {"chunks": (4, 3)}, {"chunks": (3, 3), "shards": (6, 3)}]
    ),
)
def test_any_selection_reads_as_it_was_written(data, dtype, width, location, index, packed, layout):
    values = np.array(
        data.draw(st.lists(ELEMENTS[dtype], min_size=35, max_size=35)), object
    ).reshape(7, 5)
    chains = {"index_codecs": [BytesCodec(), *index], "data_codecs": [BytesCodec(), *packed]}
    codec = VlenCodec(index_data_type=width, index_location=location, **chains) if width else V2
    array = zarr.open_array(make(values, dtype, codec, config={}, **layout)[0].store)
    rows = data.draw(st.lists(st.integers(0, 6), min_size=1, max_size=3))
    values[rows[0], 1:3] = array[rows[0], 1:3] = values[6, 3:]
    assert array[rows[0], 4:].tolist() == [values[rows[0], 4]]
    for selection in (..., (slice(1, 7, 3), 2), (rows, [1] * len(rows))):
        assert array[selection].tolist() == values[selection].tolist()
    assert array.oindex[rows, [4, 0]].tolist() == values[rows][:, [4, 0]].tolist()


@pytest.mark.parametrize("location", ["start", "end"])
def test_a_few_elements_cost_only_the_index_and_their_own_bytes(location):
    array, _ = make(
        [f"{n:01000}" for n in range(5000)], serializer=VlenCodec(index_location=location)
    )
    array.store.fetched = 0
    assert [int(text) for text in array[[4999, 7, 2500, 7]]] == [4999, 7, 2500, 7]
    assert array.store.fetched == 8 + 4 * 5001 + 3 * 1000 + 1  # And its last byte.
    assert [int(text) for text in array[::20]] == list(range(0, 5000, 20))


def test_no_python_runs_for_each_string():
    steps, values = [], np.array([f"é{n}" for n in range(20_000)], np.dtypes.StringDType())
    dtype = zarr.dtype.VariableLengthUTF8()
    elements.split(*elements.join(values, dtype), dtype)
    sys.setprofile(lambda *_: steps.append(1))
    try:
        for given_values in (values, np.append(values, "x" * 300)):
            assert (
                elements.split(*elements.join(given_values, dtype), dtype) == given_values
            ).all()
    finally:
        sys.setprofile(None)
    assert len(steps) < 1000


@pytest.mark.parametrize("selection", [..., 7])
@pytest.mark.parametrize(
    ("chunk", "reason"),
    [
        (b"abc", "too short"),
        (struct.pack("<Q", 2**63) + bytes(40), "shorter than its index"),
        (struct.pack("<Q8I", 32, *range(8)) + b"12345678", "index cannot be decoded"),
        (struct.pack("<Q9I", 36, *range(1, 10)) + b"123456789", "do not rise"),
        (struct.pack("<Q9I", 36, 0, 5, 4, *[8] * 6) + b"12345678", "do not rise"),
        (
            struct.pack("<Q9I", 36, *range(8), 2**32 - 1) + b"12345678",
            "data cannot be decoded|shorter",
        ),
        (struct.pack("<Q9I", 36, *range(9)) + b"1234567", "data cannot be decoded|shorter"),
        (struct.pack("<Q9I", 36, *range(9)) + b"1234567\xff", "not UTF-8"),
    ],
)
def test_a_damaged_chunk_is_a_clear_error_with_no_large_allocation(chunk, reason, selection):
    array, held = make(list("12345678"))
    held["c/0"] = cpu.Buffer.from_bytes(chunk)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptionError, match=reason):
            array[selection]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@settings(max_examples=examples(300))
@given(
    data=st.data(),
    codec=st.sampled_from(
        [
            V2,
            VlenCodec(),
            VlenCodec(index_location="end", index_data_type="uint64"),
            VlenCodec(
                index_codecs=[BytesCodec(), GzipCodec()], data_codecs=[BytesCodec(), ZstdCodec()]
            ),
        ]
    ),
)
def test_no_damage_gives_another_kind_of_error(data, codec):
    array, held = make(list("12345678"), serializer=codec)
    chunk = bytearray(held["c/0"].to_bytes())
    start = data.draw(st.integers(0, len(chunk)))
    chunk[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    held["c/0"] = cpu.Buffer.from_bytes(bytes(chunk))
    for selection, shape in ((..., (8,)), (slice(7, 8), (1,))):
        try:
            found = array[selection].shape
        except CorruptionError:
            found = shape
        assert found == shape


def test_what_it_cannot_store_is_refused(monkeypatch):
    for options in (
        {"index_data_type": "uint8"},
        {"index_location": "middle"},
        {"data_codecs": [GzipCodec()]},
    ):
        with pytest.raises(InvalidError):
            VlenCodec(**options)
    with pytest.raises(InvalidError, match="is for string, bytes and json"):
        make([1], "int8")
    for wrong in (None, 5):
        with pytest.raises(InvalidError, match="an element is"):
            make([b"", wrong], "bytes")
    monkeypatch.setattr(
        elements, "join", lambda *_: (np.array([0, 2**32]), np.broadcast_to(np.uint8(0), 2**32))
    )
    with pytest.raises(LimitError, match="uint64"):
        make(["large"])


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("change", [b"", b"100100"])
def test_one_element_is_not_read_from_data_that_has_shifted(tmp_path, location, change):
    data = np.arange(100, 112).astype("T")
    options = {"serializer": VlenCodec(index_location=location), "compressors": None}
    array = zarr.create_array(tmp_path, data=data, **options)
    chunk = tmp_path / "c" / "0"
    chunk.write_bytes(chunk.read_bytes().replace(b"100", change, 1))
    with pytest.raises(CorruptionError, match="shorter or longer"):
        array[1:2]
