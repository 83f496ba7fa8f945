import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.matrix import examples
from zarrbase import CorruptionError, UnavailableError
from zarrbase.blobs import reader
from zarrbase.blobs.directory import Directory
from zarrbase.blobs.packer import Packer
from zarrbase.blobs.reader import Part
from zarrbase.formats.checksums import BLOCK_BYTES

sizes = st.builds(
    lambda blocks, rest: max(0, blocks * BLOCK_BYTES + rest), st.integers(0, 3), st.integers(-2, 2)
)


def pack(storage, values, step=50_000):
    packer, locations = Packer(storage), []
    for value in values:
        for start in range(0, len(value), step):
            packer.write(memoryview(value)[start : start + step])
        locations.append(packer.end_value())
    packer.finish()
    return locations


def read(storage, *parts):
    return b"".join(piece for pieces in reader.read(storage, parts) for piece in pieces)


@settings(max_examples=examples(60))
@given(
    st.lists(sizes, min_size=1, max_size=4), st.sampled_from([999, BLOCK_BYTES, 10**6]), st.data()
)
def test_any_parts_of_packed_values_read_back(tmp_path, lengths, step, data):
    storage = Directory(tmp_path)
    values = [random.Random(n).randbytes(length) for n, length in enumerate(lengths)]
    locations = pack(storage, values[:1], step) + pack(storage, values[1:], step)
    wanted = data.draw(st.lists(st.tuples(st.integers(0, len(values) - 1), sizes, sizes)))
    parts = [
        Part("k", locations[n], range(len(values[n]))[start:stop]) for n, start, stop in wanted
    ]
    assert read(storage, *parts) == b"".join(values[n][start:stop] for n, start, stop in wanted)


@settings(max_examples=examples(60))
@given(sizes.filter(bool), st.data())
def test_any_flipped_bit_is_noticed(tmp_path, size, data):
    storage = Directory(tmp_path)
    [at] = pack(storage, [bytes(size)])
    stored = bytearray((tmp_path / at.blob).read_bytes())
    stored[-data.draw(st.integers(1, len(stored)))] ^= 1 << data.draw(st.integers(0, 7))
    (tmp_path / at.blob).write_bytes(stored)
    with pytest.raises(CorruptionError, match="the/key"):
        read(storage, Part("the/key", at, range(size)))


def test_another_values_intact_blob_is_noticed_in_a_range(tmp_path):
    [first], [second] = (
        pack(Directory(tmp_path), [byte * 3 * BLOCK_BYTES]) for byte in (b"a", b"b")
    )
    (tmp_path / second.blob).replace(tmp_path / first.blob)
    with pytest.raises(CorruptionError):
        read(Directory(tmp_path), Part("k", first, range(5, 6)))


def test_a_batch_shares_a_blob_and_is_synced_before_it_returns(tmp_path, monkeypatch):
    storage, synced, fsync = Directory(tmp_path), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    [blob] = {tmp_path / at.blob for at in pack(storage, [b"x"] * 2000)}
    assert {place.stat().st_ino for place in [blob, *blob.parents[:3]]} == set(synced)
    synced.clear()
    [later] = pack(storage, [b"y"])
    assert (synced, later.offset) == ([blob.stat().st_ino], 4096)


def test_an_abandoned_write_leaves_earlier_bytes_alone(tmp_path):
    storage = Directory(tmp_path)
    [at] = pack(storage, [b"kept"])
    for _ in range(2):
        packer = Packer(storage)
        packer.write(memoryview(bytes(9_000_000)))
        packer.abandon()
    assert read(storage, Part("k", at, range(4))) == b"kept"
    assert [file.stat().st_size for file in tmp_path.glob("*/*/*")] == [4096]


def test_a_directory_that_has_vanished_is_not_made_anew(tmp_path):
    with pytest.raises(UnavailableError):
        pack(Directory(tmp_path / "unmounted"), [b"x"])
