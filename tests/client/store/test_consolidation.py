import json

import pytest
import zarr

from zarrbase.formats.metadata.consolidated import MOST_NODES

GROUP = {"zarr_format": 3, "node_type": "group"}
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def tree(store, zarr_format=3):
    root = zarr.create_group(store, zarr_format=zarr_format)
    root.create_group("g", attributes={"n": 1}).create_array("a", shape=(2,), dtype="i4")
    root.create_group("empty")
    return root


def walk(store, **options):
    members = zarr.open_group(store, mode="r", **options).members(max_depth=None)
    return {name: (getattr(node, "shape", None), dict(node.attrs)) for name, node in members}


@both_formats
def test_a_read_only_tree_opens_in_one_request(proxy, path, zarr_format):
    store = proxy.lab.store(path)
    tree(store, zarr_format)
    proxy.reset()
    found = walk(store)
    assert len(proxy.requests) == 1
    assert found == walk(store, use_consolidated=False)
    assert found.keys() == {"g", "g/a", "empty"}


@both_formats
def test_it_is_never_stale(store, http, zarr_format):
    root = tree(store, zarr_format)
    zarr.consolidate_metadata(store)
    root["g/a"].resize((5,))
    root.create_group("new")
    del root["empty"]
    assert walk(store) == {"g": (None, {"n": 1}), "g/a": ((5,), {}), "new": (None, {})}
    if zarr_format == 3:
        served = http.get(f"/zarr/{store.path}/zarr.json").json()["consolidated_metadata"][
            "metadata"
        ]
        assert (list(served), served["g/a"]["shape"]) == (["g/a", "g", "new"], [5])
        assert "consolidated_metadata" not in store.load_meta("zarr.json")
    else:
        served = http.get(f"/zarr/{store.path}/.zmetadata").json()["metadata"]
        assert served["g/a/.zarray"]["shape"] == [5]
        assert "empty/.zgroup" not in served


@both_formats
def test_a_writable_handle_sees_later_changes(store, zarr_format):
    root = tree(store, zarr_format)
    zarr.consolidate_metadata(store)
    handle = zarr.open_group(store)
    root.create_group("new")
    root["g/a"].resize((5,))
    handle["g/a"].attrs["x"] = 1
    assert "new" in handle
    assert root["g/a"].shape == (5,)


def test_a_consolidated_v3_group_opens_as_such_for_writing_after_an_edit(store):
    tree(store)
    zarr.consolidate_metadata(store)
    zarr.open_consolidated(store).attrs["x"] = 1
    assert zarr.open_consolidated(store)["g/a"].shape == (2,)


@both_formats
def test_an_array_that_zarr_cannot_open_does_not_close_its_group(store, zarr_format):
    tree(store, zarr_format)
    name, member = (".zarray", "dtype") if zarr_format == 2 else ("zarr.json", "data_type")
    store.store_meta(f"odd/{name}", store.load_meta(f"g/a/{name}") | {member: "from-the-future"})
    assert zarr.open_group(store, mode="r")["g/a"].shape == (2,)


def test_a_node_under_an_implicit_folder_is_still_reached(store):
    tree(store)
    store.store_meta("implicit/deep/zarr.json", GROUP | {"attributes": {"n": 2}})
    assert zarr.open_group(store, mode="r")["implicit/deep"].attrs["n"] == 2


def test_a_huge_tree_is_consolidated_in_its_parts(proxy, path):
    store = proxy.lab.store(path)
    tree(store)
    store.store_meta_many({f"empty/{n}/zarr.json": GROUP for n in range(MOST_NODES)})
    proxy.reset()
    root = zarr.open_consolidated(store, mode="r")
    assert proxy.received < 1000
    assert root["g"].metadata.consolidated_metadata.metadata.keys() == {"a"}
    assert root["empty/7"].path == "empty/7"


def test_a_null_member_is_replaced_and_not_repeated(store, http):
    store.store_meta("zarr.json", GROUP | {"consolidated_metadata": {"kind": "inline"}})
    store.store_meta("zarr.json", GROUP | {"consolidated_metadata": None})
    members = json.loads(http.get(f"/zarr/{store.path}/zarr.json").text, object_pairs_hook=list)
    assert [name for name, _ in members] == ["zarr_format", "node_type", "consolidated_metadata"]
