"""A small catalog with one of everything that is stored. Each release keeps its own as a fixture.

`uv run python -m tests.upgrade.sample` writes this release's.
"""

import re
import subprocess
import tarfile
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import zarr

import zarrbase
from tests.support.programs import Postgres, Zarrbase
from zarrbase.catalog.settings import Settings

TOKEN = "the-admin-token-of-a-sample-catalog"
ATTRIBUTES = {
    "gain": np.float32(0.1),
    "serial": np.uint64(2**64 - 1),
    "taken": np.datetime64("2026-03-01T12:00:00.123456789"),
    "filed": datetime(2026, 3, 2, tzinfo=UTC),
    "sample": {"element": "Ni", "id": b"\xff\x00", "range": np.array([0, 9], ">i2")},
    "missing": float("nan"),
    "notes": "Annealed nickel foil, Ångström",
}
IMAGE = np.arange(200 * 200, dtype="u2").reshape(200, 200) % 251  # Over one block of checksums.
NAMES = np.array(["", "é", "third"], "T")


def fill(lab):
    """Returns the secrets that it made."""
    with lab.transaction("xrd", message="First run") as store:
        run = zarr.create_group(store).create_group("run1")
        zarrbase.attrs(run).update(ATTRIBUTES)
        run.create_array("counts", data=np.arange(6), chunks=(2,))
        run.create_array("image", data=IMAGE, chunks=(50, 50), shards=(200, 200), compressors=None)
        run.create_array("names", data=NAMES, serializer=zarrbase.VlenCodec())
    lab.tag("xrd", "paper-v1", message="As submitted")
    zarr.open_array(lab.store("xrd/run1/counts"))[0] = 100
    lab.attrs("xrd/run1")["gain"] = np.float32(0.2)

    zarr.create_array(lab.store("incoming"), data=np.arange(3.0), zarr_format=2)
    lab.attrs("incoming")["scale"] = np.int8(3)
    lab.move("incoming", "old/v2")
    zarrbase.create_json_array(lab.store("log"), shape=(2,))[0] = {"ok": True}
    lab.copy("xrd/run1", "scratch")
    lab.delete("scratch", recursive=True)
    lab.store("secret").store_bytes("k", b"erased")
    lab.purge("secret")

    lab.create_user("ana")
    lab.create_team("beamline")
    lab.add_member("beamline", "ana")
    lab.grant("beamline", "xrd", "write")
    lab.grant("public", "old", "read")
    return [lab.create_token("ana"), lab.share("xrd/run1").rpartition("/")[2]]


def write(archive, url):
    with tempfile.TemporaryDirectory() as name:
        data, arguments = Path(name, "data"), ["--database", url] if url else []
        with Zarrbase(Path(name), "--retention", "forever", *arguments, token=TOKEN) as server:
            (data / "secrets").write_text("\n".join(fill(zarrbase.connect(server.url, TOKEN))))
        with closing(Settings(data, url).open()) as catalog, catalog.database.setup() as sql:
            sql.exec_driver_sql("UPDATE catalog SET chunks = '/srv/zarrbase/chunks'")
        if url:
            dump = [Postgres.find() / "pg_dump", "--inserts", "--no-owner", url]
            text = subprocess.run(dump, check=True, capture_output=True, text=True).stdout
            (data / "catalog.sql").write_text(re.sub(r"(?m)^\\.*", "", text))  # Those of psql.
        with tarfile.open(archive, "x:xz") as file:
            file.add(data, "data", filter=lambda item: item.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    stem = Path(__file__).with_name(version("zarrbase"))
    write(f"{stem}-sqlite.tar.xz", None)
    with Postgres() as postgres:
        write(f"{stem}-postgres.tar.xz", postgres.new_database())
