"""Clients that work at random, and keep a ledger of what the server has acknowledged."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import zarr

import zarrbase
from tests.support.programs import wait_for
from zarrbase.errors import BusyError, StorageFullError, UnavailableError

CLEAR_ERRORS = UnavailableError, StorageFullError


def content(serial):
    """Bytes that no other write has, of a few bytes up to 2 MB."""
    chance = np.random.default_rng(serial)
    return b"%12d" % serial + chance.bytes(int(2e6 ** chance.random()))


class Client:
    """`step` makes one write. If it raises, that write may have been applied, but only whole."""

    def __init__(self, lab, folder, chance, scratch):
        self.lab, self.folder, self.chance, self.scratch = lab, folder, chance, scratch
        self.store = lab.store(folder)
        self.prepare()

    def prepare(self):
        pass


class Overwriter(Client):
    """Writes a few keys again and again. One that is in doubt is never written again."""

    def prepare(self):
        self.allowed, self.names = {}, (f"k{n}" for n in itertools.count())
        self.keys = [next(self.names) for _ in range(4)]

    def step(self):
        key, serial = self.keys.pop(0), self.chance.getrandbits(36)
        self.keys.append(next(self.names))
        self.allowed.setdefault(key, {None}).add(serial)
        self.store.store_bytes(key, content(serial))
        self.keys[-1], self.allowed[key] = key, {serial}
        self.verify_key(self.store, self.chance.choice(list(self.allowed)))

    def verify(self, lab):
        for key in self.allowed:
            self.verify_key(lab.store(self.folder), key)

    def verify_key(self, store, key):
        serial = None
        with suppress(KeyError):
            data = store.load_bytes(key)
            assert data == content(serial := int(data[:12])), f"{key} is torn"
        assert serial in self.allowed[key], f"{key} has lost a write"


class Appender(Client):
    """Adds keys that nothing replaces, so that the loss of any one shows at the end."""

    def prepare(self):
        self.stored = []

    def step(self):
        name = str(self.chance.getrandbits(60))
        self.store.store_bytes(name, name.encode() * 50)
        self.stored.append(name)

    def verify(self, lab):
        store = lab.store(self.folder)
        assert all(store.load_bytes(name) == name.encode() * 50 for name in self.stored)


class Annotator(Client):
    """Makes nodes with a typed attribute, which search must find."""

    def prepare(self):
        self.stored, self.serials = set(), itertools.count()

    def step(self):
        number = next(self.serials)
        node = {"zarr_format": 3, "node_type": "group", "attributes": {"n": np.uint32(number)}}
        self.store.store_meta(f"{number}/zarr.json", node)
        self.stored.add(number)
        assert self.lab.search(f"n = {number}", under=self.folder).count() == 1

    def verify(self, lab):
        found = {node.name: node.attrs["n"] for node in lab.search(under=self.folder)}
        assert found.keys() == {node.name for node in lab.ls(self.folder)}
        assert all(type(n) is np.uint32 and str(n) == name for name, n in found.items())
        assert self.stored <= set(found.values())


class Counting(Client):
    """Adds one to every chunk of an array and to an attribute, in a transaction."""

    def prepare(self):
        self.begun = self.done = 0
        zarr.create_array(self.store, shape=8000, chunks=1000, dtype="i8", attributes={"n": 0})

    def step(self):
        self.begun += 1
        with self.lab.transaction(self.folder) as store:
            array = zarr.open_array(store)
            array[:] = array[:] + 1
            array.attrs["n"] += 1
        self.done += 1

    def verify(self, lab):
        array = zarr.open_array(lab.store(self.folder), mode="r")
        assert self.done <= array.attrs["n"] <= self.begun
        assert (array[:] == array.attrs["n"]).all()


class Importer(Client):
    def prepare(self):
        self.begun, self.done = 0, set()
        self.values = np.arange(12_000).reshape(12, -1)
        source = zarr.create_group(self.scratch / self.folder)
        source.create_array("a", data=self.values, chunks=(1, 1000))

    def step(self):
        self.begun += 1
        target = self.lab.store(f"{self.folder}/{self.begun}")
        zarrbase.import_data(self.scratch / self.folder, target)
        self.done.add(self.begun)

    def verify(self, lab):
        found = {int(node.name) for node in lab.ls(self.folder)}
        assert self.done <= found
        for number in found:
            array = zarr.open_array(lab.store(f"{self.folder}/{number}/a"), mode="r")
            assert np.array_equal(array[:], self.values)


class Mover(Client):
    """Moves an array on and on. A move would fail if it came twice."""

    def prepare(self):
        self.place = 0
        zarr.create_array(self.lab.store(f"{self.folder}/0"), data=np.arange(40), chunks=(4,))

    def step(self):
        for place in [int(node.name) for node in self.lab.ls(self.folder)]:
            assert place >= self.place
            self.lab.move(f"{self.folder}/{place}", f"{self.folder}/{place + 1}")
            self.place = place + 1

    def verify(self, lab):
        [node] = lab.ls(self.folder)
        assert int(node.name) >= self.place
        assert zarr.open_array(lab.store(node.path), mode="r")[:].tolist() == list(range(40))


class Issuer(Client):
    """Makes tokens, each of which must exist once and work."""

    def prepare(self):
        self.secrets, self.serials = {}, itertools.count()

    def step(self):
        name = f"{self.folder} {next(self.serials)}"
        self.secrets[name] = self.lab.create_token(name=name)
        if self.chance.random() < 0.8:
            del self.secrets[name]
            self.lab.revoke_token(name)

    def verify(self, lab):
        names = Counter(token.name for token in lab.tokens() if token.name.startswith(self.folder))
        assert set(names.values()) <= {1}
        assert all(zarrbase.connect(lab.url, secret).whoami() for secret in self.secrets.values())


class CellWriter(Client):
    """Writes cells that share compressed chunks or shards."""

    def prepare(self):
        self.expected, self.doubts = np.zeros((64, 256), "i8"), np.zeros((64, 256), bool)
        for name, shards in (("chunks", None), ("shards", (32, 128))):
            store = self.lab.store(f"{self.folder}/{name}")
            zarr.create_array(store, shape=(64, 256), chunks=(8, 32), shards=shards, dtype="i8")

    def step(self):
        top, left = self.chance.randrange(64), self.chance.randrange(256)
        cells, value = np.s_[top : top + 12, left : left + 50], self.chance.getrandbits(60)
        self.doubts[cells] = True
        for name in ("chunks", "shards"):
            zarr.open_array(self.lab.store(f"{self.folder}/{name}"))[cells] = value
        self.expected[cells], self.doubts[cells] = value, False
        self.verify(self.lab)

    def verify(self, lab):
        for name in ("chunks", "shards"):
            found = zarr.open_array(lab.store(f"{self.folder}/{name}"), mode="r")[:]
            assert ((found == self.expected) | self.doubts).all()


class Merger(Client):
    """Adds one to a cell on a branch, and to its neighbour on the main line, and merges."""

    def prepare(self):
        self.done = 0
        zarr.create_array(self.store, data=np.ones(2, "i8"))

    def step(self):
        self.lab.branch(self.folder, "side")
        for cell, branch in enumerate(("side", None)):
            zarr.open_array(self.lab.store(self.folder, branch=branch))[cell] += 1
        self.lab.merge(self.folder, "side")
        self.lab.delete_branch(self.folder, "side")
        self.done += 1

    def verify(self, lab):
        assert zarr.open_array(lab.store(self.folder), mode="r")[:].tolist() == [self.done + 1] * 2
        assert lab.branches(self.folder) == []


class Linker(Importer):
    """Links a store, and copies some of the links in. The server must not touch the files."""

    def step(self):
        self.begun += 1
        target = f"{self.folder}/{self.begun}"
        zarrbase.import_data(self.scratch / self.folder, self.lab.store(target), link=True)
        self.done.add(self.begun)
        if self.chance.random() < 0.3:
            assert not self.lab.materialize(target).problems

    def verify(self, lab):
        super().verify(lab)
        assert np.array_equal(zarr.open_array(self.scratch / self.folder / "a")[:], self.values)


class Watcher(Client):
    """Follows its own writes. The feed gives each once and in order, or says that gc came first."""

    def prepare(self):
        self.serials, self.cursor = itertools.count(), self.lab.revision()

    def step(self):
        names = [f"{next(self.serials):08}" for _ in range(3)]
        for name in names:
            self.store.store_bytes(name, b"x")
        try:
            feed = self.lab.watch(self.folder, after=self.cursor, timeout=100)
            found = list(itertools.islice(feed, 3))
        except zarrbase.ExpiredError:
            self.cursor = self.lab.revision()
        else:
            assert [change.path for change in found] == [f"{self.folder}/{n}" for n in names]
            self.cursor = found[-1].cursor

    def verify(self, lab):
        assert lab.usage(self.folder).keys == next(self.serials)


class Deriver(Client):
    """Changes a coordinate, whose extent the index must then have, and no longer the old one."""

    def prepare(self):
        self.value = 1
        zarr.create_array(
            self.lab.store(f"{self.folder}/x"), data=np.ones(2), dimension_names=["x"]
        )

    def step(self):
        zarr.open_array(self.lab.store(f"{self.folder}/x"))[:] = self.value + 1
        self.value += 1
        self.verify(self.lab)

    def verify(self, lab):
        lab.wait_for_index()
        extent = lab.search(under=self.folder).facets("@coords.x")["@coords.x"]
        assert (extent.min, extent.max) == (self.value, self.value)


class Collector(Client):
    """Runs gc with no retention, so that blobs are compacted and deleted under the others."""

    retention = "0"

    def step(self):
        with suppress(BusyError):
            # A blob whose values are moved again and again is left to a later run.
            problems = self.lab.gc(retention=self.retention).problems
            assert all(problem.endswith("is in constant use") for problem in problems), problems
        time.sleep(0.1)

    def verify(self, lab):
        assert not lab.gc(retention=self.retention).problems


# The patient retry until they succeed, and the hasty give up at the first failure.
PATIENT = [Overwriter, Appender, Annotator, Counting, Importer, Mover, Issuer, Collector]
EVERY_KIND = [*PATIENT, CellWriter, Merger, Linker, Watcher, Deriver]  # These need a link root.
HASTY = [Overwriter, Appender, Annotator, Mover]


class Crowd:
    """Clients at work, each as a user of its own. On leaving, every ledger is verified."""

    def __init__(self, server, scratch, patient=PATIENT, hasty=HASTY, url=None, may_fail=False):
        self.server, self.lab = server, zarrbase.connect(server.url, server.token, retry_seconds=60)
        self.acknowledged, self.refused = Counter(), Counter()
        self._clients, self._failures, self._stop = [], [], threading.Event()
        self._may_fail = may_fail
        for number, kind in enumerate([*patient, *hasty]):
            self.lab.create_user(name := f"{kind.__name__.lower()}-{number:02}")
            self.lab.grant(name, "", "admin")
            seconds, token = 600 * (number < len(patient)), self.lab.create_token(name)
            own = zarrbase.connect(url or server.url, token, retry_seconds=seconds)
            self._clients.append(kind(own, name, random.Random(number), scratch))
        self._threads = [threading.Thread(target=self._work, args=[c]) for c in self._clients]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.wait_for_all()
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()
        if kind is None:
            self._raise_any_failure()
            for client in self._clients:
                client.verify(self.lab)
            checked = self.server.check()
            assert checked.returncode == 0, checked.stdout + checked.stderr
            assert "the request failed" not in self.server.log.read_text()
            counts = f"{self.acknowledged.total():,} acknowledged, {self.refused.total():,} failed"
            print(f"{counts}. {checked.stdout.strip()}")

    def wait_for_all(self):
        """Until each client has had another write acknowledged."""
        before = self.acknowledged.copy()
        self._wait(
            lambda: all(self.acknowledged[c.folder] > before[c.folder] for c in self._clients)
        )

    def wait_for_refusal(self):
        before = self.refused.total()
        self._wait(lambda: self.refused.total() > before)

    def _wait(self, ready):
        wait_for(lambda: self._raise_any_failure() or ready(), 120)

    def _raise_any_failure(self):
        if self._failures:
            raise self._failures[0]

    def _work(self, client):
        may_fail = self._may_fail or not client.lab.endpoint.retry_seconds
        while not self._stop.is_set():
            try:
                client.step()
                self.acknowledged[client.folder] += 1
            except Exception as error:
                if not (may_fail and isinstance(error, CLEAR_ERRORS)):
                    self._failures.append(error)
                    return
                self.refused[error.code] += 1
                time.sleep(0.05)
