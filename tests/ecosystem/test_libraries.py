"""Other libraries, through a URL or a share link. CONTRIBUTING.md says how to run these."""

import os
import subprocess
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import need

IMAGE = np.arange(2 * 32 * 32, dtype="u2").reshape(2, 32, 32)
NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))


@pytest.fixture
def url(server, store, monkeypatch, tmp_path):
    monkeypatch.setenv("ZARRBASE_URL", server.url)
    monkeypatch.setenv("ZARRBASE_TOKEN", server.token)
    monkeypatch.chdir(tmp_path)
    return store.url


def test_ome_zarr(url, store):
    from ome_zarr import OMEZarrMultiscale, io, reader, writer

    writer.write_image(IMAGE, url, axes="cyx", scale_factors=[2])
    assert np.array_equal(OMEZarrMultiscale.from_ome_zarr(url).images[0].data.compute(), IMAGE)
    assert io.parse_url(url) is None, "ome-zarr takes the URL now; update docs/libraries.md"
    [node] = reader.Reader(io.parse_url(store))()
    assert np.array_equal(node.data[0].compute(), IMAGE)


def test_ngff_zarr(url, lab, path):
    import ngff_zarr

    pyramid = ngff_zarr.to_multiscales(ngff_zarr.to_ngff_image(IMAGE, dims="cyx"), [])
    ngff_zarr.to_ngff_zarr("local.zarr", pyramid)
    zarrbase.import_data("local.zarr", url)
    for source in (fsspec.get_mapper(url), lab.share(path)):
        assert np.array_equal(ngff_zarr.from_ngff_zarr(source).images[0].data.compute(), IMAGE)
    with pytest.raises(ValueError, match="Zarr group"):
        ngff_zarr.from_ngff_zarr(url)


def test_anndata(url):
    import anndata
    import pandas as pd
    from scipy import sparse

    cells = pd.DataFrame({"type": pd.Categorical(["T", "B", "T"])}, ["a", "b", "c"])
    anndata.AnnData(sparse.csr_matrix(np.eye(3, dtype="f4")), cells).write_zarr(url)
    back = anndata.read_zarr(url)
    assert np.array_equal(back.X.toarray(), np.eye(3))
    assert list(back.obs["type"]) == ["T", "B", "T"]


def test_xarray_and_dask(url):
    import dask.array as da
    import xarray as xr

    data = xr.Dataset({"v": (("c", "y", "x"), IMAGE)})
    data.chunk(y=8).to_zarr(f"{url}/set")
    assert xr.open_zarr(f"{url}/set").equals(data)
    da.from_array(IMAGE, 8).to_zarr(f"{url}/array")
    assert np.array_equal(da.from_zarr(f"{url}/array").compute(), IMAGE)


@pytest.fixture
def link(lab, path):
    """A link to a plain folder."""
    zarr.create_array(lab.store(f"{path}/a"), data=IMAGE, chunks=(1, 8, 8), shards=(1, 32, 32))
    return lab.share(path)


def test_tensorstore_reads_a_link(link):
    import tensorstore

    opened = tensorstore.open({"driver": "zarr3", "kvstore": f"{link}/a/"}).result()
    assert np.array_equal(opened.read().result(), IMAGE)


def test_zarrita_reads_a_link(link):
    script = """
        import * as zarr from "zarrita";
        const group = await zarr.open(new zarr.FetchStore(process.argv[1]), { kind: "group" });
        const { data } = await zarr.get(await zarr.open(group.resolve("a"), { kind: "array" }));
        console.log(data.join(" "));
    """
    folder = need(os.environ.get("ZARRBASE_ZARRITA"), "zarrita in the folder ZARRBASE_ZARRITA")
    command = ["node", "--input-type=module", "--eval", script, link]
    assert list(map(int, subprocess.check_output(command, cwd=folder).split())) == [*IMAGE.flat]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_the_example_notebook_runs(url, file, tmp_path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(file, 4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("mathjax_ignore" in one.get("data", {}).get("text/html", "") for one in outputs)
    assert not [one for one in outputs if "Error" in str(one.get("data", {}).get("text/plain"))]
