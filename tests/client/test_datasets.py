"""Finding datasets, by their nodes and by what their data says."""

import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
import zstandard

import zarrbase
from tests.conftest import new_user, start_server
from tests.support.programs import S3, Zarrbase
from zarrbase import InvalidError, QueryError


def climate(store, start="2026-03-01", days=3, lon=(0, 10), calendar="standard", **options):
    time = xr.date_range(start, periods=days, calendar=calendar)
    coords = {"time": time, "lat": np.array([40.1, 50], "f4"), "lon": np.array(lon, float)}
    tas = ("time", "lat", "lon"), np.ones((days, 2, len(lon))), {"standard_name": "air_temperature"}
    data = xr.Dataset({"tas": tas}, coords, options.pop("attrs", {}))
    data.to_zarr(store, consolidated=False, **options)
    return data


def image(store, version, label, size, unit):
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "unit": unit} for n in "yx")]
    scale = [{"type": "scale", "scale": [1, 2.0, size]}]
    own = {
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}
        ],
        "omero": {"channels": [{"label": label}]},
    }
    attributes, zarr_format = ({"ome": own}, 3) if version == "0.5" else (own, 2)
    group = zarr.create_group(store, attributes=attributes, zarr_format=zarr_format)
    group.create_array("0", shape=(1, 64, 64), dtype="u2")


@pytest.fixture
def names(lab, path):
    def find(query, **options):
        lab.wait_for_index()
        return [n.path.removeprefix(f"{path}/") for n in lab.datasets(query, under=path, **options)]

    return find


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_the_questions_of_a_mixed_lab(lab, path, names, server):
    zarr.create_group(lab.store(path), attributes={"project": "x"})
    climate(lab.store(f"{path}/march"), attrs={"source": "model"})
    climate(lab.store(f"{path}/june"), "2026-06-01", attrs={"source": "radar"}, zarr_format=2)
    image(lab.store(f"{path}/old"), "0.4", "DAPI", 325, "nanometer")
    image(lab.store(f"{path}/new"), "0.5", "DAPI", 0.45, "micrometer")
    cells = zarr.create_group(lab.store(f"{path}/pbmc"), attributes={"encoding-type": "anndata"})
    cells.create_array("obs/type/categories", shape=(2,), dtype=str)[:] = ["T cell", "B cell"]
    nexus = zarr.create_group(lab.store(f"{path}/run"), attributes={"NX_class": "NXroot"})
    nexus.create_array("entry/temperature", data=np.array(4.1, "f4"))
    log = zarrbase.create_json_array(lab.store(f"{path}/log"), shape=(1,))
    log[0] = {"operator": "ana", "level": 3}

    assert names("") == ["june", "log", "march", "new", "old", "pbmc", "run"]
    for query, expected in {
        "standard_name = 'air_temperature' and source = 'model'": ["march"],
        "@coords.time between 2026-03-02T06:00 and 2026-03-02T07:00": ["march"],
        "@coords.time between 2026-05-01 and 2026-06-01": ["june"],
        "@coords.lat > 45 and not @coords.lat < 40.1": ["june", "march"],
        "text('T cell')": ["pbmc"],
        "has(@name = 'temperature' and @values < 4.2)": ["run"],
        "@values = 4.1 or @values.operator = 'ana'": ["log", "run"],
        "@ome.channel = 'DAPI' and @ome.pixel_size.x < 0.5": ["new", "old"],
        "@ome.pixel_size.x between 0.4 and 0.5": ["new"],
        "@ome.pixel_size.x = 0.325 and @nbytes = 8192 and @shape[-1] = 64": ["old"],
        "inside(project = 'x') and text('pbmc obs')": ["pbmc"],
    }.items():
        assert names(query) == expected, query
    assert names("exists(@coords.time)", sort="-@coords.time") == ["june", "march"]
    assert lab.datasets(under=path).facets("@dims")["@dims"].values[0] == ("lat", 2)
    assert "@coords.time" in lab.fields(path)
    assert not {"@root", "@member_of"} & lab.fields(path).keys()
    asked = ["--datasets", "--wait", "--under", path, "-a", "@coords.time", "--format", "csv"]
    assert "2026-03-03T00:00:00Z" in server.run("search", "source = 'model'", *asked).stdout

    guest = new_user(lab, {f"{path}/march/tas": "read"})
    assert [node.name for node in guest.datasets("", under=path)] == ["tas"]
    assert not guest.datasets("inside(source = 'model') or exists(@coords.time)", under=path)


@pytest.mark.parametrize(
    ("lon", "hits", "misses"),
    [
        (
            (350, 355, 0, 5),
            ["between -8 and -7", "= 352", "> 300", "< -9"],
            ["between 90 and 270", "> 6"],
        ),
        ((-10, 10), ["between 355 and 356", "between 350 and 1", "<= -10"], ["= 180", "< -10"]),
        ((170, 180, -170), ["= 185", "between 175 and -175", "< -171"], ["between -160 and 160"]),
        (tuple(range(0, 360, 30)), ["= 345", "between 181 and 182", "> 179"], ["> 360"]),
    ],
)
def test_longitudes(lab, path, names, lon, hits, misses):
    climate(lab.store(f"{path}/d"), lon=lon)
    assert [query for query in hits + misses if names(f"@coords.lon {query}")] == hits


def test_calendars_packing_and_other_names(lab, path, names):
    climate(lab.store(f"{path}/days360"), "2026-02-29", 2, calendar="360_day")
    packed = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -999}
    north = xr.Variable(("y", "x"), [[60, np.nan], [61.5, 62]], {"units": "degrees_north"}, packed)
    xr.Dataset(coords={"nav_lat": north}).to_zarr(lab.store(f"{path}/grid"), consolidated=False)
    hours = pd.date_range("2030-01-01", periods=300, freq="h") + pd.Timedelta(1, "ns")
    chunked = {"valid": {"chunks": (1,), "units": "nanoseconds since 1970-01-01"}}
    store = lab.store(f"{path}/long")
    xr.Dataset(coords={"valid": hours}).to_zarr(store, encoding=chunked, consolidated=False)
    assert names("@coords.time between 2026-02-28 and 2026-02-28") == ["days360"]
    assert names("@coords.lat between 61 and 61.2 and not @coords.nav_lat < 60") == ["grid"]
    assert names("@coords.time > 2030-01-13T10:00 and @coords.valid < 2030-01-01T01:00") == ["long"]


@pytest.mark.databases("sqlite", "postgres")
def test_the_fields_follow_every_kind_of_change(lab, path, names):
    april, store = "@coords.time >= 2026-04-01", lab.store(f"{path}/d")
    climate(store)
    lab.tag(f"{path}/d", "march")
    lab.branch(f"{path}/d", "more")
    climate(lab.store(f"{path}/d", branch="more"), "2026-04-01", append_dim="time")
    assert names(april) == []
    [found] = lab.datasets(april, under=f"{path}/d", branch="more")
    assert found.open()["time"].shape == (6,)
    assert not lab.datasets(under=f"{path}/d/tas", branch="more")
    lab.merge(f"{path}/d", "more")
    assert names(april) == ["d"]
    lab.delete_branch(f"{path}/d", "more")
    lab.restore(f"{path}/d", as_of="march")
    assert names(april) == []
    with lab.transaction(f"{path}/d") as within:
        zarr.open_array(within, path="time")[2] = 40
    lab.move(f"{path}/d", f"{path}/e")
    assert names(april) == ["e"]
    lab.attrs(f"{path}/e/time")["units"] = "hours since 2026-03-01"
    assert names(april) == []
    lab.delete(f"{path}/e/lat")
    assert not lab.datasets("exists(@coords.lat)", under=path)


@pytest.mark.slow
@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_the_server_derives_by_itself_and_survives_bad_data(
    request, tmp_path, database, monkeypatch
):
    monkeypatch.setattr(Zarrbase, "derives", True)
    with start_server(request, tmp_path, database, "directory", "--workers", "2") as server:
        lab = zarrbase.connect(server.url, server.token)
        zarr.create_array(lab.store("bad"), data=np.arange(3))
        lab.store("bad").store_bytes("c/0", b"not zstd")
        zarr.create_array(lab.store("huge"), shape=(2,), chunks=(1 << 40,), dtype="u1")
        lab.store("huge").store_bytes("c/0", zstandard.compress(bytes(99)))
        climate(lab.store("d"))
        deadline = time.monotonic() + 60
        while not lab.datasets("exists(@coords.time)"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        lab.wait_for_index()
        assert lab.search("@name in ('bad', 'huge') and not exists(@values)").count() == 2


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_a_delete_that_gc_has_already_forgotten_is_followed(own_lab):
    array = zarr.create_array(own_lab.store("a/b"), data=np.array([5, 6]), chunks=(1,))
    own_lab.wait_for_index()
    array[1] = 0
    own_lab.gc(retention=0)
    own_lab.wait_for_index()
    assert own_lab.search().facets("@values")["@values"].values == [(0, 1), (5, 1)]


def test_results_as_a_table(lab, path):
    for n in range(2):
        array = zarr.create_array(lab.store(f"{path}/s{n}"), data=np.arange(3) + n)
        extra = {"runs": np.uint8(7), "big": 2**63 + 1, "ok": True} if n else {"big": 0.5}
        day = np.datetime64(f"2026-03-0{n + 1}")
        zarrbase.attrs(array).update(T=np.float32(4.1), sample={"element": "Ni"}, day=day, **extra)
    table = lab.search(under=path).to_pandas()
    kinds = {
        "T": "float32",
        "runs": "UInt8",
        "ok": "boolean",
        "big": "object",
        "day": "datetime64[s]",
    }
    assert {name: str(table[name].dtype) for name in kinds} == kinds
    assert (list(table["sample.element"]), table["big"][1]) == (["Ni"] * 2, 2**63 + 1)
    lab.wait_for_index()
    table = lab.datasets(under=path, attrs=["T", "@size", "@values", "@shape[-1]"]).to_pandas()
    assert table.iloc[1, -4:].tolist() == [np.float32(4.1), 3, [1, 2, 3], 3]
    assert list(lab.search("T = 0", under=path).to_pandas())[:2] == ["path", "kind"]


def test_results_as_one_dataset(lab, path):
    parts = [climate(lab.store(f"{path}/{n}"), f"2026-0{n}-01") for n in (3, 1, 2)]
    expected = xr.concat(parts, "time").sortby("time")
    for results in (lab.datasets(under=path), lab.search("@name = 'tas'", under=path)):
        for dimension in ("time", None):
            found = results.to_xarray(concat_dim=dimension)
            assert found.tas.chunks
            xr.testing.assert_equal(found, expected)
    with pytest.raises(InvalidError, match="do not make one dataset"):
        lab.datasets(under=path).to_xarray("member")

    for n in range(2):
        zarr.create_array(
            lab.store(f"{path}-s/s{n}"), data=np.arange(3) + n, attributes={"T": 9 - n}
        )
    scans = lab.search(under=f"{path}-s", sort="T").to_xarray("T")
    assert (scans["T"].values.tolist(), scans["data"].values.tolist()) == (
        [8, 9],
        [[1, 2, 3], [0, 1, 2]],
    )
    lab.node(f"{path}-s/s0").open("r+")[0] = 5
    assert next(lab.ls(f"{path}-s")).open()[0] == 5


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("T between 5 and 4", "lower end first"),
        ("T between 1 and 'a'", "two numbers"),
        ("@shape.x = 1", "no members"),
        ("@values[0] = 1", "no positions"),
        ("x[-0] = 1", "x[0] or x[-1]"),
        ("has(" * 7 + "a = 1" + ")" * 7, "nests over"),
    ],
)
def test_a_wrong_query_is_explained(lab, query, cause):
    with pytest.raises(QueryError) as caught:
        lab.datasets(query).count()
    assert cause in str(caught.value)


def test_the_new_words_are_still_names_of_attributes(lab, store, path):
    zarr.create_group(store, attributes={"between": 1, "has": 2, "inside": {"between": 3}})
    assert lab.search("between = 1 and has = 2 and inside.between between 3 and 3", under=path)


def test_a_lab_adds_its_own_convention(tmp_path):
    (info := tmp_path / "plugin" / "own-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[zarrbase.conventions]\nown = own:Spectra\n")
    (info.parent / "own.py").write_text(
        "import os\n"
        "from zarrbase.conventions import Convention, Extent\n"
        "class Spectra(Convention):\n"
        "    field = '@energy'\n"
        "    def is_root(self, attributes): return 'beamline' in attributes\n"
        "    def derive(self, subject):\n"
        "        if subject.name == 'crash': os.abort()\n"
        "        if subject.name == 'keV': return Extent(*subject.read()[[0, -1]])\n"
    )
    with Zarrbase(tmp_path) as server:
        lab = zarrbase.connect(server.url, server.token)
        scan = zarr.create_group(lab.store("scan"), attributes={"beamline": 7})
        scan.create_array("crash", data=np.arange(3))
        scan.create_array("keV", data=np.array([8.0, 9.0]))
        lab.wait_for_index()
        server.stop()
        server.is_forked, server.environment["PYTHONPATH"] = False, str(info.parent)
        server.start()
        lab.wait_for_index()
        assert [node.path for node in lab.datasets("@energy between 8.3 and 8.4")] == ["scan"]


def test_what_an_outage_kept_from_the_index_is_derived_after_a_restart(tmp_path, s3):
    with (
        S3(tmp_path / "s3") as bucket,
        Zarrbase(tmp_path, "--chunks", bucket.new_prefix(), **bucket.environment) as server,
    ):
        lab = zarrbase.connect(server.url, server.token, retry_seconds=0)
        zarr.create_array(lab.store("x"), data=np.arange(3.0), dimension_names=["x"])
        bucket.kill()
        with pytest.raises(zarrbase.UnavailableError, match="does not answer"):
            lab.wait_for_index()
        server.kill()
        bucket.start()
        server.start()
        (lab := zarrbase.connect(server.url, server.token)).wait_for_index()
        assert (lab.search("@coords.x = 2").count(), "@postponed" in lab.fields()) == (1, False)
