"""zarr's own suites for a Store, with no test overridden."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from zarr.core.buffer import cpu
from zarr.testing.stateful import ZarrHierarchyStateMachine, ZarrStoreStateMachine
from zarr.testing.store import StoreTests

import zarrbase
from tests.conftest import http_client
from tests.support.matrix import examples


class TestStore(StoreTests[zarrbase.Store, cpu.Buffer]):
    store_cls = zarrbase.Store
    buffer_cls = cpu.Buffer

    @pytest.fixture
    def store_kwargs(self, stack, path, clients):
        self.http = clients(stack)
        return {"url": stack.url, "path": path, "token": stack.token}

    async def set(self, store, key, value):
        self.http.put(f"/zarr/{store.path}/{key}", content=value.to_bytes()).raise_for_status()

    async def get(self, store, key):
        reply = self.http.get(f"/zarr/{store.path}/{key}").raise_for_status()
        return cpu.Buffer.from_bytes(reply.content)

    def test_store_repr(self, store):
        assert repr(store) == f"zarrbase.Store('{store.endpoint.url}', '{store.path}')"

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing


@pytest.fixture(scope="module")
def clients():
    made = {}
    yield lambda server: made.get(server) or made.setdefault(server, http_client(server))
    for client in made.values():
        client.close()


@pytest.mark.parametrize(
    ("machine", "count"), [(ZarrStoreStateMachine, 8), (ZarrHierarchyStateMachine, 5)]
)
def test_state_machine(stack, path, machine, count, size):
    store = zarrbase.Store(stack.url, path, token=stack.token)
    run_state_machine_as_test(
        lambda: machine(store),
        settings=settings(max_examples=examples(size(count, 10 * count)), stateful_step_count=30),
    )
