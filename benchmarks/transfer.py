"""Importing small chunks against copying them to S3, and the memory that a large import takes."""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import zarr
from zarr.core.buffer import cpu

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, S3_PEERS, SQLITE
from benchmarks.support.timing import Timings, print_row

CHUNKS, COPY = 20_000, S3_PEERS[0]
IMPORT, LINK, EXPORT = (f"{verb} 20,000 x 4 KiB" for verb in ("import", "link", "export"))
LARGE_BYTES, MOST_MB = 5 * 10**9, 500


async def copy_key_by_key(source, store):
    files = iter([file for file in source.rglob("*") if file.is_file()])

    async def work():
        for file in files:
            data = cpu.Buffer.from_bytes(file.read_bytes())
            await store.set(file.relative_to(source).as_posix(), data)

    await asyncio.gather(*(work() for _ in range(10)))


def small(folder, s3, servers, rounds):
    data = np.random.default_rng(0).integers(0, 4096, (CHUNKS, 2048), np.uint16)
    source, timings = folder / "small.zarr", Timings()
    zarr.create_array(
        source, data=data, chunks=(1, 2048), compressors=None, chunk_key_encoding={"name": "v2"}
    )
    bucket = contenders.on_s3(s3, s3.endpoint)[COPY]
    for _ in range(rounds):
        with timings.measure(IMPORT, COPY), bucket.open(secrets.token_hex(6), True) as store:
            asyncio.run(copy_key_by_key(source, store))
        for name, server in servers.items():
            lab = zarrbase.connect(server.url, server.token)
            for row in (LINK, IMPORT):
                store = lab.store(secrets.token_hex(6))
                with timings.measure(row, name):
                    zarrbase.import_data(source, store, link=row == LINK)
                np.testing.assert_array_equal(zarr.open_array(store)[::97], data[::97])
            with timings.measure(EXPORT, name):
                zarrbase.export_data(store, folder / "out")
            np.testing.assert_array_equal(zarr.open_array(folder / "out")[::97], data[::97])
            shutil.rmtree(folder / "out")
    timings.print_medians()
    print_row("Times as fast", *servers)
    print_row(*["---"] * 3)
    print_row(
        "importing, against the copy", *(timings.ratio(IMPORT, n, [COPY], 5) for n in servers)
    )
    timings.rows[LINK] |= {f"{name}, copying": timings.rows[IMPORT][name] for name in servers}
    print_row(
        "linking, against importing",
        *(timings.ratio(LINK, n, [f"{n}, copying"], 1) for n in servers),
    )
    return timings.missed


def large(folder, label, server):
    """Half in chunks of 4 MB, and half in five of 500 MB."""
    source, block = folder / "large.zarr", os.urandom(4 * 10**6)
    for name, count in (("many", 625), ("few", 5)):
        size = LARGE_BYTES // 2 // count
        zarr.create_array(
            source, name=name, shape=count * size, chunks=(size,), dtype="u1", compressors=None
        )
        (source / name / "c").mkdir()
        for number in range(count):
            with (source / name / "c" / str(number)).open("wb") as file:
                file.writelines([block] * (size // len(block)))
    timings, client = Timings(), 0
    with timings.measure("import", "5 GB"):
        command = [*server.program, "import", str(source), "large"]
        process = subprocess.Popen(command, env=server.environment, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            # Its own high-water mark: `wait4` would count what it had before it was exec'd.
            client = peak_mb(process.pid) or client
            time.sleep(0.05)
    assert process.returncode == 0
    shutil.rmtree(source)
    assert zarrbase.connect(server.url, server.token).usage("large").bytes > LARGE_BYTES
    peaks = {"client": client, "server": peak_mb(server.process.pid)}
    seconds = timings.median("import", "5 GB") / 1000
    print(f"\nImporting 5 GB took, on {label}, {seconds:.1f} s. Peak MB: {json.dumps(peaks)}")
    return [
        f"the {who} took {mb} MB for 5 GB on {label}" for who, mb in peaks.items() if mb >= MOST_MB
    ]


def peak_mb(process_id):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return found and int(found[1]) * 1024 // 10**6


def run(folder, postgres, s3, rounds):
    with ExitStack() as exits:
        servers = {
            name: exits.enter_context(
                contenders.start_server(name, folder, postgres, None, "--link-root", folder)
            )
            for name in (POSTGRES, SQLITE)
        }
        missed = small(folder, s3, servers, rounds)
        return missed + [line for name in servers for line in large(folder, name, servers[name])]
