import codecs
import json
import os
import shutil
import tracemalloc
import zipfile

import numpy as np
import obstore
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.support.stores import chunks_of, contents, files_of, write_json, write_v2
from zarrbase import ConflictError, IncompleteError, InvalidError
from zarrbase.transfer import trees
from zarrbase.transfer.sources import files


@pytest.fixture(params=[3, 2], ids=["v3", "v2"])
def source(request, tmp_path):
    root = zarr.create_group(tmp_path / "s.zarr", zarr_format=request.param, attributes={"é": 1})
    root.create_array(
        "g/a", data=np.arange(1, 25).reshape(4, 6), chunks=(2, 2), attributes={"n": 1}
    )
    return tmp_path / "s.zarr"


def left_out(*arguments, **options):
    with pytest.raises(IncompleteError) as caught:
        zarrbase.import_data(*arguments, **options)
    return {note.name: note.reason for note in caught.value.report.left_out}


def test_a_folder_is_one_revision_with_every_byte_as_it_was(source, store, lab, path):
    seen = []
    assert zarrbase.import_data(source, store, dry_run=True).keys == len(files_of(source))
    assert contents(store) == {}
    report = zarrbase.import_data(source, store, progress=lambda *both: seen.append(both))
    assert contents(store) == files_of(source)
    assert [(e.revision, e.message) for e in lab.history(path)] == [
        (report.revision, f"Imported from {source}")
    ]
    assert (report.nodes, report.notes, seen[-1]) == (3, [], (report.bytes, report.bytes))


@pytest.mark.parametrize("top", ["", "s.zarr/", "s.zarr\\"])
def test_a_zip_file(source, store, tmp_path, top):
    with zipfile.ZipFile(tmp_path / "s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._s.zarr", b"junk")
        archive.writestr(f"{top}g/", b"")
        for key, data in files_of(source).items():
            archive.writestr(top + (key.replace("/", "\\") if "\\" in top else key), data)
    zarrbase.import_data(tmp_path / "s.zip", store)
    assert contents(store) == files_of(source)


def test_a_bucket_with_directory_markers(source, store, s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    bucket = obstore.store.from_url(url := s3.new_prefix())
    for key, data in (files_of(source) | {"g_$folder$": b"", ".DS_Store": b"x"}).items():
        bucket.put(key, data)
    s3.put_marker(f"{url}/g/a/")
    zarrbase.import_data(url, store)
    assert contents(store) == files_of(source)
    with pytest.raises(InvalidError, match="no Zarr"):
        zarrbase.import_data(f"{url}-typo", store)


@pytest.mark.parametrize("saving", ["bom", "crlf", "utf-16"])
def test_metadata_as_editors_save_it_and_their_clutter(source, lab, path, tmp_path, saving):
    messy = shutil.copytree(source, tmp_path / "messy")
    for key in files_of(source).keys() - chunks_of(files_of(source)).keys():
        text = json.dumps(json.loads((messy / key).read_text()), indent=1, ensure_ascii=False)
        forms = {
            "bom": codecs.BOM_UTF8 + text.encode(),
            "crlf": text.replace("\n", "\r\n").encode(),
        }
        (messy / key).write_bytes(forms.get(saving, text.encode("utf-16")))
    clutter = [
        ".DS_Store",
        "g/._a",
        "g/a/.zattrs.~1~",
        "g/zarr.json~",
        "g/.zarr.json.swp",
        "Thumbs.db",
    ]
    for name in clutter:
        (messy / name).write_bytes(b"junk")
    notes = zarrbase.import_data(messy, store := lab.store(path)).notes
    assert sorted(note.name for note in notes) == sorted(clutter)
    assert contents(store).keys() == files_of(source).keys()
    assert zarrbase.import_data(source, store).revision is None


def test_a_folder_of_stores_and_an_array_that_zarr_cannot_open(source, store, tmp_path):
    odd = {"zarr_format": 3, "node_type": "array", "data_type": "unheard", "shape": [1]}
    odd["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": [1]}}
    write_json(tmp_path / "2026" / "odd.zarr" / "x" / "y" / "zarr.json", odd)
    (tmp_path / "2026" / "odd.zarr" / "x" / "y" / "blob").write_bytes(b"kept")
    (tmp_path / "README").write_bytes(b"kept too")
    report = zarrbase.import_data(tmp_path, store)
    assert contents(store).items() >= files_of(tmp_path).items()
    odd_path = "2026/odd.zarr"
    assert [n.name for n in report.notes] == [
        "README",
        odd_path,
        f"{odd_path}/x",
        f"{odd_path}/x/y",
    ]


def test_nested_chunks_with_no_separator_are_not_read_as_fill_values(tmp_path, store):
    write_v2(tmp_path, np.array([[1, 2], [3, 4]]), nested=True)
    zarrbase.import_data(tmp_path, store)
    assert zarr.open_array(store)[:].tolist() == [[1, 2], [3, 4]]


def test_what_cannot_be_stored_is_named_and_no_array_is_stored_in_part(tmp_path, store):
    write_json(tmp_path / ".zgroup", {"zarr_format": 2})
    for name in ("good", "cut", "dangling", "both", "against", "latin"):
        write_v2(tmp_path / name, np.ones((2, 2)), (1, 1), dimension_separator=".")
    (tmp_path / "cut/.zarray").write_text('{"zarr_format": 2,')
    (tmp_path / "dangling/0.0").unlink()
    (tmp_path / "dangling/0.0").symlink_to("nowhere")
    for name in ("both", "against"):
        write_json(tmp_path / name / "0" / "0", 0)
    for stale in (tmp_path / "against").glob("?.?"):
        stale.unlink()
    (tmp_path / "latin/.zattrs").write_bytes('{"é": 1}'.encode("latin-1"))
    (tmp_path / "a\nb").write_bytes(b"x")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "good" / "loop").symlink_to(tmp_path)
    write_json(
        tmp_path / "draft/zarr.json",
        {"zarr_format": "https://purl.org/zarr/spec/protocol/core/3.0"},
    )
    expected = {
        "cut": "not JSON",
        "dangling": "broken symlink",
        "both": "both",
        "against": "disagrees",
    }
    expected |= {
        "latin/.zattrs": "UTF-8",
        "a\nb": "character",
        "pipe": "not a regular",
        "draft": "draft",
    }
    found = left_out(tmp_path, store)
    assert {name: expected[name] in reason for name, reason in found.items()} == dict.fromkeys(
        expected, True
    )
    assert {key.partition("/")[0] for key in contents(store)} == {".zgroup", "good", "latin"}


def test_it_never_overwrites_unless_asked(source, store, lab, path):
    zarrbase.import_data(source, store)
    zarr.open_group(source).create_array("new", data=np.ones(2))
    assert zarrbase.import_data(source, store).unchanged == len(files_of(source)) - len(
        files_of(source / "new")
    )
    array = zarr.open_array(store, path="g/a")
    for edit in (
        lambda: array.attrs.update(n=2),
        lambda: array.__setitem__((0, 0), 9),
        lambda: array.__setitem__(..., 0),
    ):
        before = lab.revision()
        edit()
        edited = contents(store)
        for dry_run in (True, False):
            with pytest.raises(ConflictError, match=r"g/a/.* differs"):
                zarrbase.import_data(source, store, dry_run=dry_run)
        assert contents(store) == edited
        lab.restore(path, as_of=before)
    store.store_bytes("extra", b"")
    zarrbase.import_data(source, store, overwrite=True)
    assert contents(store) == files_of(source)
    assert lab.trash(path)[0].path == path
    with pytest.raises(InvalidError, match="inside the array"):
        zarrbase.import_data(source, lab.store(f"{path}/g/a/in"))


@pytest.mark.parametrize("overwrite", [False, True])
def test_one_that_is_cut_short_publishes_nothing_and_is_resumed(tmp_path, proxy, path, overwrite):
    write_v2(tmp_path / "a", np.ones((40, 1 << 20), "u1"), (1, 1 << 20))
    store = proxy.lab.store(path)
    store.store_bytes("old", b"")

    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        zarrbase.import_data(tmp_path, store, overwrite=overwrite, progress=interrupt)
    assert list(contents(store)) == ["old"]
    proxy.reset()
    zarrbase.import_data(tmp_path, store, overwrite=overwrite)
    assert proxy.sent < 20 << 20
    assert contents(store) == files_of(tmp_path) | ({} if overwrite else {"old": b""})


@pytest.mark.parametrize("size", [10, 20 << 20])
def test_a_file_that_changes_meanwhile_stops_it(tmp_path, store, monkeypatch, size):
    write_v2(tmp_path, np.ones(size, "u1"))
    original = files.Directory.pieces

    def meddling(self, value):
        if value.key == "0":
            os.utime(value.name, (1, 1))
        return original(self, value)

    monkeypatch.setattr(files.Directory, "pieces", meddling)
    with pytest.raises(InvalidError, match="changed while"):
        zarrbase.import_data(tmp_path, store)
    assert contents(store) == {}


def test_a_large_file_is_streamed_both_ways(tmp_path, store):
    write_v2(tmp_path / "in", np.arange(40 * trees.PIECE_BYTES // 8))
    tracemalloc.start()
    try:
        zarrbase.import_data(tmp_path / "in", store)
        zarrbase.export_data(store, tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 20 * trees.PIECE_BYTES
    finally:
        tracemalloc.stop()
    assert files_of(tmp_path / "out") == files_of(tmp_path / "in")


@pytest.mark.parametrize("to_v3", [False, True])
def test_nczarr_keeps_its_types_and_dimensions(tmp_path, store, lab, path, to_v3):
    types = {"n": "<i2", "range": "<f4", "missing": "<f8", "text": ">S1", "_FillValue": "<f4"}
    attributes = {"n": 1, "range": [0.1, 2], "missing": "NaN", "text": 12, "_FillValue": "NaN"}
    attributes |= {
        "_nczarr_attr": {"types": types},
        "_nczarr_array": {"dimension_references": ["/g/x"]},
    }
    write_json(tmp_path / ".zgroup", {"zarr_format": 2})
    write_v2(tmp_path / "v", np.ones(2, "f4"), attributes=attributes, fill_value="NaN")
    zarrbase.import_data(tmp_path, store, to_v3=to_v3)
    found = lab.attrs(f"{path}/v").asdict()
    assert (found["n"].dtype, found["range"].dtype, found["text"]) == ("i2", "f4", "12")
    assert np.isnan(found["missing"])
    assert xr.open_zarr(store, consolidated=False).v.dims == ("x",)


def test_the_commands(source, command, path, tmp_path):
    write_json(source / "broken" / "zarr.json", [])
    code, _, errors = command("import", source, path)
    assert (code, "Left out: broken: zarr.json: it is not a JSON object" in errors) == (1, True)
    shutil.rmtree(source / "broken")
    assert "keys were there already" in command("import", source, path)[1]
    assert command("tag", path, "v1")[0] == command("delete", path, "-r")[0] == 0
    assert command("export", path, tmp_path / "out", "--as-of", "v1")[0] == 0
    assert files_of(tmp_path / "out") == files_of(source)
    for arguments in (("import", source, path, "--to-v3"), ("migrate", source)):
        code, out, _ = command(*arguments, "--dry-run")
        assert (code, "zarr-python, tensorstore" in out) == (0, (source / ".zgroup").exists())
    assert files_of(tmp_path / "out") == files_of(source)
    for arguments in (
        ("import", tmp_path / "none", path),
        ("import", source, path, "--rewrite"),
        ("import", source, "", "--overwrite"),
        ("export", path, tmp_path / "x"),
        ("migrate", path, "--in-catalog"),
        ("migrate", path),
    ):
        code, _, errors = command(*arguments)
        assert (code, errors.startswith("Error: ")) == (1, True)
