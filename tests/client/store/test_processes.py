import asyncio
import pickle
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import zarr

import zarrbase
from tests.support.programs import clean_environment


def run_python(server, code):
    environment = clean_environment(ZARRBASE_URL=server.url, ZARRBASE_TOKEN=server.token)
    arguments = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(code)]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_used_store_works_after_a_fork_in_parent_and_children(server, path):
    code = f"""
        import gc, multiprocessing, warnings, zarr, zarrbase
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        store = zarrbase.connect().store("{path}")
        array = zarr.create_array(store, shape=8, chunks=(1,), dtype="i4")
        store.load_meta("zarr.json")
        def write(index):
            gc.collect()
            array[index] = index + store.load_meta("zarr.json")["zarr_format"] - 2
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(write, range(8))
        print(array[: store.load_meta("zarr.json")["shape"][0]].tolist())
    """
    assert run_python(server, code) == "[1, 2, 3, 4, 5, 6, 7, 8]\n"


def test_a_child_that_exits_in_full_leaves_its_parents_connections_working(server, path):
    code = f"""
        import os, sys, warnings, zarrbase
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        store = zarrbase.connect().store("{path}")
        store.store_meta(".zattrs", dict(x=1))
        store.store_bytes("k", b"v")
        if not os.fork():
            warnings.simplefilter("ignore")
            sys.exit()
        os.wait()
        print(store.load_meta(".zattrs"), store.load_bytes("k"))
    """
    assert run_python(server, code) == "{'x': 1} b'v'\n"


def test_an_interrupted_write_does_not_go_on_during_a_later_call(proxy, store):
    store.store_meta("zarr.json", {"node_type": "group"})
    code = f"""
        import signal, time, zarrbase
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        attrs = zarrbase.connect().attrs("{store.path}")
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            attrs["x"] = 1
        except KeyboardInterrupt:
            time.sleep(2)
            print([attrs["x"] for _ in range(20)][-1])
    """
    proxy.cut_after, proxy.on_cut = 0, lambda: time.sleep(1.5)
    assert run_python(SimpleNamespace(url=proxy.url, token=store.endpoint.token), code) == "1\n"
    assert sum(request.startswith("PATCH") for request in proxy.requests) == 1


def test_a_pickled_array_works_in_a_fresh_process(server, store):
    array = zarr.create_array(store, data=np.arange(3))
    code = f"import pickle; print(pickle.loads({pickle.dumps(array)!r})[:].tolist())"
    assert run_python(server, code) == "[0, 1, 2]\n"


def test_event_loops_come_and_go_without_a_warning(server, path):
    code = f"""
        import asyncio, zarrbase
        store = zarrbase.connect().store("{path}")
        asyncio.run(store.store_bytes_async("k", b"v"))
        print(asyncio.run(store.load_bytes_async("k")), store.load_bytes("k"))
    """
    assert run_python(server, code) == "b'v' b'v'\n"


async def test_blocking_calls_work_inside_a_running_loop(store):
    zarr.create_array(store, data=np.arange(3))
    store.store_bytes("k", b"v")
    assert store.load_meta("zarr.json")["shape"] == [3]
    assert await store.load_bytes_async("k") == b"v"


async def test_a_cancelled_call_leaves_its_batch_alone(store):
    await store.store_bytes_async("k", b"v")
    reads = [asyncio.create_task(store.load_bytes_async("k")) for _ in range(3)]
    for _ in range(4):
        await asyncio.sleep(0)
    reads[0].cancel()
    assert await asyncio.gather(*reads[1:]) == [b"v", b"v"]


def test_threads_share_a_store(store):
    def write_and_read(number):
        store.store_bytes(str(number), bytes([number]))
        return store.load_bytes(str(number))[0]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(write_and_read, range(200))) == list(range(200))


def test_the_token_is_not_shown(lab, store, server):
    assert server.token not in repr([lab, store, store.endpoint, str(store)])


def test_the_public_names_load_no_server_code():
    code = "import sys; from zarrbase import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "sqlalchemy", "xarray", "zarrbase.catalog"} & set(loaded)
    assert {"connect", "Store", "attrs", "to_zarr", "ZarrbaseError"} <= set(dir(zarrbase))
