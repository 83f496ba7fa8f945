import base64
import io
import pickle
import re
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
from tests.support.programs import wait_for
from tests.support.visitor import Visitor, text_of
from zarrbase import limits
from zarrbase.server.previews import windows

V2 = {"zarr_format": 2, "shape": [4], "chunks": [4], "dtype": "|u1", "order": "C", "fill_value": 0}


def pixels(page):
    data = base64.b64decode(page.img["src"].partition(",")[2])
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize("options", [{}, {"shards": (2, 8, 12)}, {"zarr_format": 2}])
def test_an_image_shows_the_plane_that_the_sliders_choose(visitor, store, path, options):
    data = np.zeros((5, 8, 12), ">f4")
    data[3, 2, 7], data[3, 0, 0] = 9, np.nan
    zarr.create_array(store, data=data, chunks=(1, 4, 4), **options)
    page = visitor.page(f"/preview/{path}", at="3,0,0")
    image = pixels(page).convert("LA")
    light, opacity = np.moveaxis(np.asarray(image), -1, 0)
    assert (image.size, np.unravel_index(light.argmax(), light.shape)) == ((12, 8), (2, 7))
    assert np.argwhere(opacity == 0).tolist() == [[0, 0]]
    assert text_of(page.select_one(".scale")) == "0 9"
    assert [(s["max"], s["value"]) for s in page.select("[type=range]")] == [("4", "3")]


def test_bytes_with_three_channels_are_colours(visitor, store, path):
    data = np.random.default_rng(0).integers(0, 256, (6, 9, 3), "u1")
    zarr.create_array(store, data=data)
    assert np.array_equal(pixels(visitor.page(f"/preview/{path}")), data)


def test_a_large_image_keeps_its_peaks(visitor, store, path):
    zarr.create_array(store, shape=(2048, 2048), dtype="u2")[1001, 1001] = 60_000
    assert visitor.texts(f"/preview/{path}", ".scale") == ["0 60000"]


@pytest.mark.parametrize(
    ("name", "data", "attributes", "ends"),
    [
        ("a\\b", np.arange(3), {}, "2 0"),
        ("flags", np.array([False, True]), {"missing_value": -999}, "1 0"),
        ("text mark", np.array([1, 2, -999]), {"missing_value": "-999"}, "2 1"),
        ("close", 1550 + np.arange(100) * 1e-5, {}, "1550.00099 1550"),
        ("columns", np.arange(200).reshape(100, 2), {}, "198 0"),
    ],
)
def test_a_lines_scale_is_true(visitor, lab, path, name, data, attributes, ends):
    zarr.create_array(lab.store(f"{path}/{name}"), data=data, attributes=attributes)
    assert visitor.texts(f"/preview/{path}/{quote(name)}", ".plot p") == [ends]


def test_a_line_keeps_a_single_spike(visitor, store, path):
    data = np.zeros((1, 500_000))
    data[0, 250_001] = 5
    zarr.create_array(store, data=data)
    line = visitor.page(f"/preview/{path}").select_one("svg path")["d"]
    [x] = re.findall(r"([0-9.]+) 240.0V0.0", line)
    assert (abs(float(x) - 400) < 2, len(line) < 20_000) == (True, True)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_missing_values_stay_off_the_scale(visitor, store, path, zarr_format):
    data = xr.Dataset({"t": ("x", [1.0, np.nan, 3.0])})
    data.to_zarr(store, encoding={"t": {"_FillValue": -9999.0}}, zarr_format=zarr_format)
    assert visitor.texts(f"/preview/{path}/t", ".plot p") == ["3 1"]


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
    zarr.create_array(lab.store(f"{path}/scalar"), data=np.array(np.datetime64("2026-03-01")))
    assert rows("scalar") == ["value", "2026-03-01"]


def test_a_huge_array_is_shown_a_window_at_a_time(visitor, store, path):
    array = zarr.create_array(store, shape=(10**9,) * 3, chunks=(1, 64, 64), dtype="u2")
    array[7, -1, -1] = 3
    page = visitor.page(f"/preview/{path}", at=f"7,{10**9},{10**18}")
    assert text_of(page.select_one(".scale")) == "0 3"
    assert len(page.select("[type=range]")) == 3


@given(st.lists(st.tuples(st.integers(1, 10**12), st.integers(1, 3000)), max_size=5), st.data())
def test_a_window_is_bounded_wherever_it_lies(sizes, data):
    shape, chunks = [size for size, _ in sizes], [chunk for _, chunk in sizes]
    lengths = windows.fit(shape, chunks, 8, windows.for_numbers(shape, True))
    at = [data.draw(st.integers(0, size - 1)) for size in shape]
    axes = windows.place([""] * len(shape), shape, lengths, at)
    assert all(axis.start <= n < axis.stop for axis, n in zip(axes, at, strict=True))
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
    assert "index 0 to 3" in note("sound", numcodecs.Zstd().encode(bytes(4)))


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
