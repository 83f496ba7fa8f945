"""Handles of one array, mine and another user's."""

import asyncio
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import zarr
import zarr.api.asynchronous as async_zarr
from zarr.storage import WrapperStore

from tests.support.forking import context

FUSED = "zarr.core.codec_pipeline.FusedCodecPipeline"


class Relay(WrapperStore):
    """Passes on copies of what it is given, from tasks of its own."""

    async def set(self, key, value):
        await asyncio.gather(super().set(key, type(value).from_bytes(value.to_bytes())))

    async def get(self, *arguments, **options):
        return await asyncio.create_task(super().get(*arguments, **options))


@pytest.fixture(params=["plain", "transaction", "wrapped", "fused"])
def setting(request):
    return request.param


@pytest.fixture
def working(lab, path, setting):
    """`with working() as store`, in each setting in which the promises about chunks must hold."""

    @contextmanager
    def opened():
        if setting == "transaction":
            with lab.transaction(path) as store:
                yield store
        else:
            store = lab.store(path)
            with zarr.config.set({"codec_pipeline.path": FUSED} if setting == "fused" else {}):
                yield Relay(store) if setting == "wrapped" else store

    return opened


@pytest.fixture(params=[3, 2], ids=["v3", "v2"])
def version(request):
    return request.param


@pytest.fixture
def created(store, version):
    data = np.arange(10)
    options = {"chunks": (2,), "zarr_format": version, "attributes": {"kept": 0, "gain": 1}}
    return zarr.create_array(store, name="a", data=data, **options)


@pytest.fixture(params=["created", "opened", "unpickled", "wrapped", "async"])
def mine(request, created, store):
    """A handle, got in each of the ways that give it a different base."""
    if request.param == "created":
        return created
    if request.param == "async":
        return zarr.Array(asyncio.run(async_zarr.open_array(store=store, path="a")))
    opened = zarr.open_group(Relay(store) if request.param == "wrapped" else store)["a"]
    if request.param == "unpickled":
        return pickle.loads(pickle.dumps(opened))
    return opened


@pytest.fixture
def theirs(created, ana, path):
    return zarr.open_array(ana.store(path), path="a")


@pytest.fixture(scope="package")
def eight():
    with ProcessPoolExecutor(8, context) as pool:
        yield pool
