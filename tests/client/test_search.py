import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.support.values import assert_same
from zarrbase import limits

pytestmark = pytest.mark.databases("sqlite", "postgres")

LONG = np.random.default_rng(0).bytes(5000).hex()


def group(**attributes):
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


@pytest.fixture
def fill(store):
    return lambda **nodes: store.store_meta_many(
        {f"{name}/zarr.json": group(**attrs) for name, attrs in nodes.items()}
    )


@pytest.fixture
def find(lab, path):
    return lambda query="", **options: [
        node.name for node in lab.search(query, under=path, **options)
    ]


@pytest.mark.parametrize(
    ("query", "matching", "others"),
    [
        ("x > 4", [5, 4.5, np.int8(9), math.inf], ["unknown", "5", True, math.nan, 4, None]),
        ("x = 1", [1, 1.0], [True, "1"]),
        ("x = true", [True, np.bool_(True)], [1, "true"]),
        ("x = 42", [np.int32(42), np.uint64(42), 42.0], [42.000001]),
        ("x = 9223372036854775809", [2**63 + 1, np.uint64(2**63 + 1)], [2**63, 2.0**63]),
        ("x = 0.1", [0.1, np.float32(0.1), np.float16(0.1)], [float(np.float32(0.1))]),
        (
            "x in (1073741824, 65504, 1e15)",
            [np.float32(2**30), np.float16(65504), np.float32(1e15)],
            [1073741800],
        ),
        ("x > 9999-01-01 or x = 1", [np.datetime64(10**6, "Y")], [np.datetime64(2**62, "10D")]),
        (
            "x.well = 'P24'",
            [[{"well": f"P{n}", "row": n, "column": n} for n in range(1536)]],
            [[{"well": "P2"}]],
        ),
        ("x != 5", [[6]], [[5] * 10_001]),
        (
            "exists(x.a.b)",
            [[{"a": [{"b": 1}]}] * 10_001, np.ones(20, [("a", [("b", "i1", 1000)])])],
            [[{"a": 1}] * 10_001],
        ),
        ("x.a = 1", [], [np.ones(20, [("a", "i1", 1000)])]),
        ("text('ガス') or text('काम')", ["ガス", "ｶﾞｽ", "मेरा काम"], ["カス", "कम"]),
        ("x = nan", [math.nan, np.float32("nan")], ["NaN", math.inf]),
        ("x >= -inf or x <= nan", [-math.inf, 0], [math.nan]),
        ("x = null", [None, np.datetime64("NaT", "s"), np.timedelta64("NaT", "s")], [0, "null"]),
        (
            "x > 2026-03-02T02:00:00Z",
            [
                "2026-03-01T23:00:00-05:00",
                "2026-03-02 02:00:01",
                np.datetime64("2026-03-02T02:00:00.000000001"),
                np.datetime64(10**6, "Y"),
            ],
            [
                "2026-03-02T02:00:00",
                "2026-03-02T03:00:00+01:00",
                datetime(2026, 3, 2, 2, tzinfo=UTC),
                "later",
                "2026-13-01",
            ],
        ),
        ("x = '2026-03-01'", ["2026-03-01T00:00Z", np.datetime64("2026-03")], ["2026-03"]),
        (
            "x.channels.label = 'DAPI'",
            [{"channels": [{"label": "GFP"}, {"label": "DAPI"}]}],
            [{"channels": "DAPI"}],
        ),
        ("x[1] > 5", [[0, 6], np.array([0, 6])], [[6, 0], [0] * 10 + [6], 6]),
        ("x.a = 1", [np.array([(1,)], [("a", "i1")])], [np.array([(2,)], [("a", "i1")])]),
        ("x = 'foil'", [b"foil", np.str_("foil")], ["Foil", "foil "]),
        (
            "text('nickel-foil')",
            ["NICKEL foil", ["foil", {"a": "(Nickel)"}]],
            ["nickel", "nickelfoil"],
        ),
        (
            "text('ANGSTROM strasse')",
            ["Ångström, Straße", "A\u030angstro\u0308m STRASSE"],
            ["angstrom"],
        ),
        ("text('温度')", ["样品温度很低"], ["样品"]),
        (f"x = '{LONG}'", [LONG], [LONG[:-1], LONG + "0"]),
        (f"x like '%{LONG[-50:]}'", [LONG], [LONG[:-1]]),
        ("x in ()", [], [1, None]),
        ("x not in ()", [1, None], []),
        ("x = 'it''s; DROP TABLE leaves --'", ["it's; DROP TABLE leaves --"], ["it"]),
        ("x = '100%_:p0 %(p0)s'", ["100%_:p0 %(p0)s"], ["100 :p0"]),
        (r"x like '100\%_'", ["100%!", "100%é"], ["1000!", "100%"]),
        ("x.`a.b`.`it``s '%` = 1", [{"a.b": {"it`s '%": 1}}], [{"a": {"b": {"it`s '%": 1}}}]),
        (
            "x.text = 1 AND x.exists == 1 AND x.note <> 2",
            [{"text": 1, "exists": 1, "note": 1}],
            [{"text": 1, "exists": 1}],
        ),
    ],
    ids=lambda part: part[:40] if isinstance(part, str) else "",
)
def test_comparisons_respect_types(fill, find, query, matching, others):
    fill(
        **{f"yes{n}": {"x": v} for n, v in enumerate(matching)},
        **{f"no{n}": {"x": v} for n, v in enumerate(others)},
        missing={},
    )
    assert find(query) == [f"yes{n}" for n in range(len(matching))]


def test_a_missing_attribute_matches_not_but_not_unequal(fill, find):
    fill(same={"x": 1}, other={"x": "a"}, both={"x": [1, 2]}, missing={})
    assert find("x != 1") == ["other"]
    assert find("not x = 1") == ["missing", "other"]


def test_what_is_too_large_to_index_still_exists(fill, find, lab, path):
    deep = 1
    for _ in range(40):
        deep = {"d": deep}
    fill(
        full={"x": np.ones(limits.INDEXED_ITEMS)},
        items={"x": np.ones(limits.INDEXED_ITEMS + 1)},
        text={"x": "1" * (limits.INDEXED_TEXT_CHARACTERS + 1)},
        deep={"x": deep, "n" * 5000: 1},
    )
    assert (find("x = 1"), len(find("exists(x)"))) == (["full"], 4)
    assert find("exists(x" + ".d" * 15 + ")") == find(f"{'n' * 5000} = 1") == ["deep"]
    assert lab.fields(path)["x"] == ["number", "object", "large"]


def test_the_longest_path_field_and_text_fit_the_index(lab, path):
    noise = np.random.default_rng(0).bytes(2000).hex()
    long_path = f"{path}/{noise[: limits.KEY_BYTES - len(path) - 11]}"
    lab.store(long_path).store_meta("zarr.json", group(**{"n" + noise[::-1]: [[[[noise[2100:]]]]]}))
    assert [
        node.path for node in lab.search(f"@path = '{long_path}' and text('{noise[2100:]}')")
    ] == [long_path]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_structure_reads_alike_in_both_formats(lab, store, find, zarr_format):
    start = datetime.now(UTC)
    data = xr.Dataset(
        {"t": (("time", "x"), np.zeros((1001, 2), ">f4"), {"k": np.int8(1)}), "u": ("x", [1, 2])}
    )
    zarrbase.to_zarr(data, store, zarr_format=zarr_format, encoding={"t": {"chunks": (500, 2)}})
    codec = "zstd" if zarr_format == 3 else "blosc"
    query = "@dims = 'time' and @shape[0] > 1000 and @dtype = 'float32' and @ndim = 2"
    query += f" and @format = {zarr_format}"
    query += (
        f" and @codecs = '{codec}' and @kind = 'array' and @author = 'admin' and @path like '%/t'"
    )
    [node] = lab.search(query, under=store.path, attrs=["k"])
    assert (node.path, node.shape, node.chunks, node.dims, node.dtype) == (
        f"{store.path}/t",
        (1001, 2),
        (500, 2),
        ("time", "x"),
        "float32",
    )
    assert_same(node.attrs, {"k": np.int8(1)})
    assert start - timedelta(seconds=1) < node.modified < datetime.now(UTC) + timedelta(seconds=1)
    # They were written in one revision.
    assert find(f"@modified = {node.json['modified']}") == [store.path, "t", "u"]
    assert find(f"@modified > {node.json['modified']}") == []
    assert find("@shape[1] > 1000") == []


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_write_is_seen_at_once(store, find, zarr_format):
    root = zarr.create_group(store, zarr_format=zarr_format)
    array = root.create_array(
        "a", shape=(1,), dtype="i4", attributes={"x": 1, "note": "old", "also": "old"}
    )
    assert find("x = 1") == ["a"]
    array.attrs["x"] = True
    array.resize((9,))
    zarrbase.attrs(array)["note"] = "new"
    assert (find("x = 1 or @shape = 1"), find("x = true and @shape = 9 and text('old new')")) == (
        [],
        ["a"],
    )
    del array.attrs["also"]
    assert find("text('old')") == []
    assert find(sort="-@modified")[0] == "a"
    del root["a"]
    assert find("exists(x)") == []


def test_paging_is_stable_under_writes(lab, path, fill, store):
    fill(**{f"n{n:03}": {"x": n % 7} for n in range(250)})
    results = lab.search("x >= 0", under=path, sort="-x")
    expected = [node.name for node in results]
    assert (len(expected), results.count()) == (250, 250)
    seen, after = [], None
    while page := results.page(60, after):
        seen += [node.name for node in page.nodes]
        zarr.core.sync.sync(store.delete_dir(seen[-1]))
        fill(**{f"early{len(seen)}": {"x": 99}})
        if (after := page.next) is None:
            break
    assert seen == expected
    with pytest.raises(zarrbase.InvalidError, match="this sort"):
        lab.search(under=path).page(1, results.page(1).next)


async def test_results_iterate_asynchronously_up_to_a_limit(lab, path, fill):
    fill(a={}, b={}, c={})
    assert [node.name async for node in lab.search(under=path, limit=2)] == ["a", "b"]
    assert (bool(lab.search(under=path)), bool(lab.search("x = 1", under=path))) == (True, False)


@pytest.mark.sampled(1)
def test_attributes_come_typed_and_as_chosen(lab, path, fill):
    small = {"gain": np.float32("nan"), "sample": {"id": b"\xff"}, "odd name": 2**70}
    fill(a=small, b=small | {"big": "x" * 20_000_000}, c=small)
    for node in lab.search(under=path):
        assert_same({name: node.attrs[name] for name in small}, small)
    assert len(lab.search(under=path).page(3).nodes) == 2
    for node in lab.search(under=path, attrs=["odd name", "sample.id", "absent"]):
        assert_same(node.attrs, {"odd name": 2**70, "sample": small["sample"]})


def test_facets_and_fields(lab, path, fill):
    fill(
        a={"e": ["Ni", "Ni", "Cu"], "t": np.float32(0.1), "on": "2026-03-01T01:00+01:00"},
        b={"e": "Ni", "t": 2**63 + 1, "on": np.datetime64("2026-03-02T00:00:00.000000001")},
        c={"e": None, "t": "unknown", "odd name": {"n": True}},
    )
    found = lab.search(under=path).facets("e", "t", "on", "absent", limit=2)
    assert (found["e"].values, found["e"].distinct, found["e"].min) == (
        [("Ni", 2), ("Cu", 1)],
        3,
        None,
    )
    assert (found["t"].min, found["t"].max) == (0.1, 2**63 + 1)
    assert (found["on"].min, found["on"].max) == (
        np.datetime64("2026-03-01"),
        np.datetime64("2026-03-02T00:00:00.000000001"),
    )
    assert found["absent"].values == []
    assert lab.search("t > 1", under=path).facets("e")["e"].values == [("Ni", 1)]
    own = {name: types for name, types in lab.fields(path).items() if not name.startswith("@")}
    assert own == {
        "`odd name`": ["object"],
        "`odd name`.n": ["boolean"],
        "e": ["text", "null"],
        "on": ["instant"],
        "t": ["number", "text"],
    }
    everywhere = lab.fields()
    assert all(set(types) <= set(everywhere[name]) for name, types in own.items())


@pytest.mark.parametrize(
    ("query", "position", "reason"),
    [
        ("x = ", 4, "expected a value"),
        ("x = Ni", 4, "expected a value"),
        ("x = 'Ni", 4, "never closed"),
        ("beam-energy = 1", 4, "backticks"),
        ("x = 1 y = 2", 6, "expected and, or, or the end"),
        ("(x = 1", 6, r"expected \)"),
        ("x = 1 and", 9, "expected a field"),
        ("x in (1 2)", 8, "comma"),
        ("x = ınf", 4, "expected a value"),
        ("@shape[a] > 1", 6, "a position"),
        ("x like 3", 7, "text in quotes"),
        ("@length > 1", 0, "@shape"),
        ("x > true", 4, "needs a number"),
        ("x > 2026-02-30", 4, "no such date"),
        ("x = 1e999", 4, "not indexed"),
        ("text('--')", 5, "at least one word"),
        ("x like 'a\\'", 7, "backslash"),
        (" or ".join(f"x = {n}" for n in range(201)), 0, "200 conditions"),
        ("not (x = 1 and " * 500 + "x = 1" + ")" * 500, 0, "nests"),
        ("not (x = 1 and " * 2000 + "x = 1" + ")" * 2000, 0, "200 conditions"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_bad_query_points_at_its_fault(find, query, position, reason):
    with pytest.raises(zarrbase.QueryError, match=reason) as caught:
        find(query)
    assert caught.value.position == position
    assert str(caught.value).endswith("\n  " + " " * position + "^")


def test_the_largest_queries_run(fill, find, lab, path):
    fill(a={"x": 199})
    deep = "x like 'a' and x[0] in (1, 2)"
    for level in range(limits.QUERY_DEPTH - 2):
        deep = f"x = 199 {'and' if level % 2 else 'or'} ({deep})"
    wide = " or ".join(f"x = {n}" for n in range(limits.QUERY_CONDITIONS))
    for query in (deep, wide, f"x in ({', '.join(map(str, range(50_000)))})"):
        assert find(query, sort="x") == ["a"]
        assert lab.search(query, under=path).facets("x")["x"].values == [(199, 1)]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("9999-12-31T23:59:59.9999999", "9999-12-31T23:59:59.999999"),
        ("2026-03-01T12:00:00.123456789012", "2026-03-01T12:00:00.123456789"),
        (np.datetime64("12000-01-01"), "12000-01-01"),
    ],
)
def test_a_facets_instant_has_a_unit_that_holds_it(lab, path, fill, stored, expected):
    fill(a={"x": stored})
    assert str(lab.search(under=path).facets("x")["x"].max) == expected


def test_a_name_that_is_a_date_has_words_and_a_delete_of_nothing_changes_nothing(lab, store, find):
    store.store_meta("2026-03-01/.zgroup", {})
    before = lab.node(f"{store.path}/2026-03-01").modified
    zarr.core.sync.sync(store.delete("2026-03-01/zarr.json"))
    assert lab.node(f"{store.path}/2026-03-01").modified == before
    assert find("text('2026')") == find("@name like '2026-%'") == ["2026-03-01"]
    with pytest.raises(zarrbase.QueryError, match="backticks"):
        find(sort="encoding-type")


def test_browsing(lab, store, path):
    zarr.create_array(lab.store(f"{path}/bare/array"), data=np.arange(3))
    store.store_meta("g/.zgroup", {"zarr_format": 2})
    store.store_bytes("README", b"hello")
    assert [(node.name, node.kind) for node in lab.ls(path)] == [("bare", "folder"), ("g", "group")]
    assert (lab.node(path).kind, lab.node(f"{path}/bare/array").shape) == ("folder", (3,))
    assert lab.usage(path).keys == 4
    with pytest.raises(KeyError, match="no array, group or folder"):
        lab.node(f"{path}/absent")
