import base64
import io
import pickle
import re
from itertools import combinations
from math import prod
from urllib.parse import quote

import numcodecs
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import zarrbase
from tests.conftest import new_user
from tests.support.images import ome_image
from tests.support.programs import wait_for
from tests.support.visitor import Visitor, text_of
from zarrbase import limits
from zarrbase.server.previews import windows

V2 = {"zarr_format": 2, "shape": [4], "chunks": [4], "dtype": "|u1", "order": "C", "fill_value": 0}


def pixels(page):
    data = base64.b64decode(page.img["src"].partition(",")[2])
    return Image.open(io.BytesIO(data))


def ends(page):
    return [end.text for end in page.select(".scale b")]


def light_and_opacity(page):
    return np.moveaxis(np.asarray(pixels(page).convert("LA")), -1, 0)


def ticks(page, side):
    """The share of the picture at which each label stands."""
    place = {"down": "y", "across": "x"}[side]
    return {t.text: float(t[place][:-1]) / 100 for t in page.select(f".ticks.{side} text")}


@pytest.mark.parametrize("options", [{}, {"shards": (2, 8, 12)}, {"zarr_format": 2}])
def test_an_image_shows_the_plane_that_the_sliders_choose(visitor, store, path, options):
    data = np.ones((5, 8, 12), ">f4")
    data[3, 2, 7], data[3, 0, 0] = 9, np.nan
    zarr.create_array(store, data=data, chunks=(1, 4, 4), **options)
    page = visitor.page(f"/preview/{path}", at="3,0,0")
    light, opacity = light_and_opacity(page)
    assert (light.shape, np.unravel_index(light.argmax(), light.shape)) == ((8, 12), (2, 7))
    assert (np.argwhere(light == 160).tolist(), opacity.min()) == ([[0, 0]], 255)
    assert (ends(page), "Missing" in page.text) == (["1", "9"], True)
    sliders = page.select(".slider:not([hidden]) [type=range]")
    assert [(s["max"], s["value"]) for s in sliders] == [("4", "3")]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("layout", ["ascending", "descending", "transposed", "westward"])
def test_a_maps_pixels_ticks_and_values_agree_with_its_coordinates(
    visitor, store, path, layout, zarr_format
):
    lat, lon = np.array([-60.0, -45, -20, 0, 10, 20, 35, 60]), np.arange(0.0, 360, 10)
    days = xr.date_range("2026-02-29", periods=2, calendar="360_day", use_cftime=True)
    units = {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": lon, "time": days}
    data = xr.DataArray(
        np.full((2, 8, 36), 240.0), units, ("time", "lat", "lon"), "t", {"units": "K"}
    )
    data.loc[days[1], 20, 100] = 250.28
    data = {
        "descending": data[:, ::-1],
        "transposed": data.transpose("time", "lon", "lat"),
        "westward": data[..., ::-1],
    }.get(layout, data)
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
    data.to_dataset().to_zarr(store, encoding={"t": packing}, zarr_format=zarr_format)
    page = visitor.page(f"/preview/{path}/t", at="1")
    light, _ = light_and_opacity(page)
    row, column = np.unravel_index(light.argmax(), light.shape)
    y, x = (row + 0.5) / 8, (column + 0.5) / 36
    assert (row, column, ends(page)) == (2, 10, ["240", "250.28"])
    assert ticks(page, "across")["100"] == pytest.approx(x, abs=1e-4)
    assert ticks(page, "down")["0"] == pytest.approx(4.5 / 8, abs=1e-4)
    assert (page.select_one(".title").text, page.select_one(".slider output").text) == (
        "lat (°N)",
        "2026-02-30",
    )
    assert visitor.get(f"/value/{path}/t?at=1&x={x}&y={y}").text == "lat 20 °N, lon 100: 250.28 K"


def test_bytes_with_three_channels_are_colours(visitor, store, path):
    data = np.random.default_rng(0).integers(0, 256, (6, 9, 3), "u1")
    zarr.create_array(store, data=data)
    assert np.array_equal(pixels(visitor.page(f"/preview/{path}")).convert("RGB"), data)
    assert visitor.get(f"/value/{path}").text.endswith(", ".join(map(str, data[0, 0])))


@pytest.mark.parametrize("odd", [0, 60_000, np.nan])
def test_a_thin_image_keeps_its_rows_and_an_odd_column(visitor, store, path, odd):
    data = np.random.default_rng(0).normal(1000, 5, (8, 5000)) + 100 * np.arange(8)[:, None]
    data[:, 2503] = odd
    zarr.create_array(store, data=data)
    page = visitor.page(f"/preview/{path}", width=500)
    light = light_and_opacity(page)[0].astype(int)
    assert (light.shape, page.img["height"]) == ((8, 500), "160")
    assert abs(light - np.median(light, 1)[:, None]).sum(0).argmax() == 250


def test_many_missing_rows_hide_no_data(visitor, lab, path):
    data = np.ones((2000, 1000), "f4")
    data[::4] = np.nan
    zarr.create_array(lab.store(f"{path}/striped"), data=data)
    assert "Missing" not in visitor.page(f"/preview/{path}/striped").text
    zarr.create_array(lab.store(f"{path}/row"), shape=(200, 900), chunks=(1, 900), dtype="u1")[
        101
    ] = 1
    opacity = light_and_opacity(visitor.page(f"/preview/{path}/row", width=100))[1]
    assert opacity.any(1).sum() == 1


def test_a_dataset_shows_a_variable_with_ticks_that_suit_its_coordinates(visitor, store, path):
    days, grid = np.arange("2026-03-01", "2026-03-05", dtype="M8[D]"), np.ones((4, 4))
    both, group = {"dimension_names": ["depth", "time"]}, zarr.create_group(store)
    group.create_array("time", data=days, dimension_names=["time"])
    group.create_array("depth", data=np.array([0, 5, 50, 1000]), dimension_names=["depth"])
    group.create_array("area", data=grid, **both)
    own = {"coordinates": "area", "units": "days since 2026-01-01"}
    group.create_array("seen", data=grid, attributes=own, **both)
    page = visitor.page(f"/preview/{path}")
    assert (list(ticks(page, "down")), next(iter(ticks(page, "across")))) == (
        ["0", "5", "50", "1000"],
        "2026-03-01",
    )
    assert visitor.get(f"/value/{path}").text == "depth 1000, time 2026-03-01: 2026-01-02"


def test_labels_get_colours_of_their_own_and_an_empty_channel_is_black(visitor, lab, path):
    def colours(name, data, **own):
        scales = [{"axes": [*"cyx"], "datasets": [{"path": "0"}]}]
        group = zarr.create_group(
            lab.store(f"{path}/{name}"), attributes={"multiscales": scales} | own
        )
        group.create_array("0", data=np.array(data, "u2"))
        return np.asarray(pixels(visitor.page(f"/preview/{path}/{name}")), int)[..., :3].reshape(
            -1, 3
        )

    found = colours("labels", [[[0, 1], [2, 1000]]], **{"image-label": {}})
    assert min(abs(a - b).sum() for a, b in combinations(found, 2)) > 100
    assert colours("flat", [np.zeros((2, 2)), np.ones((2, 2))])[0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("options", [{}, {"shards": (10, 40, 40)}, {"zarr_format": 2}])
def test_a_sparse_array_opens_on_its_data_and_marks_the_rest(visitor, store, path, options):
    array = zarr.create_array(store, shape=(99, 80, 80), chunks=(5, 20, 20), dtype="i2", **options)
    assert light_and_opacity(visitor.page(f"/preview/{path}"))[1].max() == 0
    array[57, 61:70, 21:30] = 7
    page = visitor.page(f"/preview/{path}")
    expected = np.zeros((80, 80))
    expected[60:, 20:40] = 255
    assert np.array_equal(light_and_opacity(page)[1], expected)
    assert (page.select_one("[name=at]")["value"], ends(page)) == ("57", ["0", "7"])
    assert "Not written: reads as 0" in text_of(page)
    assert visitor.get(f"/value/{path}?at=57").text.endswith("not written")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_ome_image_has_its_channels_and_scale_and_zooms_through_its_levels(
    visitor, store, path, version
):
    ome_image(store, version)
    page = visitor.page(f"/preview/{path}")
    assert list(map(text_of, page.select(".channels label, .slider:not([hidden]) span"))) == [
        *("DAPI", "GFP", "z")
    ]
    assert [title.text for title in page.select(".title")] == ["y (µm)", "x (µm)"]
    assert (page.select_one(".scale-bar text").text, page.rect["width"]) == ("200 µm", "10.000%")
    assert ticks(page, "across")["1000"] == pytest.approx(0.5, abs=1e-3)
    colours = {
        (zoom, channels): pixels(visitor.page(f"/preview/{path}", zoom=zoom, channels=channels))
        for zoom, channels in [(0, ""), (1, ""), (2, ""), (2, "1")]
    }
    assert [image.getpixel((0, 0))[:3] for image in colours.values()] == [
        *((0, 255, 30), (0, 255, 20), (0, 255, 10), (0, 255, 0))
    ]
    found = visitor.get(f"/value/{path}?zoom=7&at=0,1,1000,3000&x=0.5&y=0.5").text
    assert found == "y 500 µm, x 1500 µm: DAPI 10, GFP 255"
    level = visitor.page(f"/preview/{path}/s2")
    assert (level.select_one(".scale-bar text").text, len(level.select(".channels label"))) == (
        "200 µm",
        2,
    )


@pytest.mark.parametrize(
    ("name", "data", "attributes", "expected"),
    [
        ("a\\b", np.arange(3), {}, "0 2"),
        ("flags", np.array([False, True]), {"missing_value": -999}, "0 1"),
        ("text mark", np.array([1, 2, -999]), {"missing_value": "-999"}, "1 2"),
        ("odd marks", np.array([1, 2]), {"missing_value": "n/a", "scale_factor": "x"}, "1 2"),
        ("close", 1550 + np.arange(100) * 1e-5, {}, "1550 1550.00099"),
        ("columns", np.arange(200).reshape(100, 2), {}, "0 198"),
        ("extremes", np.array([-1e308, np.inf, 1e308]), {}, "-1e+308 1e+308"),
    ],
)
def test_a_lines_scale_is_true(visitor, lab, path, name, data, attributes, expected):
    zarr.create_array(lab.store(f"{path}/{name}"), data=data, attributes=attributes)
    assert ends(visitor.page(f"/preview/{path}/{quote(name)}")) == expected.split()


def test_a_line_keeps_a_single_spike(visitor, store, path):
    data = np.ones((1, 500_000))
    data[0, 250_001] = 5
    zarr.create_array(store, data=data)
    line = visitor.page(f"/preview/{path}", width=800).select_one("svg path")["d"]
    [x] = re.findall(r"L([0-9.]+) 0.0", line)
    assert (abs(float(x) - 400) < 2, len(line) < 30_000) == (True, True)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_missing_values_stay_off_the_scale(visitor, store, path, zarr_format):
    data = xr.Dataset({"t": ("x", [1.0, np.nan, 3.0])})
    data.to_zarr(store, encoding={"t": {"_FillValue": -9999.0}}, zarr_format=zarr_format)
    assert ends(visitor.page(f"/preview/{path}/t")) == ["1", "3"]


def test_a_hidden_coordinate_labels_nothing(server, lab, store, path):
    xr.Dataset({"t": ("x", [1.0, 2.0])}, {"x": [4711, 4712]}).to_zarr(store)
    with Visitor(server.url, new_user(lab, {f"{path}/t": "read"}).endpoint.token) as visitor:
        assert list(ticks(visitor.page(f"/preview/{path}/t"), "across")) == ["0", "1"]


def test_text_json_structs_and_scalars_are_tables(visitor, lab, path):
    def rows(name, **query):
        return visitor.texts(f"/preview/{path}/{name}", "tr", **query)

    text = np.array([[f"{r}é{c}" for c in range(2)] for r in range(60)], np.dtypes.StringDType())
    zarr.create_array(lab.store(f"{path}/text"), data=text, dimension_names=["row", None])
    assert rows("text", at="55")[:2] == ["row 0 1", "50 50é0 50é1"]
    zarrbase.create_json_array(lab.store(f"{path}/json"), shape=(1,))[0] = {"a": 1}
    assert rows("json")[1].replace(" ", "") == '{"a":1}'
    structs = np.array([(1, 0.1), (2, 2.5)], [("n", "i2"), ("x", "f4")])
    zarr.create_array(lab.store(f"{path}/structs"), data=structs)
    assert rows("structs") == ["axis 0 n x", "0 1 0.1", "1 2 2.5"]
    wide = np.array([(b"abc", *range(40))], [("b", "S3"), *((f"f{n}", "i2") for n in range(40))])
    zarr.create_array(lab.store(f"{path}/wide"), data=wide)
    assert rows("wide")[1].split() == ["abc", *map(str, range(40))]
    zarr.create_array(lab.store(f"{path}/scalar"), data=np.array(np.datetime64("2026-03-01")))
    assert rows("scalar") == ["value", "2026-03-01"]


def test_a_huge_array_is_shown_a_window_at_a_time(visitor, store, path):
    array = zarr.create_array(store, shape=(10**9,) * 3, chunks=(1, 64, 64), dtype="u2")
    array[7, -1, -1] = 3
    page = visitor.page(f"/preview/{path}", at=f"7,{10**9},{10**18}")
    assert (ends(page), len(page.select(".slider:not([hidden])"))) == (["0", "3"], 3)
    assert ends(visitor.page(f"/preview/{path}")) == ["0", "3"]


@given(st.lists(st.tuples(st.integers(1, 10**12), st.integers(1, 3000)), max_size=5), st.data())
def test_a_window_is_bounded_wherever_it_lies(sizes, data):
    shape, chunks = [size for size, _ in sizes], [chunk for _, chunk in sizes]
    lengths = windows.fit(shape, chunks, 8, windows.for_numbers(shape, True))
    at = [data.draw(st.integers(0, size - 1)) for size in shape]
    lengths = [data.draw(st.integers(1, length) | st.just(length)) for length in lengths]
    axes = windows.around(shape, chunks, 8, lengths, at)
    assert all(
        n in a and 0 <= a.start < a.stop <= s for a, n, s in zip(axes, at, shape, strict=True)
    )
    count = prod((a.stop - 1) // c - a.start // c + 1 for a, c in zip(axes, chunks, strict=True))
    assert count <= limits.PREVIEW_CHUNKS
    assert count == 1 or count * prod(chunks) * 8 <= limits.PREVIEW_BYTES


def test_a_stored_pickle_is_never_run(visitor, store, path, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    store.store_meta(".zarray", V2 | {"compressor": {"id": "pickle"}, "filters": None})
    store.store_bytes("0", pickle.dumps(Touch()))
    assert "There is no preview" in text_of(visitor.page(f"/preview/{path}"))
    assert not list(tmp_path.iterdir())


def test_chunks_that_are_damaged_swell_or_are_too_large_give_a_reason(visitor, lab, path):
    def note(name, chunk, **members):
        store = lab.store(f"{path}/{name}")
        store.store_meta(".zarray", V2 | {"compressor": {"id": "zstd"}, "filters": None} | members)
        store.store_bytes("0", chunk)
        return text_of(visitor.page(f"/preview/{path}/{name}"))

    assert "There is no preview" in note("damaged", b"nonsense")
    # Nothing in the metadata bounds a chunk of text.
    text = {"dtype": "|O", "filters": [{"id": "vlen-utf8"}], "fill_value": None}
    swelling = numcodecs.Zstd().encode(bytes(1 << 26)) * 64
    assert "its chunks need too much memory" in note("swelling", swelling, **text)
    assert "over the limit" in note("large", b"", shape=[1 << 40], chunks=[1 << 40])
    assert "Point at the picture" in note("sound", numcodecs.Zstd().encode(bytes(4)))


def test_previews_survive_their_process_and_end_with_the_server(own_server, own_lab):
    zarr.create_array(own_lab.store("a"), data=np.arange(3))
    with Visitor(own_server.url, own_server.token) as visitor:
        assert visitor.page("/preview/a").svg
        own_server.pool_processes()[0].kill()
        visitor.page("/preview/a")
        assert visitor.page("/preview/a").svg
    [worker] = own_server.pool_processes()
    own_server.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
