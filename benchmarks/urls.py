"""zarr over a zarrbase:// URL against zarr over a Store."""

import numpy as np
import xarray as xr
import zarr

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES
from benchmarks.support.timing import Timings, print_row

DATA = np.random.default_rng(0).poisson(100, (1024, 128, 128)).astype("u2")


def work(timings, name, place, **options):
    def measure(row):
        return timings.measure(row, name)

    for label, layout in {"chunks": {}, "shards": {"shards": (256, 128, 128)}}.items():
        with measure(f"write 1,024 x 32 KiB, in {label}"):
            own = {"shape": DATA.shape, "dtype": DATA.dtype, "chunks": (1, 128, 128), **layout}
            zarr.create_array(place(label), **own, **options)[:] = DATA
        with measure(f"read them, in {label}"):
            assert zarr.open_array(place(label), mode="r", **options)[:].shape == DATA.shape
    with measure("100 times: open, and set an attribute"):
        for number in range(100):
            zarr.open_array(place("chunks"), **options).attrs["n"] = number
    dataset = xr.Dataset({f"v{n}": (("t", "y", "x"), DATA[:40]) for n in range(10)}).chunk(t=1)
    with measure("xarray and Dask: write"):
        dataset.to_zarr(place("set"), **options)
    with measure("xarray and Dask: open and mean"):
        xr.open_zarr(place("set"), **options).mean().compute()


def run(folder, postgres, s3, rounds):
    timings = Timings()
    with contenders.start_server(POSTGRES, folder, postgres) as server:
        lab = zarrbase.connect(server.url, server.token)
        login = {"storage_options": {"token": server.token}}
        for n in range(rounds + 1):
            own = timings if n else Timings()  # The first round warms up.
            work(own, "Store", lambda name, n=n: lab.store(f"store{n}/{name}"))
            work(own, "URL", lambda name, n=n: lab.store(f"url{n}/{name}").url, **login)
    timings.print_medians()
    for row in timings.rows:
        print_row(row, timings.cost((row, "URL"), (row, "Store"), 1.3))
    return timings.missed
