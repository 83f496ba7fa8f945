"""xarray's own `to_zarr`, on a dataset that others use too."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr
from xarray.backends import ZarrStore

from zarrbase import ConflictError

pytestmark = pytest.mark.databases("postgres")


def day(number, **attributes):
    variables = {name: (("time", "x"), np.full((1, 2), float(number))) for name in "ab"}
    return xr.Dataset(variables, {"time": [number], "x": [0, 1]}, attributes)


def days_in(store):
    found = xr.open_zarr(store, consolidated=False).load()
    assert (
        found.a[:, 0].values.tolist() == found.b[:, 1].values.tolist() == found.time.values.tolist()
    )
    return found.time.values.tolist()


def test_adding_a_variable_keeps_the_groups_annotations(working, store, lab, path, version):
    day(0, title="old").to_zarr(store, zarr_format=version)
    lab.attrs(path)["gain"] = np.float32(0.1)
    with working() as inner:
        xr.Dataset({"c": ("x", [1, 2])}, attrs={"title": "new"}).to_zarr(inner, mode="a")
    assert lab.attrs(path).asdict() == {"title": "new", "gain": np.float32(0.1)}
    zarr.open_group(store).attrs.put({"title": "only"})
    assert lab.attrs(path).asdict() == {"title": "only"}


def meanwhile(monkeypatch, method, action):
    """Do `action` once, just before xarray's writer first calls this method."""
    original = getattr(ZarrStore, method)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(ZarrStore, method, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(ZarrStore, method, interrupted)


@pytest.mark.parametrize(("step", "order"), [("set_attributes", [2, 1]), ("set_variables", [1, 2])])
def test_overlapping_appends_each_get_their_own_place(
    working, store, version, monkeypatch, step, order
):
    day(0).to_zarr(store, zarr_format=version, encoding={"time": {"chunks": (10,)}})
    with working() as inner:
        meanwhile(monkeypatch, step, lambda: day(2).to_zarr(inner, append_dim="time"))
        day(1).to_zarr(inner, append_dim="time")
    assert days_in(store) == [0, *order]


def test_a_refused_append_leaves_the_dataset_as_the_other_writer_made_it(
    working, store, ana, path, monkeypatch
):
    day(0, last=0).to_zarr(store)
    theirs = day(2, last=2)
    meanwhile(
        monkeypatch, "set_attributes", lambda: theirs.to_zarr(ana.store(path), append_dim="time")
    )
    with pytest.raises(ConflictError, match=ana.user), working() as inner:
        day(1, last=1, extra=1).assign_coords(x=[5, 6]).to_zarr(inner, append_dim="time")
    xr.testing.assert_identical(xr.open_zarr(store).isel(time=[1]).load(), theirs)
    assert days_in(store) == [0, 2]


def append_days(store, first, is_lazy):
    for number in range(first, first + 3):
        (day(number).chunk() if is_lazy else day(number)).to_zarr(
            store, append_dim="time", safe_chunks=False
        )


def test_eight_processes_append_at_once(store, eight):
    day(0).to_zarr(store, encoding={name: {"chunks": (10, 2)} for name in "ab"})
    list(eight.map(append_days, [store] * 8, range(1, 25, 3), [False, True] * 4))
    assert sorted(days_in(store)) == list(range(25))


def test_threads_that_share_a_store_append_at_once(store):
    day(0).to_zarr(store)
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: (together.wait(), append_days(store, n, False)), range(1, 13, 3)))
    assert sorted(days_in(store)) == list(range(13))


def test_variables_of_different_lengths_are_not_appended_to(store, lab):
    day(0).to_zarr(store)
    zarr.open_array(store, path="a").resize((2, 2))
    before = lab.history(store.path)
    with pytest.raises(ConflictError, match="a has 2, b has 1, time has 1"):
        day(1).to_zarr(store, append_dim="time")
    assert lab.history(store.path) == before


def test_adding_a_group_costs_the_same_however_many_siblings_it_has(proxy, http, path):
    store, costs = proxy.lab.store(path), []
    for number in range(6):
        proxy.reset()
        day(number).to_zarr(store, group=f"g{number}", mode="a")
        costs.append(proxy.received)
    assert costs[-1] < 1.2 * costs[1]
    members = http.get(f"/zarr/{path}/zarr.json").json()["consolidated_metadata"]["metadata"]
    assert len(members) == 6 * 5
    assert len(zarr.consolidate_metadata(store).members()) == 6
