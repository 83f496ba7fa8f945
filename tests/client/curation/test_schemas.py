import io
import json
import time
from datetime import date

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import zarrbase
from tests.conftest import new_user, settings_of
from tests.support.nodes import arrays
from tests.support.programs import Zarrbase

both = pytest.mark.databases("sqlite", "postgres")
OWNED = {"required": ["owner"], "properties": {"owner": {"type": "string"}}}


def invalid(lab, path, **options):
    found = lab.datasets("@valid = false", under=path, **options)
    return [node.path.removeprefix(f"{path}/") for node in found]


def dataset(store, **attributes):
    group = zarr.create_group(store)
    group.create_array("v", shape=(2,), dtype="i1", dimension_names=["x"])[:] = 1
    group.attrs.update(attributes)
    return group


@both
def test_datasets_are_marked_as_they_change(lab, path):
    dataset(lab.store(f"{path}/old"))
    lab.set_schema(path, OWNED)
    new = dataset(lab.store(f"{path}/in/new"))
    arrays(lab.store(path), {"alone": {"owner": 5}, "in/fine": {"owner": "a", "T": 1.0}})
    assert invalid(lab, path) == ["alone", "in/new", "old"]
    assert list(map(str, lab.validate(path))) == [
        f"{path}/alone: owner: 5 is not of type 'string'",
        f"{path}/in/new: owner: it is missing",
        f"{path}/old: owner: it is missing",
    ]
    new.attrs["owner"] = "b"
    lab.set_schema(f"{path}/in", {"properties": {"T": {"data_type": "float32"}}})
    [finding] = lab.validate(f"{path}/in")
    assert (finding.schema, finding.cause) == (f"{path}/in", "its data type is float, not float32")
    results = lab.search(under=path, attrs=["@valid"])
    assert results.facets("@valid")["@valid"].values == [(False, 3), (True, 1)]
    assert [node.fields["@valid"] for node in results] == [
        [False],
        [False],
        [True],
        [],
        [False],
        [],
    ]
    lab.move(f"{path}/in/fine", f"{path}/fine")
    assert invalid(lab, path) == ["alone", "old"]
    lab.remove_schema(path)
    assert (invalid(lab, path), lab.search("exists(@valid)", under=path).count()) == ([], 1)
    removal = lab.history(path)[0]
    assert (removal.action, removal.changes[0].old["schema"]) == ("schema", OWNED)


@both
def test_a_query_narrows_a_schema(lab, path):
    group = dataset(lab.store(f"{path}/a"))
    lab.set_schema(path, OWNED, query="units = 'K'", enforce=True)
    with lab.transaction(f"{path}/b") as store:
        dataset(store)
    assert invalid(lab, path) == []
    group["v"].attrs["units"] = "K"
    assert invalid(lab, path) == ["a"]
    with pytest.raises(zarrbase.InvalidError, match=r"cannot use @coords\.x"):
        lab.set_schema(path, OWNED, query="@coords.x > 1", enforce=True)


@both
def test_enforcement(lab, path, tmp_path):
    held = f"{path}/held"
    lab.set_schema(held, OWNED, enforce=True)
    valid, _ = dataset(lab.store(f"{held}/valid"), owner="a"), dataset(lab.store(f"{held}/begun"))
    lab.attrs(f"{held}/begun")["note"] = "not finished"
    dataset(lab.store(f"{path}/loose"))
    dataset(tmp_path / "plain.zarr")
    lab.branch(held, "side")
    dataset(lab.store(f"{held}/aside", branch="side"))
    assert [finding.path for finding in lab.validate(f"{held}/aside", branch="side")] == [
        f"{held}/aside"
    ]
    before = lab.revision()

    def transaction():
        with lab.transaction(f"{held}/new") as store:
            dataset(store)

    def annotate(dry_run):
        lab.annotate(io.BytesIO(b"path,x\nvalid,1\nbegun,1"), under=held, dry_run=dry_run)

    for change in (
        transaction,
        lambda: zarrbase.import_data(tmp_path / "plain.zarr", lab.store(f"{held}/new")),
        lambda: lab.merge(held, "side"),
        lambda: lab.move(f"{path}/loose", f"{held}/new"),
        lambda: lab.copy(f"{path}/loose", f"{held}/new"),
        lambda: annotate(False),
        lambda: annotate(True),
        lambda: valid.attrs.update(owner=5),
        lambda: lab.attrs(f"{held}/valid").pop("owner"),
    ):
        with pytest.raises(zarrbase.SchemaError, match="1 dataset would be invalid") as refused:
            change()
        assert [finding.field for finding in refused.value.findings] == ["owner"]
    assert (lab.diff(path, before), lab.transactions(path)) == ([], [])
    with lab.transaction(f"{held}/valid") as store:
        del zarr.open_group(store).attrs["owner"]
        zarr.open_group(store).attrs["owner"] = "b"
    lab.attrs(f"{held}/aside", branch="side")["owner"] = "c"
    lab.merge(held, "side")
    lab.delete(f"{held}/begun", recursive=True)
    lab.restore(f"{held}/begun")
    assert invalid(lab, held) == ["begun"]


def test_only_an_admin_sets_one_and_hidden_datasets_stay_hidden(lab, path):
    arrays(lab.store(path), {"mine/a": {}, "theirs/b": {}})
    user = new_user(lab, {f"{path}/mine": "write"})
    with pytest.raises(zarrbase.AccessError):
        user.set_schema(f"{path}/mine", OWNED)
    for folder in (path, f"{path}/theirs"):
        lab.set_schema(folder, OWNED)
    assert [one.path for one in user.schemas()] == [path]
    assert [finding.path for finding in user.validate()] == [f"{path}/mine/a"]


@both
def test_another_server_applies_a_new_rule_at_once(lab, server, path, tmp_path):
    shared = [
        "--data",
        settings_of(server).data,
        *["--database", server.database_url] * bool(server.database_url),
    ]
    with Zarrbase(tmp_path, *shared, token=server.token) as second:
        other = zarrbase.connect(second.url, server.token)
        arrays(other.store(path), {"a": {"owner": "a"}})
        lab.set_schema(path, OWNED, enforce=True)
        with pytest.raises(zarrbase.SchemaError):
            other.attrs(f"{path}/a")["owner"] = 5
        lab.set_quota(path, 0)
        with pytest.raises(zarrbase.QuotaError):
            other.store(path).store_bytes("a/c/0", b"12")
        lab.remove_quota(path)


def test_our_data_types(lab, path):
    good = {"T": np.float32(0.1), "day": date(2026, 3, 4), "n": 1, "v": np.uint8([1, 2])}
    declared = {"T": {"data_type": "float32", "maximum": 0.1}, "n": {"data_type": "int64"}}
    declared |= {
        "day": {"data_type": "date", "format": "date"},
        "v": {"data_type": "uint8", "maxItems": 2},
    }
    lab.set_schema(path, {"properties": {"in": {"properties": declared}}})
    bad = {"T": 0.1, "day": "2026-03-04", "n": np.int8(1), "v": [1, 2]}
    arrays(lab.store(path), {"good": {"in": good}, "bad": {"in": bad}})
    found = [(finding.path, finding.field) for finding in lab.validate(path)]
    assert found == [(f"{path}/bad", f"`in`.{name}") for name in sorted(bad)]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"$ref": "http://127.0.0.1:1/schema.json"}, "fetches nothing"),
        ({"$ref": "#/$defs/none"}, "points at nothing"),
        ({"$ref": "#/x", "x": {"$ref": "file:///none"}}, "fetches nothing"),
        ({"properties": {"a": {"type": "text"}}}, "wrong at #/properties/a/type"),
        ({"properties": {"a": {"data_type": "float31"}}}, "not a known data type"),
        ({"properties": {"a": {"required": True}}}, "a/required: True is not of type 'array'"),
        ({"type": "object", "requried": ["a"]}, "did you mean 'required'"),
        ({"owner": {"type": "string"}}, 'under "properties"'),
        ({"properties": {"a": {"pattern": "(?=a)"}}}, "RE2"),
        ({"not": {"$schema": "x"}}, "not supported"),
        ({"maximum": float("nan")}, "NaN|JSON"),
    ],
)
def test_a_wrong_schema_is_refused(lab, path, schema, message):
    with pytest.raises(zarrbase.InvalidError, match=message):
        lab.set_schema(path, schema)


def test_no_schema_stalls_the_server(lab, path):
    arrays(
        lab.store(path), {"a": {"text": "a" * 5000 + "!", "list": [{"n": n} for n in range(9000)]}}
    )
    costly = {"text": {"pattern": "^(a+)+$"}, "list": {"uniqueItems": True}}
    lab.set_schema(path, {"properties": costly})
    assert [finding.field for finding in lab.validate(path)] == ["text"]
    lab.set_schema(path, {"$ref": "#"})
    assert "nest too deeply" in lab.validate(path)[0].cause
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(20)}
    with pytest.raises(zarrbase.LimitError, match="must be simpler"):
        lab.set_schema(path, {"$defs": doubling | {"d20": {}}, "$ref": "#/$defs/d0"})


NAMES = ["a", "in/b", "in/c"]
STEPS = st.tuples(
    st.just("edit"), st.sampled_from(NAMES), st.dictionaries(st.sampled_from("xy"), st.booleans())
)
STEPS |= st.tuples(
    st.just("schema"), st.sampled_from(["", "in"]), st.sampled_from([None, "x", "y"])
)


@given(st.lists(STEPS, max_size=6))
def test_marks_agree_with_a_plain_model(lab, steps):
    path, nodes, needs = f"model{time.monotonic_ns()}", {}, {}
    for kind, name, value in steps:
        if kind == "edit":
            arrays(lab.store(path), {name: value})
            nodes[name] = value
        elif value:
            lab.set_schema(f"{path}/{name}", {"required": [value]}, query="not y = false")
            needs[name] = value
        elif needs.pop(name, None):
            lab.remove_schema(f"{path}/{name}")
    applying = {
        name: [need for folder, need in needs.items() if name.startswith(folder)]
        for name, own in sorted(nodes.items())
        if own.get("y") is not False
    }
    wanted = {n: set(own) <= nodes[n].keys() for n, own in applying.items() if own}
    found = lab.search("exists(@valid)", under=path, attrs=["@valid"])
    assert {node.path.partition("/")[2]: node.fields["@valid"][0] for node in found} == wanted


def test_the_commands(lab, path, command, tmp_path):
    arrays(lab.store(path), {"a": {}})
    (file := tmp_path / "schema.json").write_text(json.dumps(OWNED), "utf-8-sig")
    assert "would list 1 dataset" in command("schema", "set", path, file, "--enforce")[1]
    assert json.loads(command("schema", "get", path)[1]) == OWNED
    assert command("schema", "list", path)[1].split()[-2:] == [path, "yes"]
    code, printed, _ = command("validate", path)
    assert (code, printed.split()[3:]) == (1, [f"{path}/a", "owner", "it", "is", "missing"])
    assert "schema set to" in command("log", path)[1]
    lab.attrs(f"{path}/a")["owner"] = "a"
    assert command("validate", path)[:2] == (0, "Every dataset is valid.\n")
    assert command("schema", "remove", path)[0] == 0
    assert "no schema of its own" in command("schema", "remove", path)[2]


def test_multiples_are_decimal(lab, path):
    values = {"a": 0.3, "b": np.float32(0.7), "c": 0.35, "d": float("nan"), "e": 2}
    arrays(lab.store(path), {name: {"step": value} for name, value in values.items()})
    lab.set_schema(path, {"properties": {"step": {"multipleOf": 0.1}}})
    assert invalid(lab, path) == ["c", "d"]
