"""Three-way merges keep both sides' work, or change nothing and list every conflict."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import zarrbase
from tests.client.branches.conftest import append, days, opened
from tests.support.matrix import examples
from zarrbase import ConflictError

BOTH = pytest.mark.databases("sqlite", "postgres")


def sides(lab, path, name="fix"):
    lab.branch(path, name)
    return zarr.open(lab.store(path, branch=name)), zarr.open(lab.store(path))


def conflicts_of(lab, path, name="fix"):
    before = lab.history(path, limit=1)
    with pytest.raises(ConflictError) as raised:
        lab.merge(path, name)
    assert lab.history(path, limit=1) == before
    return raised.value.conflicts


@BOTH
def test_a_correction_and_an_append_in_the_same_chunk_both_survive(stack, path):
    lab = zarrbase.connect(stack.url, stack.token)
    days(0, 6).to_zarr(lab.store(path), encoding={"temp": {"chunks": (4, 2)}})
    side, main = sides(lab, path)
    side["temp"][5, 1:] = np.nan
    lab.attrs(f"{path}/temp", branch="fix")["gain"] = np.float32(0.5)
    append(lab.store(path), 6)
    main["temp"].attrs["units"] = "K"
    revision = lab.merge(path, "fix", message="Reviewed")
    expected = days(0, 7)
    expected.temp[5, 1:] = np.nan
    assert opened(lab.store(path)).equals(expected)
    assert opened(lab.store(path, branch="fix")).equals(expected)
    assert lab.search("gain = 0.5 and units = 'K'", under=path).count() == 1
    assert type(lab.attrs(f"{path}/temp")["gain"]) is np.float32
    event = lab.history(path)[0]
    assert (event.revision, event.before, event.merged) == (revision, revision - 1, "fix")
    assert lab.diff(path, branch="fix") == []
    lab.revert(event)
    assert opened(lab.store(path)).equals(days(0, 7))


@BOTH
def test_branches_that_wrote_different_regions_merge_at_once(lab, path):
    zarr.create_array(lab.store(path), shape=(4, 6), chunks=(2, 3), shards=(4, 6), dtype="u2")
    for row in range(4):
        sides(lab, path, f"row{row}")[0][row] = row + 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: lab.merge(path, f"row{row}"), range(4)))
    assert zarr.open_array(lab.store(path))[:].tolist() == [[n] * 6 for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(("prefer", "value"), [("branch", -1), ("main", -2)])
def test_a_conflict_lists_every_attribute_and_region_and_prefer_settles_them(
    lab, ana, clim, prefer, value
):
    side, _ = sides(lab, clim)
    main = zarr.open_group(ana.store(clim))
    side["temp"][0:2], main["temp"][1:3] = -1, -2
    side.attrs.update(a=-1, b=-1, same=0, mine=1)
    main.attrs.update(a=-2, b=-2, same=0, theirs=1)
    a, b, cells = conflicts_of(lab, clim)
    assert (a.attribute, b.attribute, a.author) == ("a", "b", ana.user)
    assert (cells.path, cells.regions) == (f"{clim}/temp", [np.s_[1:2, 0:4]])
    assert f"the cells [1:2, 0:4]; changed by {ana.user}" in cells.message
    lab.merge(clim, "fix", prefer=prefer)
    assert main["temp"][:4, 0].tolist() == [-1, value, -2, 300]
    assert dict(lab.attrs(clim)) == {"a": value, "b": value, "same": 0, "mine": 1, "theirs": 1}


@pytest.mark.parametrize(("prefer", "last"), [("branch", [10, 11]), ("main", [6])])
def test_two_appends_conflict_and_are_never_mixed(lab, clim, prefer, last):
    lab.branch(clim, "fix")
    days(10, 2).to_zarr(lab.store(clim, branch="fix"), append_dim="time")
    append(lab.store(clim), 6)
    assert [c.kind for c in conflicts_of(lab, clim)] == ["shape", "shape"]
    lab.merge(clim, "fix", prefer=prefer)
    assert opened(lab.store(clim)).equals(days(0, 12).sel(time=[*range(6), *last]))


@BOTH
def test_a_branch_takes_in_the_main_line_and_keeps_its_own_work(lab, clim):
    side, main = sides(lab, clim)
    side["temp"][4] = -1
    del side["x"]
    before = lab.revision()
    append(lab.store(clim), 6)
    with lab.transaction(clim, branch="fix") as store:
        zarr.open_array(store, path="temp")[0] = -5
        lab.update_branch(clim, "fix")
    assert side["temp"][:, 0].tolist() == [-5, 100, 200, 300, -1, 500, 600]
    assert opened(lab.store(clim)).equals(days(0, 7))
    assert opened(lab.store(clim, branch="fix", as_of=before)).sizes["time"] == 6
    assert [(c.path[len(clim) :], c.kind) for c in lab.diff(clim, branch="fix")] == [
        ("/temp", "written"),
        ("/x", "deleted"),
    ]
    main["temp"][4, 0] = 3
    with pytest.raises(ConflictError, match=r"\[4:5, 0:1\]"):
        lab.update_branch(clim, "fix")
    lab.update_branch(clim, "fix", prefer="branch")
    lab.merge(clim, "fix")
    assert (main["temp"][4, 0], "x" in main) == (-1, False)
    assert lab.trash(clim)[0].path == f"{clim}/x"


@BOTH
@pytest.mark.parametrize("prefer", ["branch", "main"])
@pytest.mark.parametrize("remover", ["branch", "main"])
@pytest.mark.parametrize("how", ["delete", "overwrite"])
def test_a_write_conflicts_with_the_removal_of_its_array(lab, clim, prefer, remover, how):
    groups = dict(zip(("branch", "main"), sides(lab, clim), strict=True))
    groups["main" if remover == "branch" else "branch"]["temp"][0] = -1
    if how == "delete":
        del groups[remover]["temp"]
    else:
        groups[remover].create_array("temp", data=np.ones(2), overwrite=True)
    assert [(c.path, c.kind) for c in conflicts_of(lab, clim)] == [(f"{clim}/temp", "node")]
    lab.merge(clim, "fix", prefer=prefer)
    found = groups["main"].get("temp")
    if prefer != remover:
        assert found[:2, 0].tolist() == [-1, 100]
    else:
        assert found is None if how == "delete" else found[:].tolist() == [1, 1]
        assert lab.usage(f"{clim}/temp").keys == (0 if how == "delete" else 2)


def test_arrays_that_both_sides_created_join_only_if_they_are_alike(lab, clim):
    for n, group in enumerate(sides(lab, clim)):
        group.create_array("same", shape=(4,), dtype="i2", attributes={f"n{n}": n})[n] = 5
        group.create_array("other", shape=(4 + n,), dtype="i2")
    assert [c.path for c in conflicts_of(lab, clim)] == [f"{clim}/other"]
    lab.merge(clim, "fix", prefer="branch")
    assert (group["same"][:].tolist(), group["other"].shape) == ([5, 5, 0, 0], (4,))
    assert dict(group["same"].attrs) == {"n0": 0, "n1": 1}


def test_a_new_variable_is_not_left_shorter_than_the_appended_ones(lab, clim):
    lab.branch(clim, "fix")
    days(0, 6).rename(temp="rain").to_zarr(lab.store(clim, branch="fix"), mode="a")
    append(lab.store(clim), 6)
    [conflict] = conflicts_of(lab, clim)
    assert "rain: its dimension time would be 6 long, and 7" in conflict.message
    lab.merge(clim, "fix", prefer="branch")
    assert np.isnan(opened(lab.store(clim)).rain[:, 0]).values.tolist() == [False] * 6 + [True]


def test_prefer_never_pads_a_dataset_that_one_side_cut_short(lab, clim):
    side, _ = sides(lab, clim)
    side["temp"].resize((4, 4))
    side["time"].resize((4,))
    days(0, 6).rename(temp="rain").to_zarr(lab.store(clim), mode="a")
    with pytest.raises(ConflictError, match="Resize those variables"):
        lab.merge(clim, "fix", prefer="branch")


def test_a_merge_puts_nothing_under_a_group_that_is_gone(lab, clim):
    sides(lab, f"{clim}/temp")[0][0] = -1
    lab.delete(clim, recursive=True)
    with pytest.raises(ConflictError, match=f"the group {clim} above it"):
        lab.merge(f"{clim}/temp", "fix", prefer="branch")
    lab.restore(clim)
    lab.merge(f"{clim}/temp", "fix")
    assert opened(lab.store(clim)).temp[0, 0] == -1


def test_large_documents_merge_and_reach_the_feed(lab, path):
    zarr.create_array(lab.store(path), data=np.arange(2), attributes={"text": "x" * (3 << 20)})
    for n, array in enumerate(sides(lab, path)):
        array[n], array.attrs[f"n{n}"] = -1, n
    feed = lab.watch(path, timeout=0)
    lab.merge(path, "fix")
    assert (array[:].tolist(), lab.attrs(path)["n0"]) == ([-1, -1], 0)
    assert [change.kind for change in feed] == ["added", "written"]


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.array(["a", "bb", "é"], "T"), {}),
        (np.array(["a", "bb", "é"], "T"), {"zarr_format": 2}),
        (np.array([np.nan, -0.0, 0.0], ">f8"), {"zarr_format": 2, "order": "F"}),
        (np.array(["NaT", "2026-01-01", "2026-01-02"], "M8[s]"), {}),
        (np.array([(1, 2.0), (3, np.nan), (4, 5.0)], "i2,f4"), {}),
        (np.array([1, 2, 3]), {"chunks": [[2], [1, 2]]}),
    ],
)
def test_cells_of_any_type_merge(lab, path, values, options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(lab.store(path), data=values[np.zeros((2, 3), int)], **options)
        side, main = sides(lab, path)
        side[0, 1:2], main[1, 2:] = values[1:2], values[2:]
        lab.merge(path, "fix")
        assert repr(main[:].tolist()) == repr(values[np.array([[0, 1, 0], [0, 0, 2]])].tolist())


def test_a_chunk_that_the_server_cannot_decode_conflicts_whole(lab, path):
    store = lab.store(path)
    zarr.create_array(store, shape=(4,), chunks=(2,), dtype="u1", zarr_format=2)
    store.store_meta(".zarray", store.load_meta(".zarray") | {"compressor": {"id": "pickle"}})
    lab.branch(path, "fix")
    for own, value in ((store, b"main"), (lab.store(path, branch="fix"), b"side")):
        own.store_bytes("1", value)
        own.store_bytes("notes.txt", value)
    cells, key = conflicts_of(lab, path)
    assert (cells.regions, key.kind) == ([(slice(2, 4),)], "key")
    assert "cannot decode" in cells.message
    lab.merge(path, "fix", prefer="branch")
    assert store.load_bytes("1") == store.load_bytes("notes.txt") == b"side"


ENDS = st.builds(
    lambda start, length: slice(start, start + length), st.integers(0, 5), st.integers(1, 4)
)
WRITES = st.lists(st.tuples(st.tuples(ENDS, ENDS), st.integers(0, 2)), max_size=2)
SHAPES = st.sampled_from([None, None, None, (1, 5), (2, 4), (3, 5), (4, 4), (4, 6), (6, 5), (7, 6)])


@pytest.mark.parametrize("layout", [{"chunks": (3, 2)}, {"chunks": (1, 2), "shards": (3, 4)}])
@settings(max_examples=examples(60))
@given(st.tuples(SHAPES, WRITES), st.tuples(SHAPES, WRITES), st.sampled_from(["branch", "main"]))
@example((None, [(np.s_[4:5, :], 2)]), ((2, 5), []), "branch")
@example(((2, 5), []), (None, [(np.s_[2:3, :], 2)]), "main")
@pytest.mark.sampled(1)
def test_a_merge_gives_what_numpy_gives(lab, layout, mine, theirs, prefer):
    def padded(values):
        return np.pad(values, [(0, 7 - n) for n in values.shape])

    def inside(shape):
        return padded(np.ones(shape, bool))

    path, start = secrets.token_hex(6), np.arange(25).reshape(5, 5) % 3
    zarr.create_array(lab.store(path), data=start, **layout)
    arrays = dict(zip(("branch", "main"), sides(lab, path), strict=True))
    for array, (shape, writes) in zip(arrays.values(), (mine, theirs), strict=True):
        array.resize(shape or start.shape)
        for region, value in writes:
            array[region] = value
    values = {name: padded(array[:]) for name, array in arrays.items()}
    base, shapes = padded(start), {name: array.shape for name, array in arrays.items()}
    changed = {n: (values[n] != base) & inside(shapes[n]) & inside(start.shape) for n in arrays}
    resized = [name for name in arrays if shapes[name] != start.shape]
    is_cut = any((changed[n] & ~inside(shapes[r])).any() for n in arrays for r in resized)
    is_same = shapes["branch"] == shapes["main"] and (values["branch"] == values["main"]).all()
    is_shape_conflict = is_cut or (len(resized) == 2 and not is_same)
    keeper = prefer if is_shape_conflict or len(resized) != 1 else resized[0]
    shared = inside(shapes["branch"]) & inside(shapes["main"])
    both = changed["branch"] & changed["main"] & (values["branch"] != values["main"])
    expected = values[keeper]
    for name in sorted(arrays, key=prefer.__eq__):
        expected = np.where(changed[name] & shared, values[name], expected)
    if is_shape_conflict or both.any():
        listed = np.zeros_like(both)
        for region in (r for c in conflicts_of(lab, path) for r in c.regions or ()):
            listed[region] = True
        assert listed[both].all()
    lab.merge(path, "fix", prefer=prefer if is_shape_conflict or both.any() or is_same else None)
    merged = zarr.open_array(lab.store(path))
    assert merged.shape == shapes[keeper]
    merged.resize((7, 7))
    assert merged[:].tolist() == expected.tolist()
