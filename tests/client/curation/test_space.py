import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import new_user

both = pytest.mark.databases("sqlite", "postgres")
KB = bytes(1000)


def used(lab, path):
    return next(quota.used for quota in lab.quotas(path) if quota.path == path)


@both
def test_a_write_past_a_quota_is_refused_and_deleting_works(lab, path, command):
    store = lab.store(path)
    array = zarr.create_array(
        store, name="a", shape=(9000,), chunks=(1000,), dtype="u1", compressors=None
    )
    array[:2000] = 1
    assert command("quota", "set", path, "4kB")[0] == 0
    with pytest.raises(zarrbase.QuotaError, match=f"{path} past its quota of 4.0 kB, by"):
        array[2000:] = 1
    array[:2000] = 2
    lab.set_quota(path, 10)
    array[:1000] = 0
    array.resize((10,))
    lab.move(f"{path}/a", f"{path}/b")
    lab.delete(f"{path}/b")
    with pytest.raises(zarrbase.QuotaError):
        lab.restore(f"{path}/b")
    assert used(lab, path) == lab.usage(path).bytes
    lab.remove_quota(path)
    lab.restore(f"{path}/b")


@both
def test_transactions_and_branches_are_stopped_before_they_publish(lab, path):
    lab.store(path).store_bytes("old/k", KB * 2)
    lab.set_quota(path, 3000)
    with pytest.raises(zarrbase.QuotaError), lab.transaction(path) as store:
        store.store_bytes("new/k", KB * 2)
    lab.branch(path, "side")
    side = lab.store(path, branch="side")
    side.store_bytes("one", KB)
    with pytest.raises(zarrbase.QuotaError):
        side.store_bytes("two", KB)
    lab.store(path).store_bytes("main", KB)
    with pytest.raises(zarrbase.QuotaError):
        lab.merge(path, "side")
    with lab.transaction(path) as store:
        zarr.create_group(store, overwrite=True)
        store.store_bytes("new/k", KB)
    lab.merge(path, "side")
    assert used(lab, path) == lab.usage(path).bytes


@both
def test_the_count_is_exact_under_concurrent_changes(lab, path):
    for folder in (path, f"{path}/d0"):
        lab.set_quota(folder, 12_000)

    def change(seed):
        chance = random.Random(seed)
        one, other = (f"{path}/d{n}" for n in chance.sample(range(4), 2))
        with suppress(zarrbase.QuotaError, zarrbase.NotFoundError, zarrbase.ConflictError):
            chance.choice(
                [lambda: lab.store(one).store_bytes(f"k{seed % 5}", KB * chance.randrange(3))] * 6
                + [lambda: lab.move(one, other), lambda: lab.copy(one, other)]
                + [lambda: lab.delete(one, recursive=True), lambda: lab.restore(one)]
            )()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(change, range(120)))
    for folder in (path, f"{path}/d0"):
        assert used(lab, folder) == lab.usage(folder).bytes <= 12_000
    lab.purge(f"{path}/d1")
    assert used(lab, path) == lab.usage(path).bytes


def test_a_folders_own_admin_cannot_lift_its_quota(lab, path):
    lab.set_quota(path, "1GiB")
    user = new_user(lab, {f"{path}/mine": "admin"})
    user.set_quota(f"{path}/mine/part", 5)
    with pytest.raises(zarrbase.AccessError):
        user.set_quota(f"{path}/mine", 5)
    assert [(quota.bytes, quota.used) for quota in user.quotas()] == [(2**30, None), (5, 0)]


@both
def test_usage_by_user(lab, ana, path, command, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones(4000, "u1"), compressors=None)
    lab.set_quota(path, 5000)
    zarrbase.import_data(tmp_path / "a.zarr", lab.store(f"{path}/linked"), link=True)
    ana.store(path).store_bytes("in/k", KB)
    with ana.transaction(path) as store:
        store.store_bytes("in/k", KB * 2)
    lab.move(f"{path}/in", f"{path}/moved")
    found = {one.user: one for one in lab.usage_by_user(path)}
    assert (found[ana.user].live_bytes, found["admin"].linked_bytes) == (2000, 4000)
    assert found[ana.user].history_bytes == lab.usage(path).history_bytes
    assert [ana.user, "2000"] == command("du", path, "--by", "user", "--bytes")[1].split()[4:6]
    with pytest.raises(zarrbase.QuotaError):
        lab.materialize(path)
    lab.set_quota(path, 9000)
    lab.materialize(path)
    assert used(lab, path) == lab.usage(path).bytes
