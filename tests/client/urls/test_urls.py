import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import new_user
from zarrbase.client.transport import addresses, logins
from zarrbase.formats import urls


@pytest.fixture
def url(server, path, monkeypatch):
    """The URL of the test's folder, on a server whose token is known."""
    monkeypatch.setenv("ZARRBASE_URL", server.url)
    monkeypatch.setenv("ZARRBASE_TOKEN", server.token)
    return f"zarrbase://127.0.0.1:{server.port}/{path}"


def dataset(start):
    import xarray as xr

    return xr.Dataset({"t": ("time", np.arange(2.0) + start)}, {"time": [start, start + 1]})


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize("shards", [None, (40,)])
def test_zarr_keeps_the_stores_guarantees(url, lab, path, shards):
    made = zarr.create_array(f"{url}/a", shape=(40,), chunks=(20,), shards=shards, dtype="i4")
    lab.attrs(f"{path}/a")["gain"] = np.float32(0.1)

    def write(number):
        array = zarr.open_array(f"{url}/a")
        (array if number % 2 else made)[number], array.attrs[f"by{number}"] = number, 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(40)))
    one, other = (zarr.open_array(f"{url}/a") for _ in range(2))
    assert (one[:].tolist(), len(one.attrs)) == (list(range(40)), 41)
    assert zarrbase.attrs(one)["gain"].dtype == np.float32
    one.attrs["x"] = 1
    with pytest.raises(zarrbase.ConflictError):
        other.attrs["x"] = 2
    one.resize((5,))
    with pytest.raises(zarrbase.ConflictError):
        other[30] = 1
    assert pickle.loads(pickle.dumps(one))[:].tolist() == list(range(5))


def test_a_url_takes_as_few_requests_as_a_store(proxy, server, path):
    options = {"storage_options": {"token": server.token}}
    counts = []
    for name, own in (("store", {}), ("url", options)):
        place = proxy.lab.store(f"{path}/{name}")
        place = place.url if own else place
        before = len(proxy.requests)
        zarr.create_group(place, **own).create_array("a", data=np.arange(999), chunks=(1,))
        zarr.create_array(place, name="b", shape=(999,), chunks=(1,), dtype="i1", **own)[:] = 1
        assert zarr.open_group(place, mode="r", **own)["a"][:].sum() == 999 * 499
        counts.append(len(proxy.requests) - before)
    assert counts[1] <= counts[0] + 2


def test_xarray(url, path, lab):
    import xarray as xr

    dataset(0).to_zarr(f"{url}/a")
    zarrbase.to_zarr(dataset(2).assign_attrs(gain=np.float32(1)), f"{url}/b")
    assert xr.open_dataset(f"{url}/b").attrs["gain"].dtype == np.float32
    for sources, engine in (
        ([f"{url}/a", f"{url}/b"], None),
        ([f"{path}/a", f"{path}/b"], "zarrbase"),
        (f"{url}/*", "zarr"),
    ):
        assert xr.open_mfdataset(sources, engine=engine).t.values.tolist() == [0, 1, 2, 3]
    dataset(2).to_zarr(f"zarrbase:///{path}/a", append_dim="time")
    assert xr.open_zarr(lab.node(f"{path}/a").url).t.values.tolist() == [0, 1, 2, 3]


def test_a_tag_or_a_branch_survives_an_appended_key(url, lab, path):
    zarr.create_group(url).create_array(path, data=np.array([1]))
    lab.tag(path, "paper/v1")
    lab.branch(path, "fix")
    zarr.open_array(f"{url}/@branch=fix/{path}")[0] = 2
    zarr.open_group(url)[path][0] = 3
    made = zarr.create_array(f"{url}/@branch=fix/{path}2", data=np.array([1]))
    made.attrs["n"], made[0] = 1, 5
    assert zarr.open_array(lab.store(f"{path}/{path}2", branch="fix"))[0] == 5
    assert lab.attrs(f"{path}/{path}2", branch="fix")["n"] == 1
    tagged = lab.store(path, as_of="paper/v1").url
    places = url, f"{url}/@as_of=paper%2Fv1", tagged, lab.node(path, branch="fix").url
    assert [dict(zarr.open_group(one, mode="r").members())[path][0] for one in places] == [
        3,
        1,
        1,
        2,
    ]
    with pytest.raises(ValueError, match="read-only"):
        zarr.open_array(f"{tagged}/{path}", mode="r+")[0] = 4
    with pytest.raises(zarrbase.InvalidError, match="past version"):
        fsspec.filesystem("zarrbase").pipe(f"{tagged}/k", b"")


def test_files(url, lab, path):
    import pandas as pd

    table, files = pd.DataFrame({"a": [1, 2]}), fsspec.filesystem("zarrbase")
    table.to_csv(f"{url}/in/t.csv", index=False)
    assert pd.read_csv(f"{url}/in/t.csv").equals(table)
    files.pipe(name := f"{url}/k", b"0123456789")
    assert [files.cat_file(name, *ends) for ends in [(2, 4), (-3, None), (1, -8), (99, None)]] == [
        b"23",
        b"789",
        b"1",
        b"",
    ]
    with files.open(name, block_size=2, cache_type="none") as file:
        files.pipe(name, b"other")
        assert file.read() == b"0123456789"
    assert files.glob(f"zarrbase:///{path}/*/*.csv") == [f"/{path}/in/t.csv"]
    zarr.create_group(f"{url}/g")
    lab.attrs(f"{path}/g")["n"] = np.uint8(1)
    files.copy(f"{url}/g", f"{url}/h", recursive=True)
    files.mv(f"{url}/h", f"{url}/i", recursive=True)
    assert (lab.attrs(f"{path}/i")["n"].dtype, lab.history(path)[0].action) == (np.uint8, "move")


def test_a_refusal_is_not_taken_for_an_absent_file(url, lab):
    token = new_user(lab, {}).endpoint.token
    with pytest.raises(zarrbase.AccessError):
        fsspec.filesystem("zarrbase", token=token).exists(f"{url}/k")
    with pytest.raises(zarrbase.AccessError):
        zarr.open(url, mode="r", storage_options={"token": token})


def test_a_token_goes_only_to_its_own_host(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for known in ("https://two.test/a", "https://two.test/b", "http://one.test:81/lab"):
        logins.save(logins.Login(known, known[-1]))
    monkeypatch.setenv("ZARRBASE_URL", "http://localhost:82")
    monkeypatch.setenv("ZARRBASE_TOKEN", "own")

    def found(text):
        endpoint = addresses.server_of(urls.parse(f"zarrbase://{text}"))
        return endpoint.url, endpoint.token

    assert found("/x") == found("127.0.0.1:82/x") == ("http://localhost:82", "own")
    assert found("one.test:81/x") == ("http://one.test:81/lab", "b")
    assert found("two.test/@prefix=a/x") == ("https://two.test/a", "a")
    assert found("two.test/@prefix=c/x") == ("https://two.test/c", None)
    assert found("one.test/x") == ("https://one.test", None)
    assert found("127.0.0.1:83/x") == ("http://127.0.0.1:83", None)
    with pytest.raises(zarrbase.ZarrbaseError, match="several servers"):
        found("two.test/x")


def test_commands_take_a_url(url, lab, path, command):
    zarr.create_group(f"{url}/g")
    lab.tag(path, "v1")
    assert command("attrs", "set", f"{url}/g", "source", url)[0] == 0
    assert command("copy", f"{url}/g/@as_of=v1", f"{url}/old")[0] == 0
    assert [node.attrs for node in lab.search(under=path)] == [{"source": url}, {}]
    assert command("search", "--count", "--under", url)[1] == "2\n"
    assert f"{url}/g" in command("show", f"{path}/g")[1]
    assert "cannot take @as_of=v1" in command("delete", f"{url}/g/@as_of=v1")[2]
    assert "more than one server" in command("move", f"{url}/g", "zarrbase://127.0.0.1:1/g")[2]
