import io
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import new_user
from tests.support.nodes import arrays

both = pytest.mark.databases("sqlite", "postgres")


def sheet(text):
    return io.BytesIO(text.encode())


def typed(attributes):
    return {name: repr(value) for name, value in attributes.asdict().items()}


@both
def test_a_sheet_is_one_revision_that_can_be_undone(lab, path):
    arrays(lab.store(path), {"a": {"gain": np.float32(1), "id": "x"}, "b": {"gain": np.float32(2)}})
    zarr.create_array(lab.store(f"{path}/v2"), shape=(1,), dtype="i1", zarr_format=2)
    text = "path,gain,id,sample.element,day\na,0.1,12,Ni,2026-03-04\nb,,007,,\nv2,3,,Fe,\nc,1,,,\n"
    before = lab.revision()
    planned = lab.annotate(sheet(text), under=path, dry_run=True)
    assert (planned.revision, planned.changed, planned.unmatched) == (None, 3, {"c": [5]})
    assert (planned.changes[0].old, planned.changes[0].new) == (1, np.float32(0.1))
    assert not lab.diff(path, before)
    done = lab.annotate(sheet(text), under=path)
    assert done.changes == planned.changes
    assert typed(lab.attrs(f"{path}/a")) == {
        **{"gain": "np.float32(0.1)", "id": "'12'", "sample": "{'element': 'Ni'}"},
        "day": repr(date(2026, 3, 4)),
    }
    assert typed(lab.attrs(f"{path}/b")) == {"gain": "np.float32(2.0)", "id": "'007'"}
    assert zarr.open_array(lab.store(f"{path}/v2")).attrs["sample"] == {"element": "Fe"}
    assert lab.search("sample.element = 'Ni'", under=path).count() == 1
    assert lab.annotate(sheet(text), under=path).revision is None
    lab.attrs(f"{path}/a")["later"] = 1
    event = lab.history(path)[1]
    assert (event.action, event.revision, event.before) == (
        "annotate",
        done.revision,
        done.revision - 1,
    )
    lab.revert(event)
    assert typed(lab.attrs(f"{path}/a")) == {"gain": "np.float32(1.0)", "id": "'x'", "later": "1"}


@both
def test_a_key_finds_every_readable_node_that_has_it(lab, path):
    ids = {"in/a": "007", "in/b": "007", "in/c": 7, "in/d": "8", "out/e": "007", "out/f": "9"}
    arrays(lab.store(path), {name: {"sample_id": value} for name, value in ids.items()})
    user = new_user(lab, {f"{path}/in": "write"})
    text = "Sample ID,x,y\n007,1,\n7,2,\n8,3,\n8,3,4\n9,5,\n"
    done = user.annotate(sheet(text), key="sample_id")
    assert (done.unmatched, done.repeated) == ({"9": [6]}, {"8": [4, 5]})
    assert "No node matches: '9' (row 6)\nRepeated: '8' (rows 4, 5)" in str(done)
    assert [node.attrs.get("x") for node in lab.search(under=path)] == [1, 1, 2, 3, None, None]
    with pytest.raises(zarrbase.InvalidError, match=r"cell B3 \(x\): row 2 is about .*in/d too"):
        user.annotate(sheet("sample_id,x\n8,1\n8,2\n"), key="sample_id")
    lab.grant(user.user, f"{path}/out", "read")
    with pytest.raises(zarrbase.AccessError):
        user.annotate(sheet("sample_id,x\n007,99\n"), key="sample_id")
    assert not lab.search("x = 99", under=path)


def test_types_come_from_the_schema_first(lab, path):
    arrays(lab.store(path), {"a": {"T": 4.0, "n": np.int16(1)}, "b": {}})
    declared = {"T": {"data_type": "float32"}, "n": {"type": "integer"}, "id": {"type": "string"}}
    declared |= {"site": {"enum": ["Oslo", "Bern"]}, "ok": {"type": "boolean"}}
    lab.set_schema(path, {"properties": declared})
    lab.annotate(sheet("path,T,n,ID,site,ok\na,4.0,2,12,oslo,yes\nb,1,3.0,,,\n"), under=path)
    assert typed(lab.attrs(f"{path}/a")) == {
        **{"T": "np.float32(4.0)", "n": "np.int16(2)", "id": "'12'"},
        **{"site": "'Oslo'", "ok": "True"},
    }
    assert typed(lab.attrs(f"{path}/b")) == {"T": "np.float32(1.0)", "n": "3"}


VALUES = {
    **{"f32": np.float32(0.1), "big": np.uint64(2**64 - 1), "third": 1 / 3, "nan": float("nan")},
    **{"id": "007", "formula": "=1+1", "quoted": "'=x", "padded": " a\r\nb ", "number": "1,5"},
    **{"none": None, "list": [1, "a"], "array": np.arange(3, dtype="f2"), "bytes": b"\0\xff"},
    **{"day": date(2026, 3, 4), "when": datetime(2026, 3, 4, 5, tzinfo=UTC), "iso": "2026-03-04"},
    **{"ns": np.datetime64("2026-03-04T05:06:07.123456789"), "span": timedelta(3), "z": 1j},
    **{"nested": {"x": np.float32(0.3), "y": (1, 2)}, "a.b": 1, "kind": "scan", "true": "true"},
    **{"channels": [{"label": "a"}, {"label": "b"}], "negative": -1, "text": np.str_("é")},
}


def test_what_a_search_wrote_reads_back_unchanged_and_can_be_edited(lab, path, command, tmp_path):
    arrays(lab.store(path), {"a": VALUES, "b": {}})
    fields = [*VALUES, "nested.x", "channels.label", "@size", "@modified"]
    written = command("search", "--under", path, "--format", "csv", *(f"-a{f}" for f in fields))[1]
    (file := tmp_path / "found.csv").write_text(written, newline="")
    assert command("annotate", file) == (0, "Nothing differs.\n", "")
    assert lab.annotate(lab.search(under=path).to_pandas()).changes == []
    file.write_text(written.replace(",0.1,", ",0.25,").replace("scan", "dark"), newline="")
    assert command("annotate", file, "--dry-run")[1].splitlines()[:2] == [
        f"{path}/a: f32: 0.1 (float32) -> 0.25 (float32)",
        f'{path}/a: kind: "scan" -> "dark"',
    ]
    lab.attrs(f"{path}/a")["id"] = "008"
    code, _, errors = command("annotate", file)
    assert code == 1
    assert f"admin has changed {path}/a since the table was made" in errors


def test_a_dataframe_keeps_its_types(lab, path):
    import pandas as pd

    arrays(lab.store(path), {"a": {"id": "s1", "n": 1}, "b": {"id": "s2"}})
    columns = {"gain": np.float32([0.1, np.nan]), "n": [2, None], "code": ["12", pd.NA]}
    columns["when"] = pd.to_datetime(["2026-03-04 05:06", None])
    lab.annotate(pd.DataFrame(columns, pd.Index(["s1", "s2"], name="id")), key="id", under=path)
    assert typed(lab.attrs(f"{path}/a")) == {
        **{"id": "'s1'", "n": "2", "gain": "np.float32(0.1)", "code": "'12'"},
        "when": repr(datetime(2026, 3, 4, 5, 6)),
    }
    assert lab.attrs(f"{path}/b").asdict() == {"id": "s2"}


def test_pandas_scalars_are_attribute_values_everywhere(lab, path):
    import pandas as pd
    import xarray as xr

    given = {
        "t": pd.Timestamp("2026-03-04 05:06", tz="UTC"),
        "d": pd.Timedelta("3h"),
        "na": [pd.NA],
    }
    given |= {"fine": pd.Timestamp("2026-03-04 05:06:07.123456789"), "short": pd.Timedelta(1)}
    array = zarr.create_array(lab.store(f"{path}/a"), shape=(1,), dtype="i1")
    zarrbase.attrs(array).update(given)
    arrays(lab.store(path), {"b": given})
    lab.attrs(f"{path}/a")["direct"] = given
    zarrbase.to_zarr(xr.Dataset({"v": ("x", [1])}, attrs=given), lab.store(f"{path}/x"))
    found = lab.attrs(f"{path}/a").asdict()
    for back in (found.pop("direct"), found, *(lab.attrs(f"{path}/{n}").asdict() for n in "bx")):
        assert back == given | {"na": [None]}


def test_on_a_branch(lab, path):
    arrays(lab.store(path), {"a": {"id": "s1"}})
    lab.branch(path, "review")
    lab.annotate(sheet("id,x\ns1,1\n"), key="id", under=path, branch="review")
    assert "x" not in lab.attrs(f"{path}/a")
    lab.merge(path, "review")
    assert lab.attrs(f"{path}/a")["x"] == 1


@both
def test_edits_made_meanwhile_are_kept(lab, path):
    arrays(lab.store(path), {f"n{n}": {} for n in range(200)})

    def edit(number):
        lab.attrs(f"{path}/n{random.Random(number).randrange(200)}")[f"own{number}"] = number

    with ThreadPoolExecutor(2) as pool:
        edits = pool.map(edit, range(60))
        for turn in range(3):
            rows = "".join(f"n{n},{turn}\n" for n in range(200))
            assert lab.annotate(sheet(f"path,turn\n{rows}"), under=path).changed == 200
        list(edits)
    assert sum(len(node.attrs) for node in lab.search("turn = 2", under=path)) == 260


def test_a_search_reads_back_unchanged_after_a_trip_through_pandas(lab, path, command):
    import pandas as pd

    names = "f32", "list", "array", "bytes", "span", "nested", "kind", "formula", "negative"
    arrays(
        lab.store(path), {"a": {name: VALUES[name] for name in names} | {"n": 2**60 + 1}, "b": {}}
    )
    frame, book = lab.search(under=path).to_pandas(), io.BytesIO()
    naive = frame.assign(modified=frame["modified"].dt.tz_localize(None), owner="ana")
    naive.drop(columns=["span", "n"]).to_excel(book)
    fields = (f"-a{name}" for name in (*names, "n", "@modified"))
    written = command("search", "--under", path, "--format", "csv", *fields)[1]
    for table in (
        sheet(frame.to_csv()),
        frame[["path", "attrs.kind"]],
        pd.read_csv(sheet(written)),
    ):
        assert lab.annotate(table).changes == []
    done = lab.annotate(io.BytesIO(book.getvalue()))
    assert [change.attribute for change in done.changes] == ["owner", "owner"]


def test_a_dataframe_replaces_dates_and_objects(lab, path):
    import pandas as pd

    arrays(lab.store(path), {"a": {"day": "2020-01-01", "sample": {"mass": 1}}})
    sample = {"mass": np.float32(0.1), "made": date(2026, 3, 4)}
    lab.annotate([{"path": f"{path}/a", "day": pd.Timestamp("2026-03-04"), "sample": sample}])
    assert typed(lab.attrs(f"{path}/a")) == {"day": "'2026-03-04'", "sample": repr(sample)}


def test_a_key_that_many_rows_and_nodes_share_is_refused_at_once(lab, path):
    arrays(lab.store(path), {f"n{n}": {"site": "x"} for n in range(20)})
    with pytest.raises(zarrbase.LimitError, match="have the same site"):
        lab.annotate(sheet("site,n\n" + "x,1\n" * 16_000), key="site", under=path)
