"""TIFF files as OME-Zarr."""

import secrets

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

import zarrbase
from tests.support.archives import linked_keys
from zarrbase import InvalidError


def pixels(*shape, dtype="u2"):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


def image_at(store, path=""):
    """Return the validated metadata of an image, and its levels."""
    from ome_zarr_models.v05 import Image

    group = zarr.open_group(store, path=path, mode="r")
    Image.from_zarr(group)
    [scales] = (ome := group.attrs["ome"])["multiscales"]
    return ome, scales, [group[level["path"]][...] for level in scales["datasets"]]


@given(
    st.sampled_from(["YX", "ZYX", "CZYX", "ZCTYX", "YXS", "SYX", "TYXS", "CYXS", "CSYX"]),
    st.sampled_from([{}, {"tile": (16, 32)}, {"rowsperstrip": 7}, {"rowsperstrip": 10}]),
    st.sampled_from([None, None, "zlib", "zstd", "lzw"]),
    st.sampled_from(["u1", ">u2", "f4"]),
    st.booleans(),
)
def test_pixels_are_equal(tmp_path, lab, path, axes, layout, compression, dtype, link):
    lengths = {"T": 2, "C": 2, "Z": 5, "S": 3, "Y": 20, "X": 37}
    data, name = pixels(*(lengths[a] for a in axes), dtype=dtype), secrets.token_hex(4)
    colour = {"photometric": "minisblack"}
    if "S" in axes:
        colour = {"photometric": "rgb", "planarconfig": "contig" if axes[-1] == "S" else "separate"}
    file = tmp_path / f"{name}.ome.tif"
    tifffile.imwrite(
        file, data, compression=compression, metadata={"axes": axes}, **layout, **colour
    )
    report = zarrbase.import_data(file, store := lab.store(f"{path}/{name}"), link=link)
    _, scales, [found] = image_at(store)
    order = [axes.index(a) for a in "TCSZYX" if a in axes]
    assert np.array_equal(found, data.transpose(order).reshape(found.shape))
    assert [axis["name"] for axis in scales["axes"]] == [
        a for a in "tczyx" if a.upper() in axes.replace("S", "C")
    ]
    assert bool(linked_keys(store)) == (link and compression != "lzw"), report.notes


@pytest.mark.parametrize("link", [True, False])
def test_a_pyramid_keeps_its_levels_sizes_and_channels(tmp_path, lab, store, path, link):
    data = pixels(2, 3, 65, 96)
    described = {"axes": "CZYX", "Name": "cells", "PhysicalSizeX": 0.25, "PhysicalSizeY": 250}
    described |= {"PhysicalSizeYUnit": "nm", "PhysicalSizeZ": 2.0}
    described["Channel"] = {"Name": ["DAPI", "GFP"], "Color": [65535, 16711935]}
    options = {"tile": (32, 32), "compression": "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", bigtiff=True) as tiff:
        tiff.write(data, subifds=1, metadata=described, **options)
        tiff.write(data[..., ::2, ::2], subfiletype=1, **options)
    zarrbase.import_data(tmp_path / "a.ome.tif", store, link=link)
    ome, scales, levels = image_at(store)
    assert [level.tolist() for level in levels] == [data.tolist(), data[..., ::2, ::2].tolist()]
    assert [a.get("unit") for a in scales["axes"]] == [
        None,
        "micrometer",
        "nanometer",
        "micrometer",
    ]
    assert [d["coordinateTransformations"][0]["scale"] for d in scales["datasets"]] == [
        [1, 2, 250, 0.25],
        [1, 2, 500, 0.5],
    ]
    channels = [(c["label"], c["color"]) for c in ome["omero"]["channels"]]
    assert (scales["name"], channels) == ("cells", [("DAPI", "0000FF"), ("GFP", "00FF00")])
    assert "PhysicalSizeZ" in lab.attrs(path)["ome_xml"]


@pytest.mark.parametrize("truncate", [False, True])
def test_an_imagej_hyperstack(tmp_path, store, truncate):
    data = pixels(2, 3, 2, 8, 9)
    notes = {"axes": "TZCYX", "spacing": 1.5, "unit": "um", "finterval": 10}
    options = {"imagej": True, "resolution": (4, 4), "metadata": notes, "truncate": truncate}
    tifffile.imwrite(tmp_path / "a.tif", data, **options)
    zarrbase.import_data(tmp_path / "a.tif", store, link=True)
    _, scales, [found] = image_at(store)
    assert np.array_equal(found, data.transpose(0, 2, 1, 3, 4))
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == [
        10,
        1,
        1.5,
        0.25,
        0.25,
    ]
    assert len(linked_keys(store)) == 12


def test_several_images_in_one_file(tmp_path, store):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(pixels(8, 9))
        tiff.write(pixels(5, 6, dtype="u1"), compression="zlib", predictor=True)
    [note] = zarrbase.import_data(tmp_path / "a.ome.tif", store, link=True).notes
    assert (note.name, "predictor" in note.reason) == ("1/0", True)
    assert np.array_equal(image_at(store, "1")[2][0], pixels(5, 6))
    assert zarr.open_group(store).attrs["ome"]["bioformats2raw.layout"] == 3


def write_in_two_files(folder, data, prefix=""):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{prefix}{z}.ome.tif">'
        f"urn:uuid:{z}</UUID></TiffData>"
        for z in range(2)
    )
    for z in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="9" SizeY="8" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"{prefix}{z}.ome.tif", data[z], description=xml, metadata=None)


def test_one_image_in_several_files(tmp_path, lab, store, path):
    write_in_two_files(tmp_path, data := pixels(2, 8, 9))
    zarrbase.import_data(tmp_path, store, link=True)
    assert [node.name for node in lab.ls(path)] == ["0.ome.tif"]
    assert np.array_equal(image_at(store, "0.ome.tif")[2][0], data)
    assert lab.linked(path)[0].files == 2
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(InvalidError, match="lacks some planes"):
        zarrbase.import_data(tmp_path / "0.ome.tif", lab.store(f"{path}/again"))


@pytest.mark.parametrize(("axis", "link"), [("z", True), ("t", False), ("c", True)])
def test_numbered_files_become_a_stack(tmp_path, store, axis, link):
    data = pixels(4, 8, 9)
    for number, plane in zip((1, 2, 10, 11), data, strict=True):
        tifffile.imwrite(tmp_path / f"s{number}.tif", plane)
        if number >= 10:
            report = zarrbase.import_data(tmp_path, store, link=link, concat=axis)
            assert ("a gap in the numbers" in str(report.notes)) == (number == 10)
    ome, scales, [found] = image_at(store)
    assert np.array_equal(found, data)
    assert [each["name"] for each in scales["axes"]] == [axis, "y", "x"]
    assert len(linked_keys(store)) == 4 * link
    if axis == "c":
        assert [each["label"] for each in ome["omero"]["channels"]] == ["s1", "s2", "s10", "s11"]


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"metadata": None}])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_refused(tmp_path, store, options, share):
    tifffile.imwrite(file := tmp_path / "a.tif", pixels(6, 80, 90), **options)
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    with pytest.raises(InvalidError, match=r"a\.tif"):
        zarrbase.import_data(file, store, link=True)


def test_an_image_in_several_files_is_stacked_once(tmp_path, store):
    (folder := tmp_path / "real").mkdir()
    (source := tmp_path / "symlink").symlink_to(folder)
    data = pixels(2, 2, 8, 9)
    for count, prefix in enumerate("ab", 1):
        write_in_two_files(folder, data[count - 1], prefix)
        zarrbase.import_data(source, store, link=True, concat="t")
        assert np.array_equal(image_at(store)[2][0], data[:count])
    assert zarrbase.import_data(source, store, link=True, concat="t").revision is None
    tifffile.memmap(folder / "a1.ome.tif", page=0)[:] = data[0, 1] = 7
    zarrbase.import_data(source, store, link=True, concat="t")
    assert np.array_equal(image_at(store)[2][0], data)


def test_files_with_one_name_in_several_folders(tmp_path, store):
    def write(number):
        (folder := tmp_path / f"run{number}").mkdir()
        tifffile.imwrite(folder / "image.tif", np.full((8, 9), number, "u1"))
        return folder

    write(1), write(10)
    zarrbase.import_data(tmp_path, store, concat="z")
    with pytest.raises(InvalidError, match=r"run2/image\.tif has the name of a file"):
        zarrbase.import_data(write(2), store, concat="z")
    zarrbase.import_data(tmp_path, store, concat="z")
    assert image_at(store)[2][0][:, 0, 0].tolist() == [1, 2, 10]


def test_another_pixel_size_in_a_stack_is_noted(tmp_path, store):
    for z, size in enumerate([0.25, 0.5]):
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", pixels(8, 9), metadata={"PhysicalSizeX": size})
    notes = zarrbase.import_data(tmp_path, store, concat="z").notes
    assert f"x 0.5 micrometer in {tmp_path}/1.ome.tif" in notes[-1].reason
