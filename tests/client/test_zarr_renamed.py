"""The tests of concurrent edits, against a copy of zarr whose private names have been changed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.abc.store import Store
from zarr.dtype import ZDType

import zarrbase
from zarrbase.client.store import callers

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(r"_[a-z]\w*[a-z0-9]")
# Without an underscore, but no more public.
INTERNAL = {"save_metadata", "save_new_metadata", "store_documents", "concurrent_map", "get_node"}
# What zarr has its stores, data types and codecs implement, and what xarray calls.
KEPT = {
    *dir(Store),
    *dir(ZDType),
    "_encode_single",
    "_decode_single",
    "_decode_partial_single",
    "_async_array",
}


def copy_with_other_names(target):
    source = Path(zarr.__file__).parent
    files = [*shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.pyc")).rglob("*.py")]
    functions = {name for file in files for name in re.findall(r"def (\w+)", file.read_text())}
    names = {name for name in functions if PRIVATE.fullmatch(name)} | INTERNAL
    names = (names | {"_store", "_obj", "indexed_chunks"}) - KEPT - {file.stem for file in files}
    for file in files:
        text = re.sub(r"\w+", lambda m: m[0] + "_v4" * (m[0] in names), file.read_text())
        file.write_text(text)
    return names


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_no_write_and_no_edit_is_lost(tmp_path, is_full):
    names = copy_with_other_names(tmp_path / "zarr")
    assert {"_set_selection", "_get_selection", "_save_metadata", "_resize", "_runner"} <= names
    chosen = [
        "test_shared_chunks.py::test_eight_threads_write_different_rows",
        "test_shared_chunks.py::test_writers_of_different_fields_keep_both",
        "test_chunks.py::test_a_handle_of_an_overwritten_array_never_meets_the_new_one",
        "test_chunks.py::test_what_a_shrink_cuts_off_does_not_come_back",
        "test_merging.py::test_edits_to_different_attributes_both_survive",
        "test_merging.py::test_another_value_for_one_attribute_is_refused",
        "test_merging.py::test_a_second_resize_is_refused_and_deletes_nothing",
        "test_merging.py::test_a_reread_hides_no_conflict",
        "test_xarray_appends.py::test_overlapping_appends_each_get_their_own_place",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_PLUGINS": ""}
    found = subprocess.check_output(
        [sys.executable, "-c", "import zarr; print(zarr.__file__)"], env=environment, text=True
    )
    assert found.startswith(str(tmp_path))
    options = ["-q", "-n0", "--basetemp", tmp_path / "base"]
    options += ["--full", "-k", "sqlite and not fused"] * is_full
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *(f"tests/client/editing/{n}" for n in chosen)],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stdout[-5000:]


def test_a_caller_that_is_not_recognised_keeps_other_edits_or_raises(store, lab, path, monkeypatch):
    array = zarr.create_array(store, data=np.arange(4), chunks=(2,), attributes={"gain": 1})
    monkeypatch.setattr(callers, "_HANDLES", ())
    monkeypatch.setattr(callers, "_methods_of", lambda *_: {})
    lab.attrs(path)["theirs"] = 1
    array.attrs["mine"] = 2
    lab.attrs(path)["gain"] = 3
    with pytest.raises(zarrbase.ConflictError, match="'gain'"):
        array.attrs["mine"] = 2
    with pytest.raises(zarrbase.InvalidError, match="upgrade zarrbase"):
        array.resize((1,))
    assert lab.attrs(path).asdict() == {"gain": 3, "theirs": 1, "mine": 2}
    assert zarr.open_array(store)[:].tolist() == [0, 1, 2, 3]
