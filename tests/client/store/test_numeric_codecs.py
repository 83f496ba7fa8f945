"""The quick way through the usual codecs gives the bytes, values and errors that zarr does."""

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BytesCodec, ShardingCodec, ZstdCodec

from tests.support.matrix import examples
from tests.support.stores import chunks_of, contents
from zarrbase.client.store.pipeline.numeric import NumericCodecs

pytestmark = pytest.mark.parametrize("database", ["sqlite"])

ZSTD = [BytesCodec(), ZstdCodec()]


def sharded(**options):
    codec = ShardingCodec(chunk_shape=(2, 1, 2), **({"codecs": ZSTD} | options))
    return {"chunks": (6, 3, 4), "serializer": codec, "compressors": None}


LAYOUTS = {
    "raw": {"chunks": (2, 3, 8), "compressors": None},
    "zstd": {"chunks": (1, 3, 4), "compressors": ZstdCodec(level=5, checksum=True)},
    "v2": {"chunks": (2, 3, 4), "zarr_format": 2},
    "shards": sharded(),
    "index first": sharded(index_location="start", subchunk_write_order="lexicographic"),
    "no CRC": sharded(
        codecs=[BytesCodec()], index_codecs=[BytesCodec()], subchunk_write_order="colexicographic"
    ),
}
SHAPE = 13, 6, 8


def along(length):
    ends = st.integers(0, length)
    return st.just(slice(None)) | st.integers(0, length - 1) | st.builds(slice, ends, ends)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "fill"), [("u2", 0), ("f4", np.nan), ("f8", 0.0), ("i1", -1)])
def test_it_stores_and_reads_what_zarr_does(store, database, layout, dtype, fill):
    options, files = {"shape": SHAPE, "dtype": dtype, "fill_value": fill} | LAYOUTS[layout], {}
    ours, theirs = zarr.create_array(store, **options), zarr.create_array(files, **options)
    assert NumericCodecs.of(ours.metadata)
    chance, boxes = np.random.default_rng(0), st.tuples(*map(along, SHAPE))

    @settings(max_examples=examples(8))
    @given(boxes, boxes, st.sampled_from([0, 0.05, 1]), st.sampled_from("CF"))
    def step(written, read, density, order):
        others = chance.choice([-0.0, 1, 7], SHAPE)
        values = np.where(chance.random(SHAPE) < density, others, fill).astype(dtype, order)
        ours[written] = theirs[written] = values[written]
        assert ours[read].tobytes() == theirs[read].tobytes()
        expected = {key: value.to_bytes() for key, value in chunks_of(files).items()}
        assert chunks_of(contents(store)).keys() == expected.keys()
        if layout == "raw" or written == (slice(None),) * 3:
            assert chunks_of(contents(store)) == expected

    step()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "i4", "serializer": BytesCodec(endian="big")},
        {"dtype": ">i4", "zarr_format": 2},
        {"dtype": "i4", "zarr_format": 2, "order": "F"},
        {"dtype": "i4", "zarr_format": 2, "filters": [numcodecs.Delta("i4")]},
        {"dtype": "i4", "filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
        {"dtype": "i4", "compressors": [ZstdCodec(), zarr.codecs.Crc32cCodec()]},
        {"dtype": "M8[s]"},
    ],
)
def test_other_codecs_are_left_to_zarr(database, options):
    assert NumericCodecs.of(zarr.create_array({}, shape=(2, 2), **options).metadata) is None


@pytest.mark.parametrize("layout", ["raw", "zstd", "shards"])
@pytest.mark.parametrize("damage", ["cut", "extended", "flipped at the end", "other size"])
def test_a_malformed_chunk_is_read_or_refused_as_by_zarr(store, database, layout, damage):
    options, files = {"data": np.ones(SHAPE, "u2")} | LAYOUTS[layout], {}
    ours, theirs = zarr.create_array(store, **options), zarr.create_array(files, **options)
    data = store.load_bytes("c/0/0/0")
    data = {
        "cut": data[:-3],
        "extended": data + b"xy",
        "flipped at the end": data[:-1] + bytes([data[-1] ^ 1]),
        "other size": numcodecs.Zstd().encode(bytes(10)),
    }[damage]
    store.store_bytes("c/0/0/0", data)
    files["c/0/0/0"] = type(files["c/0/0/0"]).from_bytes(data)

    def outcome(array, selection):
        try:
            return array[selection].tolist()
        except (ValueError, RuntimeError) as error:
            return type(error)

    for selection in (np.s_[:], np.s_[0, 0]):
        assert outcome(ours, selection) == outcome(theirs, selection)
