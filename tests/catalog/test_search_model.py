"""Generated queries over generated, edited catalogs, against a plain Python evaluator."""

import json
import math
from collections import Counter
from datetime import date, datetime, timedelta, timezone
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import EVERYTHING
from tests.support import evaluator
from tests.support.matrix import examples
from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.derived.rows import derive
from zarrbase.catalog.derived.steps import Deriver
from zarrbase.catalog.search import aggregates, facets, pagination, results
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.write import metadata, writer
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import Budget

pytestmark = pytest.mark.databases("sqlite", "postgres")

pick = st.sampled_from
NUMBERS = [
    0,
    -0.0,
    1,
    1.0,
    -1,
    0.1,
    42,
    2**63,
    2**63 + 1,
    -(2**63) - 1,
    2.0**63,
    1e300,
    math.inf,
    math.nan,
]
TEXTS = [
    "",
    "a",
    "ab",
    "A",
    "a b",
    "a%",
    "a_",
    "it's",
    "Éa",
    "ea",
    "[*]",
    "a\\",
    "1",
    "true",
    "x" * 249,
]
INSTANTS = [
    "2026-03-01",
    "2026-03-01T00:00:00Z",
    "2026-03-01T23:00:00-05:00",
    "2026-03-02T02:00:00.000000001",
]
TYPED = [
    *(
        np.int32(42),
        np.uint64(2**63 + 1),
        np.float32(0.1),
        np.float32("nan"),
        np.bool_(True),
        1j,
        b"\xff",
    ),
    *(np.datetime64("2026-03"), np.datetime64("2026-03-02T02:00:00.000000001"), date(2026, 3, 2)),
    *(datetime(2026, 3, 1, 1, tzinfo=timezone(timedelta(hours=1))), np.array([1, 0.1], "f4")),
    *("x" * 300 + "a", "a\x00", "a\ud800"),
]
PATHS = ["", "-", "a", "a-b", "a/b", "a/b/c", "a/B", "a0", "ab", "b", "b/é", "c", "d", "e"]

ordered = pick(NUMBERS) | pick(TEXTS) | pick(INSTANTS)
literals = ordered | pick([True, False, None])
names = pick(["p", "p", "q", "in", "p.q", "`"])
values = st.recursive(
    literals | pick(TYPED),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
attributes = st.dictionaries(names, values, max_size=4)
IMAGE = {"multiscales": [], "omero": {"channels": [{"label": "a"}, {"label": "ab"}]}}
marks = pick([{}] * 5 + [{"ome": IMAGE}, {"zarrbase_dataset": True}, {"zarrbase_dataset": False}])
POINTS = [-1e9, -1.0, 0.0, 0.5, 1.0, 42.0, 43.0, 1e300]
shapes = st.none() | st.lists(pick([0, 1, 42]), max_size=2)
# An array with data is a coordinate, named as its path ends.
data = st.lists(pick(POINTS), max_size=3)
nodes = st.tuples(pick([2, 3]), shapes, st.builds(dict.__or__, attributes, marks), data)

steps = st.tuples(names, pick([(), (), (), (0,), (1,), (0, 1), (-1,), (-2,), (-1, 0), (0, -1)]))
structure = pick(
    [[(name, ())] for name in ("@kind", "@format", "@ndim", "@name", "@shape", "@dtype")]
    + [[(name, ())] for name in ("@size", "@nbytes", "@values")]
    + [[("@shape", (1,))], [("@shape", (-1,))], [("@ome", ()), ("channel", ())]]
)
fields = st.one_of(
    st.just([("p", ())]), st.just([("q", ())]), st.lists(steps, min_size=1, max_size=2), structure
)
patterns = pick(
    ["%", "a%", "%a", "a_", "_", "a\\%", "a\\_", "%\\\\", "[*]", "2026-03%", "%T%", "", "x%a"]
)
comparisons = st.tuples(pick(list(evaluator.ORDERS)), fields, ordered)
coordinates = pick([[("@coords", ()), (name, ())] for name in "bbc"])
ranges = st.one_of(
    st.lists(pick(own), min_size=2, max_size=2).map(
        lambda ends: sorted(ends, key=evaluator.meaning)
    )
    for own in (NUMBERS[:-1], TEXTS, INSTANTS)
)
conditions = st.one_of(
    st.tuples(pick(["between", "between", "not between"]), fields, ranges),
    st.tuples(st.just("between"), coordinates, st.tuples(pick(POINTS), pick(POINTS)).map(sorted)),
    st.tuples(pick(["=", "!=", "<", ">="]), coordinates, pick(POINTS)),
    st.tuples(
        pick(["=", "!="]),
        fields,
        literals | pick(["array", "float32", 2, "x" * 300 + "a", "a\x00"]),
    ),
    comparisons,
    st.builds(
        lambda field, low, high: ("and", (">", field, low), ("<=", field, high)),
        fields,
        ordered,
        ordered,
    ),
    st.tuples(pick(["in", "not in"]), fields, st.lists(literals, max_size=3)),
    st.tuples(pick(["like", "not like"]), fields, patterns),
    st.tuples(st.just("exists"), fields, st.none()),
    st.tuples(st.just("text"), pick(["a", "EA", "a-b", "it", "b"])),
)
queries = st.recursive(
    conditions,
    lambda inner: (
        st.tuples(pick(["and", "or"]), inner, inner)
        | st.tuples(pick(["not", "not", "has", "inside"]), inner)
    ),
    max_leaves=4,
)
searches = st.tuples(
    queries | queries | st.none(),
    pick(["", "", "a", "a/b", "z"]),
    st.none() | fields | coordinates,
    st.booleans(),
    st.integers(1, 5),
    st.booleans(),
)
edits = st.one_of(
    st.tuples(st.just("put"), pick(PATHS), nodes),
    st.tuples(st.just("patch"), pick(PATHS), st.tuples(attributes, st.lists(names, max_size=2))),
    st.tuples(pick(["delete", "delete folder"]), pick(PATHS[1:]), st.none()),
)


def put(database, origin, model, path, node):
    zarr_format, shape, attrs, values = node
    dims = ["x"] * len(shape) if shape and values else None
    attrs = attrs | ({"axis": 0} if values else {})
    kind = "group" if shape is None else "array"
    if zarr_format == 3:
        given = {
            "zarr.json": {
                "node_type": kind,
                "shape": shape,
                "data_type": "float32",
                "dimension_names": dims,
                "attributes": attrs,
            }
        }
    else:
        attrs |= {"_ARRAY_DIMENSIONS": dims} if dims else {}
        given = {f".z{kind}": {"shape": shape, "dtype": "<f4"}, ".zattrs": attrs}
    changes = [
        writer.Change(
            key, documents.from_values(key, given[name], None, Budget()) if name in given else None
        )
        for name in keys.DOCUMENT_NAMES
        for key in [keys.join(path, name)]
    ]
    writer.publish(database, origin, changes)
    model[path] = {
        "@path": path,
        "@name": keys.name_of(path),
        "@kind": kind,
        "@format": zarr_format,
        **attrs,
    }
    if shape is not None:
        model[path] |= {"@shape": shape, "@ndim": len(shape), "@dtype": "float32"}
        model[path] |= {"@size": (size := math.prod(shape)), "@nbytes": 4 * size, "@dims": dims}
        model[path] |= {"@data": values} | (
            {"@values": values} if values and 0 < size <= 100 else {}
        )
        if values:
            model[path]["@coords"] = {keys.name_of(path): [min(values), max(values)]}
    elif "ome" in attrs:
        model[path]["@ome"] = {"channel": ["a", "ab"]}


def edit(database, origin, model, action, path, argument):
    if action == "put":
        put(database, origin, model, path, argument)
    elif action == "delete":
        writer.publish(
            database,
            origin,
            [writer.Change(keys.join(path, n), None) for n in keys.DOCUMENT_NAMES[:3]],
        )
        model.pop(path, None)
    elif action == "delete folder":
        writer.delete_folder(database, origin, path)
        for gone in [p for p in model if is_under(p, path)]:
            del model[gone]
    elif path in model:
        new, removed = argument
        metadata.change_attributes(
            database,
            origin,
            metadata.NodeRef(path),
            None,
            lambda old: old.patched(Attributes.of(new), removed),
        )
        model[path] = {k: v for k, v in model[path].items() if k not in removed} | new


def is_under(path, folder):
    return f"{path}/".startswith(keys.prefix_of(folder))


def all_pages(database, matching, **asked):
    paths, after = [], None
    while True:
        page = results.search(database, matching, results.Search(**asked, after=after))
        paths += [json.loads(item)["path"] for item in page.items]
        if (after := page.next) is None:
            return paths


@pytest.mark.parametrize("plan", ["gather", "walk"])
@settings(max_examples=examples(100))
@given(
    st.dictionaries(pick(PATHS), nodes, min_size=6),
    st.lists(edits, max_size=5),
    st.lists(searches, min_size=4, max_size=8),
    st.just({""}) | st.sets(pick(PATHS), max_size=4),
)
def test_search_agrees_with_the_evaluator(
    catalog, origin, monkeypatch, plan, start, later, asked, shared
):
    # So small a budget makes a dozen nodes take the paths of a million.
    if plan == "walk":
        monkeypatch.setattr(pagination, "first_budget", lambda _: 1)
    database, model = catalog.database, {}
    writer.delete_folder(database, origin, "")
    for path, node in start.items():
        put(database, origin, model, path, node)
    deriver = Deriver(
        database, partial(derive, read=lambda path, _: np.array(model[path]["@data"]))
    )
    known = None
    for change in later:
        known = deriver.step(known)
        edit(database, origin, model, *change)
    deriver.step(known)
    rights = Rights("ana", dict.fromkeys(shared, READ))
    world = {p: node for p, node in model.items() if any(is_under(p, folder) for folder in shared)}
    for query, under, field, descending, limit, of_datasets in asked:
        under, text = under if rights.sees(under) else "", query and evaluator.query_text(query)
        matching = Matching.of(database, rights, text or "", under, of_datasets)
        found = [
            node
            for path, node in world.items()
            if is_under(path, under)
            and (not of_datasets or evaluator.is_dataset(node, world))
            and (not query or evaluator.matches(node, query, world, of_datasets))
        ]

        def values(node, field=field or [("@path", ())], is_pooled=of_datasets):
            own = evaluator.members(node, world) if is_pooled else [node]
            return [value for one in own for value in evaluator.values_of(one, field)]

        sort = "-" * descending + evaluator.field_text(field or [("@path", ())])
        is_own = sort.lstrip("-") in ("@path", "@name", "@kind")
        sorted_by = partial(values, is_pooled=of_datasets and not is_own)
        expected = evaluator.in_order(found, sorted_by, descending)
        assert all_pages(database, matching, sort=sort, limit=limit) == expected, (text, sort)
        assert aggregates.count(database, matching) == len(found), text
        if field:
            [facet] = facets.facets(database, matching, [evaluator.field_text(field)], 99).values()
            meanings = (set(map(evaluator.meaning, values(node))) for node in found)
            counts = Counter(m for own in meanings for m in own if m[0] != "other")
            assert facet.distinct == len(counts), text
            assert sorted(bucket.count for bucket in facet.values) == sorted(counts.values()), text
            numbers = [value for kind, value in counts if kind == "number"]
            assert (facet.numbers and float(facet.numbers.min)) == (
                float(min(numbers)) if numbers else None
            )


def test_a_list_matches_by_one_value_and_sorts_by_another(catalog, store_documents, monkeypatch):
    monkeypatch.setattr(pagination, "first_budget", lambda _: 1)
    stored = {"list": [1, 9], "six": 6, "low": 2} | {f"z{n:02}": 100 + n for n in range(40)}
    store_documents(
        {
            f"{name}/zarr.json": {"node_type": "group", "attributes": {"p": p}}
            for name, p in stored.items()
        }
    )
    assert all_pages(
        catalog.database, Matching.of(catalog.database, EVERYTHING, "p > 5", ""), sort="p", limit=2
    )[:3] == [
        "list",
        "six",
        "z00",
    ]
