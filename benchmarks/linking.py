"""Linking daily netCDF files, against VirtualiZarr with Icechunk and `open_mfdataset`."""

import secrets
import subprocess
import time
import warnings
from contextlib import ExitStack

import h5py
import icechunk
import netCDF4
import numpy as np
import xarray as xr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from virtualizarr import open_virtual_mfdataset
from virtualizarr.parsers import HDFParser

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, print_row
from benchmarks.transfer import MOST_MB, peak_mb

COUNTS, HOURS, GRID, NAMES = (200, 2000), 24, (45, 90), ("tas", "pr", "psl")
ICECHUNK, XARRAY, H5PY = "VirtualiZarr and Icechunk", "open_mfdataset", "h5py"
JOINING = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}
POINT, REFERENCES = {"lat": 20, "lon": 40}, 1_000_000


def write_day(file, day):
    """24 hours of three variables, an hour to a chunk. Each file counts time from its own date."""
    date, noise = np.datetime64("2000-01-01") + day, np.random.default_rng(day)
    with netCDF4.Dataset(file, "w") as data:
        data.setncatts({"title": "A benchmark", "Conventions": "CF-1.8", "version": np.int32(3)})
        for name, length in {"time": HOURS, "lat": GRID[0], "lon": GRID[1]}.items():
            data.createDimension(name, None if name == "time" else length)
            data.createVariable(name, "f8", [name])[:] = np.arange(length)
        data["time"].units = f"hours since {date}"
        for name in NAMES:
            options = {"zlib": True, "complevel": 1, "chunksizes": (1, *GRID), "fill_value": 1e20}
            variable = data.createVariable(name, "f4", ["time", "lat", "lon"], **options)
            variable.setncatts({"units": "K", "long_name": name, "height": np.float32(2)})
            variable[:] = noise.normal(280, 5, (HOURS, *GRID)).round(1)
    return file


class Virtual:
    """An Icechunk repository on S3, whose chunks are references to the local files."""

    def __init__(self, s3, folder):
        self._prefix = f"{folder.as_uri()}/"
        keys = {"access_key_id": s3.key, "secret_access_key": s3.secret, "region": "us-east-1"}
        place = {"bucket": s3.bucket, "prefix": secrets.token_hex(6), "endpoint_url": s3.endpoint}
        self._storage = icechunk.s3_storage(**place, **keys, allow_http=True, force_path_style=True)
        config, files = icechunk.RepositoryConfig.default(), icechunk.local_filesystem_store(folder)
        config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(self._prefix, files))
        icechunk.Repository.create(self._storage, config)

    def _open(self):
        access = {self._prefix: icechunk.credentials.LocalFileSystemAccess}
        return icechunk.Repository.open(self._storage, authorize_virtual_chunk_access=access)

    def link(self, files, **options):
        registry = ObjectStoreRegistry({"file://": LocalStore()})
        urls = [file.as_uri() for file in files]
        joining = {"combine": "nested", "concat_dim": "time"} | JOINING
        virtual = open_virtual_mfdataset(urls, registry, HDFParser(), **joining)
        session = self._open().writable_session("main")
        virtual.vz.to_icechunk(session.store, **options)
        session.commit("link")

    @property
    def store(self):
        return self._open().readonly_session("main").store


def list_chunks(files):
    for file in files:
        with h5py.File(file) as data:
            for name in NAMES:
                data[name].id.chunk_iter([].append)


def series(store):
    return xr.open_zarr(store, consolidated=False, chunks=None).tas.isel(POINT).load()


def one_round(timings, files, extra, s3, labs):
    link, read, add = (f"{verb}, {len(files):,} files" for verb in ("link", "read", "add one"))
    with timings.measure(link, H5PY):
        list_chunks(files)
    with timings.measure(read, XARRAY), xr.open_mfdataset(files, **JOINING) as data:
        expected = data.tas.isel(POINT).load()
    peer = Virtual(s3, extra.parent)
    with timings.measure(link, ICECHUNK):
        peer.link(files)
    with timings.measure(read, ICECHUNK):
        found = series(peer.store)
    xr.testing.assert_equal(found, expected)
    with timings.measure(add, ICECHUNK):
        peer.link([extra], append_dim="time")
    for name, lab in labs.items():
        path = secrets.token_hex(6)
        with timings.measure(link, name):
            zarrbase.import_data(files, lab.store(path), link=True, concat="time")
        with timings.measure(read, name):
            found = series(lab.store(path))
        xr.testing.assert_equal(found, expected)
        with timings.measure(add, name):
            zarrbase.import_data(extra, lab.store(path), link=True, concat="time")
        with timings.measure(f"{add}, naming all", name):
            zarrbase.import_data([*files, extra], lab.store(path), link=True, concat="time")
        assert xr.open_zarr(lab.store(path)).sizes["time"] == HOURS * (len(files) + 1)


def million(folder, label, server):
    if not (file := folder / "million.h5").exists():
        with h5py.File(file, "w") as data:
            data.create_dataset("a", data=np.ones((1000, 16_000), "u1"), chunks=(1, 16))
    command = [*server.program, "import", "--link", str(file), "million"]
    start, client = time.perf_counter(), 0
    process = subprocess.Popen(command, env=server.environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        client = peak_mb(process.pid) or client
        time.sleep(0.05)
    seconds, peaks = time.perf_counter() - start, (client, peak_mb(server.process.pid))
    assert zarrbase.connect(server.url, server.token).linked("million")[0].keys == REFERENCES
    print(f"A million references on {label}: {seconds:.1f} s. Peak MB of client, server: {peaks}")
    return [f"a million references took {max(peaks)} MB on {label}"] * (max(peaks) >= MOST_MB)


def run(folder, postgres, s3, rounds):
    (data := folder / "files").mkdir()
    files = [write_day(data / f"{day:05}.nc", day) for day in range(max(COUNTS) + 1)]
    timings = Timings()
    with ExitStack() as exits, warnings.catch_warnings(action="ignore"):
        servers = {
            name: exits.enter_context(
                contenders.start_server(name, folder, postgres, None, "--link-root", data)
            )
            for name in (POSTGRES, SQLITE)
        }
        labs = {name: zarrbase.connect(s.url, s.token) for name, s in servers.items()}
        one_round(Timings(), files[:5], files[5], s3, labs)  # This loads the libraries.
        for _ in range(rounds):
            for count in COUNTS:
                one_round(timings, files[:count], files[count], s3, labs)
        timings.print_medians()
        print_row("Times as fast", *servers)
        print_row(*["---"] * 3)
        for count in COUNTS:
            for verb, peer, target in (
                ("link", ICECHUNK, 3),
                ("read", ICECHUNK, 2),
                ("read", XARRAY, 3),
            ):
                row = f"{verb}, {count:,} files"
                print_row(
                    f"{row}: {peer}", *(timings.ratio(row, n, [peer], target) for n in servers)
                )
        small, large = (f"add one, {count:,} files" for count in COUNTS)
        costs = (timings.cost((large, name), (small, name), 1.5) for name in servers)
        print_row("add one: times its time with 200 files", *costs)
        print()
        return timings.missed + [line for n in servers for line in million(data, n, servers[n])]
