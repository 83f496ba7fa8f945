"""Our parsers, given sound input with seeded damage. Each refuses it, or gives a sound result."""

import json
import random
import struct
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BytesCodec, ZstdCodec
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

import zarrbase
from tests.conftest import EVERYTHING
from tests.support.values import assert_same
from zarrbase.catalog.maintenance import integrity
from zarrbase.catalog.search import results
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.write.uploads import BatchUpload
from zarrbase.errors import ConflictError, CorruptionError, IncompleteError, InvalidError
from zarrbase.query.index_rows import index_rows_of
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes

ODD = [
    None,
    True,
    0,
    -1,
    1,
    2,
    2**31,
    2**63,
    -(2**64),
    1e300,
    0.5,
    float("nan"),
    "",
    "\0",
    "\ud800",
]
ODD += ["a", "/", "NaN", "<i4", "|O", "<U0", "|V0", "<M8", "string", [], [[]], [0], [1, 1], {}]


class Fuzzer(random.Random):
    def __init__(self):
        super().__init__(0)
        self.outcomes = Counter()

    def damaged(self, data):
        data = bytearray(data)
        for _ in range(self.choice([1, 1, 1, 2, 5])):
            at, other, length = (
                self.randint(0, len(data)),
                self.randint(0, len(data)),
                self.randint(1, 9),
            )
            data[at : at + self.choice([0, 1, 1, length])] = self.choice(
                [b"", self.randbytes(1), b"\xff" * length, bytes(length), data[other:][:length]]
            )
        return bytes(data)

    def altered(self, value, parts=None):
        """JSON with one part dropped, or replaced by another or by an odd value."""
        parts = parts or list(parts_of(value))
        if not value or not isinstance(value, dict | list) or self.random() < 0.1:
            return self.choice(self.choice([ODD, parts]))
        copy, step = (
            value.copy(),
            self.choice(list(value if type(value) is dict else range(len(value)))),
        )
        if self.random() < 0.1:
            del copy[step]
        else:
            copy[step] = self.altered(value[step], parts)
        return copy

    @contextmanager
    def trying(self, given, *refusals):
        self.was_refused = True
        try:
            yield
            self.was_refused = False
            self.outcomes["taken"] += 1
        except refusals:
            self.outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"The input was {given!r}")
            raise


def parts_of(value):
    yield value
    for part in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from parts_of(part)


@pytest.fixture
def fuzzer():
    yield (made := Fuzzer())
    print(dict(made.outcomes))
    assert min(made.outcomes["taken"], made.outcomes["refused"]) > made.outcomes.total() / 50


VALUES = {
    "scalars": [np.float32(0.1), np.uint64(2**63), float("nan"), 1j, b"\xff", 10**30, np.str_("é")],
    "times": (np.datetime64("2026-03-01", "ns"), np.timedelta64(3, "D"), timedelta(1)),
    "instant": datetime(2026, 3, 1, tzinfo=UTC),
    "matrix": np.arange(4, dtype=">i2").reshape(2, 2),
    "records": np.array([(1, "a", [2, 3])], [("n", "i1"), ("s", "U2"), ("v", "f4", 2)]),
    "texts": np.array(["a", "b"], "T"),
    "objects": np.array([{"a": b""}, None], object),
    "bits": np.array([0x7FC00001], "u4").view("f4"),
}


def test_typed_values(fuzzer, size):
    for _ in range(size(3000, 300_000)):
        name, form = fuzzer.choice(list(VALUES)), fuzzer.choice(media_types.ALL)
        flat = Attributes.of(values := {name: VALUES[name]})
        if form == media_types.JSON:
            message = {"a": flat.plain[name], "type": flat.types[name]}
            message[part] = fuzzer.altered(message[part := fuzzer.choice(["a", "type"])])
            data = json.dumps(message).encode()
        else:
            data = fuzzer.damaged(media_types.dumps(values, form))
        with fuzzer.trying(data, InvalidError):
            found = media_types.loads(data, form)
            if form == media_types.JSON:
                found = Attributes({"a": found["a"]}, {"a": found["type"]}).values()
            flat = Attributes.of(found)
            stored = Attributes(*json.loads(json.dumps([flat.plain, flat.types]))).values()
        if not fuzzer.was_refused:
            assert_same(
                media_types.loads(media_types.dumps(stored, media_types.CBOR), media_types.CBOR),
                stored,
            )
            assert index_rows_of("a", stored)


def test_batch_framing(fuzzer, catalog, origin, size):
    node = json.dumps(
        {"zarr_format": 3, "node_type": "array", "shape": [4], "attributes": {"g": 1}}
    )
    edit = {"identity": 5, "creates": True, "attributes": {"1": 2}, "shape": [4]}
    guard = {"node": "a/zarr.json", "identity": None, "call": 1, "seen": None, "ends": [4]}
    writes = [
        {"key": "a/zarr.json", "size": len(node), "types": '{"g": "int8"}', "provenance": "p"},
        {"key": "a/zarr.json", "size": len(node), "edit": edit},
        {"key": "a/c/0", "size": 3, "action": "create", "guard": guard},
        {"key": "a/c/1", "action": "delete"},
    ]
    for _ in range(size(600, 30_000)):
        header = {"writes": writes, "message": "m"}
        text = json.dumps(fuzzer.altered(header) if (by_part := fuzzer.random() < 0.6) else header)
        body = struct.pack("<I", len(text)) + f"{text}{node}{node}abc".encode()
        body = body if by_part else fuzzer.damaged(body)
        upload, cut = BatchUpload(catalog), fuzzer.randint(0, len(body))
        with fuzzer.trying(body, InvalidError, ConflictError):
            try:
                upload.feed([body[:cut], body[cut:]])
                upload.publish(origin)
            finally:
                upload.abandon()
    assert integrity.check(catalog, 0).damaged == 0


QUERIES = [
    "a.b [0] = 'it''s' and not ( `x y` >= -1e3 or t in ( 2026-03-01T12:00+01:00 , nan , null ) )",
    "@shape [1] != 4 or text ( 'nickel föil' ) and exists ( a.b ) and @path not like 'r\\_%'",
]


def test_queries(fuzzer, catalog, store_documents, size):
    group = {"zarr_format": 3, "node_type": "group"}
    store_documents(
        {f"r{n}/zarr.json": group | {"attributes": {"a": {"b": [n]}}} for n in range(3)}
    )
    words = [
        *" ".join(QUERIES).split(),
        "'\0'",
        "'\ud800'",
        "`\0`",
        "9" * 500,
        "''",
        "<",
        "0000-00-00",
    ]

    def paths(query, sort=""):
        matching = Matching.of(catalog.database, EVERYTHING, query, "")
        page = results.search(catalog.database, matching, results.Search(sort))
        return [json.loads(item)["path"] for item in page.items]

    for _ in range(size(1500, 60_000)):
        parts = fuzzer.choice(QUERIES).split()
        parts[fuzzer.randrange(len(parts))] = fuzzer.choice(words)
        query = " ".join(parts)
        if fuzzer.random() < 0.5:
            query = fuzzer.damaged(fuzzer.choice(QUERIES).encode()).decode(errors="surrogateescape")
        with fuzzer.trying(query, zarrbase.QueryError):
            matches = paths(query, fuzzer.choice(["", "-a.b", "@name"]))
            assert sorted(matches + paths(f"not ({query})")) == ["r0", "r1", "r2"]


@pytest.mark.parametrize(
    "codec",
    [
        zarrbase.VlenCodec(),
        zarrbase.VlenCodec(index_location="end", index_data_type="uint64"),
        zarrbase.VlenCodec(index_codecs=[BytesCodec(), ZstdCodec()]),
        {"name": "zarrs.vlen_v2"},
    ],
    ids=["start", "end", "compressed", "interleaved"],
)
def test_vlen_chunks(fuzzer, codec, size):
    held, texts = {}, np.array(["", "a", "é€", "long " * 9] * 3, "T")
    array = zarr.create_array(MemoryStore(held), data=texts, serializer=codec, compressors=None)
    sound = held["c/0"].to_bytes()
    for _ in range(size(300, 20_000)):
        held["c/0"] = cpu.Buffer.from_bytes(data := fuzzer.damaged(sound))
        selection = fuzzer.choice([slice(None), slice(2, 4), slice(11, 12)])
        with fuzzer.trying(data, CorruptionError):
            found = array[selection].tolist()
            assert [type(text.encode()) for text in found] == [bytes] * len(texts[selection])


V2 = [
    (np.arange(6, dtype=">i4"), {"filters": [numcodecs.Delta(">i4")], "fill_value": 7}),
    (np.arange(6.0).reshape(2, 3), {"compressors": numcodecs.Blosc(), "order": "F"}),
    (np.array(list("abcdef"), "T"), {"compressors": numcodecs.Zlib()}),
    (np.zeros(6, [("a", "<i2"), ("b", "S2")]), {"compressors": None}),
    (np.arange(6).astype("M8[s]"), {"compressors": numcodecs.GZip()}),
]


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_v2_metadata(fuzzer, tmp_path, size):
    sound = []
    for n, (values, options) in enumerate(V2):
        config = {"write_empty_chunks": True}
        names = {"_ARRAY_DIMENSIONS": ["x", "y"][: values.ndim]}
        zarr.create_array(
            tmp_path / str(n),
            data=values,
            zarr_format=2,
            attributes=names,
            config=config,
            **options,
        )
        sound.append(json.loads((tmp_path / str(n) / ".zarray").read_text()))
    for _ in range(size(400, 20_000)):
        folder = tmp_path / str(n := fuzzer.randrange(len(V2)))
        (folder / ".zarray").write_text(text := json.dumps(fuzzer.altered(sound[n])))
        with fuzzer.trying(text, InvalidError, IncompleteError):
            [plan] = zarrbase.migrate(folder, rewrite=True, dry_run=True).plans
            assert plan.action in ("keep chunks", "rewrite")
