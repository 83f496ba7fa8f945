"""`zarrbase.to_zarr` stores what it is given, or refuses by name."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.support.matrix import examples
from tests.support.stores import contents
from zarrbase import InvalidError

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")

PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}


def series(values, attrs=None, **encoding):
    return xr.Dataset({"v": xr.Variable("t", values, attrs, encoding)})


def times(*texts):
    return np.array(texts, "M8[ns]")


def dates(calendar, start):
    return xr.date_range(start, periods=1, calendar=calendar, use_cftime=True).values


def opened(store, **options):
    return xr.open_dataset(store, engine="zarrbase", **options).load()


REFUSED = {
    "hours into days": (series(times("2026-01-01")), series(times("2026-01-01T06:00"))),
    "a duration": (
        series(np.array([1], "m8[D]").astype("m8[ns]")),
        series(np.array([6], "m8[ns]")),
    ),
    "a calendar": (series(dates("noleap", "2024-01-01")), series(dates("360_day", "2024-02-30"))),
    "a leap day": (series(dates("noleap", "2024-01-01")), series(times("2024-02-29"))),
    "a fraction": (series([1]), series([1.5])),
    "NaN": (series([1]), series([np.nan])),
    "an overflow": (series(np.int8([1])), series([300])),
    "a sign": (series(np.uint8([1])), series([-1])),
    "digits of a float": (series(np.float32([1])), series([0.1])),
    "digits of an integer": (series([1.0]), series([2**53 + 1])),
    "an imaginary part": (series([1.0]), series([1j])),
    "a number as a flag": (series([True]), series([2])),
    "the range of packing": (series([280.0], **PACKED), series([1000.0])),
    "the fill value": (series([1.0], _FillValue=-9999.0), series([-9999.0])),
    "longer text": (series(["ab"]), series(["abc"])),
    "longer objects": (series(["ab"]), series(np.array(["abc"], object))),
    "longer bytes": (series([b"ab"]), series([b"abc"])),
    "units": (series([1.0], {"units": "K"}), series([1.0], {"units": "degC"})),
}
KEPT = {
    "whole days": (series(times("2026-01-01")), series(times("2026-01-03"))),
    "hours in float days": (
        series(times("2026-01-01"), units="days since 2026-01-01", dtype="f8"),
        series(times("2026-01-01T06:00", "NaT")),
    ),
    "a calendar": (series(dates("noleap", "2024-01-01")), series(dates("noleap", "2024-03-01"))),
    "whole floats": (series([1]), series([2.0])),
    "small integers": (series(np.int8([1])), series([100])),
    "packed": (series([280.0], **PACKED), series([281.5, np.nan])),
    "masked": (series([1.0], _FillValue=-9999.0), series([np.nan, 2])),
    "missing_value": (series([1.0], missing_value=-9.0), series([np.nan, 2])),
    "encoded text": (series(["abc"], dtype="S1"), series(np.array(["x"], object))),
    "shorter text": (series(["abc"]), series(["d"])),
    "any text": (series(np.array(["a"], object)), series(["longer"])),
    "letters": (series([b"a"]), series([b"b", b"c"])),
}


@pytest.mark.parametrize("version", [3, 2])
@pytest.mark.parametrize("case", REFUSED)
def test_an_append_that_would_change_values_is_refused(store, case, version):
    first, later = REFUSED[case]
    zarrbase.to_zarr(first, store, zarr_format=version)
    before = contents(store)
    with pytest.raises(InvalidError, match="the variable v "):
        zarrbase.to_zarr(later, store, append_dim="t")
    assert contents(store) == before


@pytest.mark.parametrize("version", [3, 2])
@pytest.mark.parametrize("case", KEPT)
def test_an_append_that_fits_is_stored(store, case, version):
    first, later = KEPT[case]
    zarrbase.to_zarr(first, store, zarr_format=version)
    zarrbase.to_zarr(later, store, append_dim="t")
    np.testing.assert_array_equal(opened(store).v[1:], later.v)


def test_a_time_coordinate_is_refused_with_what_it_would_become(store):
    zarrbase.to_zarr(xr.Dataset(coords={"time": times("2026-01-01")}), store)
    later = xr.Dataset(coords={"time": times("2026-01-01T06:00")})
    with pytest.raises(InvalidError, match=r"time .*days since.* would read back as 2026-01-07"):
        zarrbase.to_zarr(later, store, append_dim="time")


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "a"},
        {"mode": "r+"},
        {"region": {"t": slice(0, 6)}},
        {"append_dim": "t", "compute": False},
    ],
)
def test_lazy_values_are_checked_before_any_is_stored(store, options):
    zarrbase.to_zarr(series(np.full(6, 280.0), **PACKED).chunk(t=1), store)
    before = contents(store)
    with pytest.raises(InvalidError, match=r"1000\.0 would read back as"):
        zarrbase.to_zarr(series([281.0] * 5 + [1000]).chunk(t=1), store, **options)
    assert contents(store) == before


def test_trees_and_transactions_are_checked(lab, store, path):
    zarrbase.to_zarr(xr.DataTree.from_dict({"a/b": series([1])}), store)
    with lab.transaction(path) as inner, pytest.raises(InvalidError, match="variable a/b/v "):
        zarrbase.to_zarr(xr.DataTree.from_dict({"a/b": series([1.5])}), inner, mode="a")
    assert opened(store, group="a/b").v[0] == 1


@pytest.mark.parametrize(
    "data",
    [
        series([1000.0], **PACKED),
        series([300], dtype="i1"),
        series(np.array(["a", None])),
        *(
            series(times("2000-01-01", late), dtype="i4", units="seconds since 1970-01-01")
            for late in ("2040-01-01", "NaT")
        ),
    ],
)
def test_a_new_variable_must_fit_the_encoding_that_it_brings(store, data):
    with pytest.raises(InvalidError, match="would read back as"):
        zarrbase.to_zarr(data.chunk(), store)
    assert contents(store) == {}


@settings(max_examples=examples(20))
@given(value=st.floats(-100, 700), scale=st.sampled_from([0.01, np.float32(0.01)]))
def test_packed_values_move_by_half_a_step_at_most(lab, path, value, scale):
    store = lab.store(path)
    zarrbase.to_zarr(series([280.0], **PACKED | {"scale_factor": scale}), store, mode="w")
    try:
        zarrbase.to_zarr(series([value]), store, append_dim="t")
    except InvalidError:
        assert abs(value - 280) > 327.6
    else:
        assert abs(opened(store).v[1] - value) < 0.0051


DAY = xr.Dataset({"v": (("t", "x"), [[1, 2]])}, {"x": [10, 20], "lat": ("x", [1.0, 2.0])})
FLIPPED = DAY.assign_coords(x=[20, 10])


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (FLIPPED, {"append_dim": "t"}, "coordinate x differs"),
        (FLIPPED, {"append_dim": "t", "mode": "a-"}, "coordinate x differs"),
        (FLIPPED.rename(v="w"), {"mode": "a"}, "coordinate x differs"),
        (FLIPPED, {"region": {"x": slice(None)}}, "coordinate x differs"),
        (DAY.assign_coords(lat=DAY.lat + 1), {"append_dim": "t"}, "coordinate lat differs"),
        (DAY.assign(w=DAY.v), {"append_dim": "t"}, "stored dataset lacks the variable w"),
        (DAY.rename(v="w"), {"append_dim": "t"}, "appended dataset lacks the variable v"),
    ],
)
def test_stored_values_keep_their_labels_and_stay_in_step(store, data, options, cause):
    zarrbase.to_zarr(DAY, store)
    with pytest.raises(InvalidError, match=cause):
        zarrbase.to_zarr(data, store, **options)
    zarrbase.to_zarr(DAY, store, append_dim="t")
    zarrbase.to_zarr(xr.Dataset(coords={"x": [30, 40]}), store, mode="a")


def test_an_imported_file_with_letters_is_appended_to(store, tmp_path):
    xr.Dataset({"v": ("t", [1.0]), "name": ("s", [b"abc"])}).to_netcdf(file := tmp_path / "f.nc")
    zarrbase.import_data(file, store)
    zarrbase.to_zarr(xr.load_dataset(file), store, append_dim="t")
    assert (opened(store).sizes["t"], opened(store).name.item()) == (2, b"abc")


@pytest.mark.parametrize(
    ("values", "coding"),
    [
        (np.int16([1, 2, 3]), {"scale_factor": np.float32(0.001), "add_offset": np.float32(1e5)}),
        (np.int32([123456789]), {"scale_factor": np.float32(1e-7)}),
        (np.int64([2**60 + 1]), {"_Unsigned": "true", "_FillValue": -1}),
        (np.array([np.nan, 3]), {"units": "days since 1850-01-01", "calendar": "noleap"}),
    ],
)
def test_undecoded_values_are_appended_exactly_or_refused(store, values, coding):
    zarrbase.to_zarr(series(values, coding), store)
    if "scale_factor" in coding:
        zarrbase.to_zarr(series(values, coding), store, append_dim="t")
        assert opened(store, decode_cf=False).v.values.tolist() == values.tolist() * 2
    else:
        with pytest.raises(InvalidError, match="undecoded value"):
            zarrbase.to_zarr(series(values, coding), store, append_dim="t")


@pytest.mark.parametrize("version", [3, 2])
def test_single_letters_stay_apart(store, version):
    data = xr.Dataset({"bases": (("read", "place"), [[b"A", b"C"]])}, {"read": [b"r"]})
    zarrbase.to_zarr(data, store, zarr_format=version)
    xr.testing.assert_identical(opened(store), data)
    xr.testing.assert_identical(xr.open_zarr(store, consolidated=False).load(), data)


def varied():
    return xr.Dataset(
        {
            "packed": xr.Variable("t", [280.5, np.nan], {"units": "K"}, PACKED),
            "masked": xr.Variable("t", np.float32([1, np.nan]), {}, {"_FillValue": -9999}),
            "plain": ("t", [1.0, np.nan]),
            "count": ("t", [0, 2**62 + 1]),
            "name": ("t", np.array(["a", ""], object)),
            "code": ("t", [b"ab", b"c"]),
        },
        {"t": times("2026-01-01", "2026-01-02")},
    )


@pytest.mark.parametrize("engine", ["zarrbase", "zarr"])
@pytest.mark.parametrize(("source", "target"), [(2, None), (2, 2), (3, 2), (3, 3)])
def test_a_dataset_is_copied_between_formats(lab, store, path, source, target, engine):
    zarrbase.to_zarr(varied(), store, zarr_format=source)
    data = xr.open_dataset(store, engine=engine, consolidated=False, chunks={})
    zarrbase.to_zarr(data, copy := lab.store(f"{path}-copy"), zarr_format=target)
    xr.testing.assert_identical(opened(copy), varied())


@pytest.mark.parametrize("version", [3, 2])
@pytest.mark.parametrize("raw", ["mask_and_scale", "decode_times", "decode_cf"])
@pytest.mark.parametrize("engine", ["zarrbase", "zarr"])
def test_undecoded_data_is_written_back(lab, store, path, version, raw, engine):
    zarrbase.to_zarr(varied(), store, zarr_format=version)
    data = xr.open_dataset(store, engine=engine, consolidated=False, **{raw: False}).load()
    zarrbase.to_zarr(data, copy := lab.store(f"{path}-copy"))
    zarrbase.to_zarr(data, store, mode="a")
    zarrbase.to_zarr(data, copy, append_dim="t")
    xr.testing.assert_identical(opened(store), varied())
    xr.testing.assert_identical(opened(copy), xr.concat([varied()] * 2, "t"))


def test_undecoded_data_with_other_packing_is_converted(store):
    zarrbase.to_zarr(series([280.0], **PACKED), store)
    zarrbase.to_zarr(series(np.int16([563]), {"scale_factor": 0.5}), store, append_dim="t")
    assert opened(store).v.values.tolist() == [280, 281.5]


def test_large_masked_integers_are_written_back_exactly(store):
    data = series([2**62 + 1, -1], {"_FillValue": -1})
    zarrbase.to_zarr(data, store)
    zarrbase.to_zarr(data, store, append_dim="t")
    assert opened(store, mask_and_scale=False).v.values.tolist() == [2**62 + 1, -1] * 2
