"""Two servers, one of them with two workers, on one Postgres and one bucket."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import httpx
import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import http_client, new_user
from tests.support.programs import Zarrbase, clean_environment, wait_for
from tests.support.proxy import Proxy
from tests.support.visitor import Visitor


@pytest.fixture(scope="module")
def servers(postgres, s3, tmp_path_factory):
    """They start at once on an empty database, as replicas do."""
    shared = "--database", postgres.new_database(), "--chunks", s3.new_prefix()

    def start(folder, workers):
        return Zarrbase(folder, *shared, "--workers", workers, token="first", **s3.environment)

    with ThreadPoolExecutor() as pool:
        one, two = pool.map(start, map(tmp_path_factory.mktemp, "ab"), (1, 2))
    with one, two:
        yield one, two


@pytest.fixture
def labs(servers):
    return [zarrbase.connect(server.url, server.token) for server in servers]


def test_each_server_sees_at_once_what_the_other_did(labs, path):
    turns = cycle(labs)
    zarr.create_array(next(turns).store(path), shape=(2, 1 << 20), chunks=(1, 1 << 20), dtype="i2")
    for step in range(1, 16):
        zarr.open_array(next(turns).store(path))[0] = step
        assert zarr.open_array(next(turns).store(path), mode="r")[0, -1] == step
        next(turns).attrs(path).update(step=np.int8(step), padding="x" * 100_000)
        assert next(turns).attrs(path)["step"] == step
        assert [node.path for node in next(turns).search(f"step = {step}", under=path)] == [path]
    next(turns).tag(path, "v1")
    next(turns).delete(path)
    assert next(turns).attrs(path, as_of="v1")["step"] == 15
    next(turns).restore(path)
    assert labs[0].history(path) == labs[1].history(path)


def test_edits_through_both_merge_and_a_transaction_moves_between_them(servers, labs, path):
    zarr.create_group(labs[0].store(path))

    def edit(n):
        zarr.open_group(labs[n % 2].store(path)).attrs[f"a{n}"] = n

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(edit, range(40)))
    assert sorted(labs[1].attrs(path).values()) == list(range(40))
    with http_client(servers[0]) as one, http_client(servers[1]) as two:
        name = one.post("/api/v1/transactions", json={"path": path}).json()["transaction"]
        two.put(f"/zarr/{path}/k", params={"transaction": name}, content=b"v")
        assert two.get(f"/zarr/{path}/k").status_code == 404
        replies = [http.post(f"/api/v1/transactions/{name}/commit").json() for http in (one, two)]
        assert (replies[0], two.get(f"/zarr/{path}/k").content) == (replies[1], b"v")


@pytest.mark.parametrize("lost", ["grant", "team", "token"])
def test_a_revocation_binds_every_worker_at_once(servers, labs, path, lost):
    zarr.create_array(labs[0].store(path), data=np.arange(3), attributes={"a": 1})
    ana = new_user(labs[0], {})
    labs[0].create_team(path)
    labs[0].add_member(path, ana.user)
    labs[0].grant(path, path, "write")
    asked = [
        ("GET", f"/zarr/{path}/c/0", None),
        ("GET", f"/zarr/{path}/absent", None),
        ("GET", f"/zarr/{path}/c/0?as_of={labs[0].revision()}", None),
        ("GET", f"/api/v1/metadata/{path}/zarr.json", None),
        ("GET", f"/api/v1/attributes/{path}", None),
        ("POST", "/api/v1/batch/read", {"reads": [{"key": f"{path}/c/0"}]}),
        ("PUT", f"/zarr/{path}/note", 1),
    ]

    def statuses():
        headers = {"authorization": f"Bearer {ana.endpoint.token}", "connection": "close"}
        with httpx.Client(headers=headers, trust_env=False) as http:
            return {
                http.request(method, server.url + url, json=body).status_code
                for server in [*servers, servers[1]]
                for method, url, body in asked
            }

    with Visitor(servers[0].url, ana.endpoint.token) as visitor:
        cookie = {
            "cookie": "=".join(*visitor.cookies.items()),
            "host": visitor.base_url.netloc.decode(),
        }
        page = f"{servers[1].url}/browse/{path}"
        assert (statuses(), visitor.get(page, headers=cookie).status_code) == ({200, 204, 404}, 200)
        if lost == "grant":
            labs[0].revoke(path, path)
        elif lost == "team":
            labs[0].remove_member(path, ana.user)
        else:
            labs[0].revoke_token(labs[0].tokens(ana.user)[0].id)
        assert statuses() | {visitor.get(page, headers=cookie).status_code} == {
            401 if lost == "token" else 403
        }
    if lost != "token":
        labs[0].grant(ana.user, path, "write")
        assert statuses() == {200, 204, 404}


def test_the_metrics_add_up_a_servers_workers(servers):
    line = 'zarrbase_request_seconds_count{route="list_teams",status="200"} 20.0'
    with http_client(servers[1]) as http:
        for _ in range(20):
            http.get("/api/v1/teams", headers={"connection": "close"})
        wait_for(lambda: line in http.get("/metrics").text)


DASK = """
import sys, dask.array as da, distributed, numpy as np, xarray as xr, zarrbase

def dataset(seed):
    values = da.random.default_rng(seed).random((6, 512, 512), chunks=(1, 512, 512))
    mask = (values[:, ::8, ::8] > 0.5).rechunk((2, 32, 64))
    return xr.Dataset({"t": (("z", "y", "x"), values), "m": (("z", "v", "u"), mask)})

def stored():
    return xr.open_dataset(lab.store(path, read_only=True), engine="zarrbase", chunks={})

if __name__ == "__main__":
    lab, path = zarrbase.connect(), sys.argv[1]
    options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        dataset(0).to_zarr(lab.store(path), consolidated=False)
        assert stored().equals(dataset(0))
        before = lab.revision()
        with lab.transaction(path) as store:
            dataset(1).to_zarr(store, mode="r+", consolidated=False)
            assert xr.open_zarr(store, consolidated=False).equals(dataset(1))
            assert stored().equals(dataset(0))
        assert stored().equals(dataset(1)) and lab.revision() == before + 1
        zarrbase.to_zarr(dataset(2), lab.store(path), mode="w")
        assert stored().equals(dataset(2)) and lab.revision() == before + 2
"""


@pytest.mark.databases("postgres")
@pytest.mark.parametrize(("database", "chunks"), [("sqlite", "directory"), ("postgres", "s3")])
@pytest.mark.slow
def test_dask_workers_in_processes_write_and_read_one_dataset(
    shared_servers, path, tmp_path, database, chunks
):
    server = shared_servers(database, chunks)
    (tmp_path / "job.py").write_text(DASK)
    environment = clean_environment(ZARRBASE_URL=server.url, ZARRBASE_TOKEN=server.token)
    done = subprocess.run(
        [sys.executable, "job.py", path],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr


def test_a_feed_that_is_cut_at_random_equals_the_history_of_eight_writers(
    servers, labs, path, size
):
    chance, count, start = random.Random(0), size(15, 300), labs[0].revision()

    def write(number):
        lab, own = labs[number % 2], f"{path}/w{number}"
        zarr.create_group(lab.store(own))
        for step in range(count):
            # A long write takes its number early, and commits after later ones.
            names = range(40 if step % 5 == number % 5 else 1)
            lab.attrs(own).update({f"n{name}": step for name in names})

    def watch():
        found, after, ends = [], start, 0
        for proxy in cycle(proxies):  # Each turn is a new process that has only the saved cursor.
            feed = zarrbase.connect(proxy.url, servers[0].token).watch(path, after=after)
            for change in islice(feed, chance.randint(1, 60)):
                found.append(
                    (change.revision, change.path, change.kind, change.attribute, change.new)
                )
                after, ends = change.cursor, ends + (change.path == f"{path}/end")
                if ends:
                    return found
        return None

    with (
        Proxy(servers[0].port) as one,
        Proxy(servers[1].port) as two,
        ThreadPoolExecutor(9) as pool,
    ):
        proxies, cuts = (one, two), []
        one.mischief = two.mischief = lambda: chance.random() < 0.15 and not cuts.append(1)
        watching = pool.submit(watch)
        list(pool.map(write, range(8)))
        zarr.create_group(labs[1].store(f"{path}/end"))
        seen = watching.result(120)
    events = reversed(labs[0].history(path))
    assert cuts
    assert seen == [
        (e.revision, c.path, c.kind, c.attribute, c.new) for e in events for c in e.changes
    ]
