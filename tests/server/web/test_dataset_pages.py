import base64
import io
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

from tests.conftest import new_user
from tests.support.images import ome_image
from tests.support.visitor import Visitor, hidden, parsed, text_of


def climate(store, **options):
    coordinates = {"time": xr.date_range("2026-03-01", periods=4), "lat": [40.0, 50.0]}
    values = ("time", "lat", "lon"), np.full((4, 2, 3), 250.28), {"units": "K"}
    attributes = {"title": "Warmth", "authors": ["Lab A", "Lab B"]}
    data = xr.Dataset({"t": values}, coordinates | {"lon": [170, 180, 190]}, attributes)
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
    data.to_zarr(store, encoding={"t": packing}, **options)


def test_a_dataset_has_its_summary_extents_citation_and_branches(visitor, lab, store, path):
    lab.tag("", f"before-{path}")
    climate(store)
    tag = lab.tag(path, "v1")
    lab.attrs(path)["title"] = "Later"
    lab.branch(path, "fix")
    lab.wait_for_index()
    page = visitor.page(f"/browse/{path}")
    rows = list(map(text_of, page.select(".summary tr")))
    assert (rows[0], rows[-2:]) == (
        "Dimensions (lat: 2, lon: 3, time: 4)",
        ["Data variables", "t (time, lat, lon) int16, packed [K]"],
    )
    assert visitor.get(f"/ends/{path}/time").text == "2026-03-01, 2026-03-02, …, 2026-03-04"
    assert list(map(text_of, page.select(".columns dd")))[:3] == [
        *("2026-03-01 to 2026-03-04", "40 to 50", "170 east to -170, across the date line")
    ]
    [citation] = page.select(".citation")
    words, url = citation.pre.text.rsplit(" ", 1)
    assert words == f"Lab A, Lab B ({tag.time.year}). Warmth (version v1) [Data set]."
    assert url == f"{lab.node(path).url}/@as_of=v1"
    link = parsed(visitor.submit(f"/link/{path}", **hidden(citation))).select_one(".secret pre")
    assert xr.open_zarr(link.text).title == "Warmth"
    assert page.select_one("#branches a")["href"] == f"/branch/{path}?name=fix"
    lab.untag("", f"before-{path}")


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_a_branch_shows_where_it_differs_and_merges_only_what_was_shown(visitor, lab, store, path):
    main = zarr.create_array(store, data=np.ones((6, 3, 4)), chunks=(3, 3, 4))
    lab.branch(path, "fix")
    own = zarr.open_array(lab.store(path, branch="fix"))
    own[4, 1, 2] = 5
    url = f"/branch/{path}?name=fix"
    page = visitor.page(url)
    before, after = visitor.page(page.select_one(".comparison")["data-load"])(
        "div", recursive=False
    )
    assert [text_of(side.h3) for side in (before, after)] == ["Before axis 0 4", "After axis 0 4"]
    assert text_of(before.figcaption) == text_of(after.figcaption) == f"{path} 1 5"
    assert before.img["src"] != after.img["src"]
    own.attrs["late"] = 1
    refused = visitor.submit(url, **hidden(page.select_one("main form")))
    assert (refused.status_code, "since you looked" in refused.text) == (409, True)
    main[4, 1, 2] = 7
    refused = parsed(visitor.submit(url, **hidden(parsed(refused).select_one("main form"))))
    assert "the cells [4:5, 1:2, 2:3]" in text_of(refused.select_one(".problem"))
    main.attrs["late"] = 2
    form = hidden(refused.select_one("form.buttons")) | {"prefer": "branch"}
    refused = parsed(visitor.submit(url, **form))
    assert "2 conflicts" in text_of(refused.select_one(".problem"))
    form = hidden(refused.select_one("form.buttons")) | {"prefer": "branch"}
    assert [visitor.submit(url, **form).status_code for _ in "ab"] == [303, 303]
    assert (main[4, 1, 2], "no changes" in visitor.page(url).text) == (5, True)
    zarr.open_array(lab.store(path, branch="fix")).append(np.ones((1, 3, 4)))
    page = visitor.page(url)
    assert "This part is new" in visitor.page(page.select_one(".comparison")["data-load"]).text
    visitor.submit(url, **hidden(page.select("main form")[1]))
    assert lab.branches(path) == []


def test_a_branch_shows_nodes_that_were_added_deleted_or_annotated(visitor, lab, store, path):
    climate(store)
    lab.branch(path, "fix")
    group = zarr.open_group(lab.store(path, branch="fix"))
    group.attrs["title"] = "Other"
    group.create_array("new", data=np.eye(3))
    del group["t"]
    page = visitor.page(f"/branch/{path}?name=fix")
    assert list(map(text_of, page.select(".what"))) == ["title", "created", "written", "deleted"]
    pictures = visitor.page(page.select_one(".comparison")["data-load"])
    assert ("This part is new" in pictures.text, len(pictures("img"))) == (True, 1)


@pytest.mark.databases("sqlite", "postgres")
def test_a_thumbnail_is_kept_until_its_dataset_changes(server, visitor, lab, path):
    def source(who=visitor):
        return who.page("/search", under=f"{path}/a", layout="gallery").select_one("li img")["src"]

    def brighter_half(data):
        light = np.asarray(Image.open(io.BytesIO(data)).convert("L"), float)
        return "top" if light[0].mean() > light[-1].mean() else "bottom"

    array = zarr.create_array(lab.store(f"{path}/a"), data=np.array([[9] * 4, [1] * 4]))
    drawn = visitor.get(url := source()).content
    zarr.create_array(lab.store(f"{path}/ab"), data=np.ones(2))
    assert (brighter_half(drawn), base64.b64decode(source().partition(",")[2])) == ("top", drawn)
    with Visitor(server.url, new_user(lab, {f"{path}/ab": "read"}).endpoint.token) as other:
        assert other.get(url).status_code == 403
        assert other.texts("/recent", ".gallery b") == [f"{path}/ab"]
    array[1] = 99
    assert (source(), brighter_half(visitor.get(url).content)) == (url, "bottom")
    lab.delete(f"{path}/a")
    assert visitor.get(url).status_code == 204


def test_every_snippet_runs_lazily_and_decodes(visitor, server, lab, path, tmp_path):
    folder = f'{path}/it\'s "$(touch x)" #?'
    climate(lab.store(f"{folder}/v3"))
    climate(lab.store(f"{folder}/v2"), zarr_format=2)
    for version in ("0.4", "0.5"):
        ome_image(lab.store(f"{folder}/{version}"), version)
    zarr.create_array(lab.store(f"{folder}/huge"), shape=(10**6,) * 3, chunks=(9,) * 3, dtype="f8")
    months = {"time": ("time", [1], {"units": "months since 2000-01"})}
    xr.Dataset({"v": ("time", [5])}, months).to_zarr(lab.store(f"{folder}/months"))
    zarr.create_group(lab.store(folder))
    odd = {"_FillValue": "NaN", "coordinates": ["lat"]}
    zarr.create_group(lab.store(f"{folder}/odd")).create_array(
        "a", data=np.ones(2), dimension_names=["x"], attributes=odd
    )
    checks = {
        "v3": "float(data.t[0, 0, 0].round(2)) == 250.28",
        "v2/t": "float(data.sel(lat=40, time='2026-03-02')[0].round(2)) == 250.28",
        "v3/time": "data.dtype.kind == 'M'",
        "0.4": "data.isel(c=0, z=1, y=0, x=0) == 10",
        "0.5": "data.sizes['x'] == 4000",
        "huge": "data[5, 5, :3].sum() == 0",
        "months": "data.time[0] == 1",
        "months/v": "data[0] == 5",
        "odd": "'a' in group",
        "odd/a": "data[0] == 1",
        "": "'huge' in group",
    }
    code, shell = [], []
    for name, check in checks.items():
        page = visitor.page(f"/browse/{quote(folder)}/{name}")
        *python, curl = (pre.text for pre in page.select(".snippets pre"))
        code += [*python, f"assert {check}, {name!r}"]
        shell.append(curl)
    programs = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"env": server.environment | programs, "cwd": tmp_path, "text": True}
    subprocess.run([sys.executable, "-c", "\n".join(code)], check=True, **options)
    printed = subprocess.check_output(["sh", "-c", "\n".join(shell[:2])], **options)
    assert ('"node_type"' in printed, '"compressor"' in printed) == (True, True)
    assert not list(tmp_path.iterdir())
