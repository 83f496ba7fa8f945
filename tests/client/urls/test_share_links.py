import fsspec
import httpx
import numpy as np
import pytest
import zarr

from tests.support.nodes import arrays
from tests.support.visitor import parsed, text_of
from zarrbase.formats.metadata.consolidated import MOST_NODES


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize("version", [2, 3])
def test_a_plain_folder_opens_as_a_group(lab, path, version):
    import xarray as xr

    for name in ("2026/my run", "http"):
        data = xr.Dataset({"t": ("x", [1, 2])})
        data.to_zarr(lab.store(f"{path}/{name}"), zarr_format=version)
    link = lab.share(path)
    for consolidated in (None, False):
        group = zarr.open_group(link, mode="r", use_consolidated=consolidated)
        assert sorted(dict(group.members(None))) == [
            "2026",
            "2026/my run",
            "2026/my run/t",
            "http",
            "http/t",
        ]
    assert xr.open_datatree(link, engine="zarr")["2026/my run"].t.values.tolist() == [1, 2]
    assert fsspec.filesystem("http").ls(f"{link}/2026", detail=False) == [f"{link}/2026/my run/"]
    for absent in ("none/zarr.json", "none/", "http/t/c/zarr.json", "http/t/c/9"):
        assert httpx.get(f"{link}/{absent}", trust_env=False).status_code == 404


@pytest.mark.slow
def test_a_tree_that_is_too_large_to_consolidate_is_listed(own_lab):
    arrays(own_lab.store("many"), {f"n{n}": {} for n in range(MOST_NODES + 1)})
    link = own_lab.share("many")
    assert len(fsspec.filesystem("http").ls(link)) == MOST_NODES + 1
    assert zarr.open_group(link, mode="r")[f"n{MOST_NODES}"][:].tolist() == [0, 0]


def test_a_browser_is_told_what_the_link_is(lab, path):
    zarr.create_array(lab.store(f"{path}/<b>a"), data=np.arange(3))
    link = lab.share(path)
    with httpx.Client(headers={"accept": "text/html"}, trust_env=False) as browser:
        inner = parsed(browser.get(link)).select_one("a.folder")
        page = parsed(browser.get(inner["href"]))
    assert (text_of(inner), text_of(page.h1), text_of(page.select_one(".badge"))) == (
        "<b>a",
        "<b>a",
        "array",
    )
    exec(page.select_one("details pre").text, found := {})
    assert found["data"][:].tolist() == [0, 1, 2]
