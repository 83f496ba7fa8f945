"""What a new user tries, and gets wrong."""

import re

import numpy as np
import pytest
import typer
import xarray as xr
import zarr

import zarrbase
from tests.conftest import new_user
from tests.support.programs import Zarrbase
from zarrbase import cli


def leaves(command, words=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*words, name))
    if not hasattr(command, "commands"):
        yield words, command


COMMANDS = dict(leaves(typer.main.get_command(cli.app)))


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_has_help_and_fails_in_one_line(command, words, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    code, text, _ = command(*words, "--help")
    assert (code, bool(COMMANDS[words].help), text.startswith("Usage:")) == (0, True, True)
    assert command(*words, "--no-such-option")[0] == 2
    needed = [p for p in COMMANDS[words].params if p.param_type_name == "argument" and p.required]
    if needed and words != ("login",):
        assert command(*words)[0] == 2
        code, _, errors = command(*words, *["b\udcff//"] * len(needed))
        assert code in (1, 2)
        assert re.search(r"^Error: .+\n(  .+\n +\^\n)?\Z", errors, re.MULTILINE)


@pytest.mark.parametrize("words", [["share"], ["web"], ["key", "list"], ["ls"]])
def test_a_mistyped_path_is_an_error(command, path, words):
    assert command(*words, path) == (
        1,
        "",
        f"Error: there is no array, group or folder at {path!r}\n",
    )


def test_the_writer_of_one_folder_imports_overwrites_and_shares(lab, path, tmp_path):
    ana = new_user(lab, {f"{path}/ana": "write"})
    data = xr.Dataset({"t": ("x", np.arange(3.0))})
    data.to_netcdf(tmp_path / "t.nc")
    zarrbase.import_data(tmp_path / "t.nc", store := ana.store(f"{path}/ana/week1"))
    assert xr.open_zarr(ana.share(store.path)).equals(data)

    before = ana.revision(store.path)
    [note] = zarrbase.import_data(tmp_path / "t.nc", store, overwrite=True).notes
    assert f"3 keys; `zarrbase restore --as-of {before}`" in note.reason


def test_a_migrated_array_that_v2_has_resized_is_pointed_out(tmp_path):
    old = zarr.create_array(tmp_path, data=np.arange(4), chunks=(2,), zarr_format=2)
    zarrbase.migrate(tmp_path)
    old.append(np.arange(2))
    assert "[4], which readers see, and [6]" in zarrbase.migrate(tmp_path).notes[0].reason


def test_serving_a_copy_keeps_the_login_of_its_original(tmp_path):
    with Zarrbase(tmp_path, token=None) as live:
        assert live.run("backup", "copy", "--data", "data").returncode == 0
        with Zarrbase(tmp_path, "--data", "copy", token=None) as copy:
            assert f"pass --url {live.url}" in copy.log.read_text()
            for server in (live, copy):
                assert "You are admin" in live.run("whoami", "--url", server.url).stdout
        live.environment["ZARRBASE_TOKEN"] = ""
        assert "needs a token" in live.run("whoami", "--url", live.url).stderr
