"""URLs whose data never changes, and tags of one name on nested folders."""

import httpx
import pytest
import xarray as xr
import zarr

from tests.client.branches.conftest import append, days, opened
from zarrbase import ConflictError, InvalidError


def test_a_link_to_a_tag_shows_the_same_data_for_good(own_lab):
    lab = own_lab
    days(0, 6).to_zarr(lab.store("clim"))
    lab.tag("clim", "v1")
    append(lab.store("clim"), 6)
    url = lab.share("clim", as_of="v1")
    lab.tag("clim", "v2")
    lab.delete("clim", recursive=True)
    lab.gc(retention=0)
    assert xr.open_zarr(url).load().equals(days(0, 6))
    with httpx.Client(trust_env=False) as browser:
        control = browser.get(f"{url}/temp/c/0/0").headers["cache-control"]
        assert control == "public, max-age=31536000, immutable"
        for rest in ("zarr.json?as_of=v2", "@as_of=v2/zarr.json"):
            assert browser.get(f"{url}/{rest}").status_code == 400
        brief = browser.get(f"{lab.share('clim', as_of='v2', expires='1min')}/zarr.json")
        assert 0 < int(brief.headers["cache-control"].split("=")[1].split(",")[0]) <= 60
    with pytest.raises(ConflictError, match="a share link shows the tag"):
        lab.untag("clim", "v1")
    assert lab.revoke_token(lab.links("clim")[0].id).tag == "v1"
    lab.untag("clim", "v1")
    for version, text in ((lab.revision(), "tag it first"), ("v1", "no tag")):
        with pytest.raises(InvalidError, match=text):
            lab.share("clim", as_of=version)


def test_a_url_takes_a_version_or_a_branch_in_its_path(lab, clim, http):
    lab.tag(f"{clim}/temp", "v1")
    append(lab.store(clim), 6)
    lab.tag(clim, "v1")
    lab.branch(clim, "ana/fix")
    append(lab.store(clim), 7)
    options = {"storage_options": {"headers": {"Authorization": http.headers["authorization"]}}}
    base = f"{lab.url}/zarr/{clim}"
    assert xr.open_zarr(f"{base}/@as_of=v1", **options).load().equals(days(0, 7))
    assert zarr.open_array(f"{base}/temp/@as_of=v1", mode="r", **options).shape == (6, 4)
    assert http.put(f"{base}/@branch=ana%2Ffix/note", content=b"x").status_code == 204
    assert lab.store(clim, branch="ana/fix").load_bytes("note") == b"x"
    assert [http.get(f"{base}/{r}note").status_code for r in ("@branch=ana%2Ffix/", "")] == [
        200,
        404,
    ]
    assert http.put(f"{base}/@as_of=v1/note", content=b"x").status_code == 400
    assert http.get(f"{base}/@as_of=v9/zarr.json").status_code == 400


def test_a_folder_may_have_the_tag_of_a_dataset_inside_it_which_keeps_its_own(lab, path):
    days(0).to_zarr(lab.store(f"{path}/a"))
    days(0).to_zarr(lab.store(f"{path}/b"))
    lab.tag(f"{path}/a", "v1")
    append(lab.store(f"{path}/a"), 1)
    lab.tag(path, "v1")
    assert opened(lab.store(f"{path}/a", as_of="v1")).sizes["time"] == 1
    assert zarr.open_array(lab.store(path, as_of="v1"), path="a/time", mode="r").shape == (2,)
    append(lab.store(f"{path}/b"), 1)
    with pytest.raises(ConflictError, match="never moves"):
        lab.tag(f"{path}/b", "v1")
