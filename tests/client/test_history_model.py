"""Any mix of changes leaves every retained revision as a model of plain dicts says."""

import json
import math
import secrets
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from zarr.core.sync import collect_aiterator, sync

import zarrbase
from tests.conftest import start_server
from tests.support.matrix import examples
from zarrbase import ConflictError, ExpiredError, InvalidError, NotFoundError

pytestmark = pytest.mark.databases("sqlite", "postgres")

FOLDERS = st.sampled_from(["a", "a/b", "a0", "é", "é/b"])
KEYS = st.builds("{}/{}".format, FOLDERS, st.sampled_from(["0", "1", "zarr.json"]))
WRITES = st.lists(
    st.tuples(KEYS, st.sampled_from(["set", "set", "large", "delete"])), min_size=1, max_size=4
)


def under(state, folder):
    return {key: value for key, value in state.items() if key.startswith(f"{folder}/")}


def outside(state, folder):
    return {key: value for key, value in state.items() if not key.startswith(f"{folder}/")}


def changed(old, new):
    return {key for key in old | new if old.get(key) != new.get(key)}


def merged(base, source, target):
    """Return the three-way merge of whole values, and the keys that it cannot decide."""
    incoming = changed(base, source)
    kept = {key: value for key, value in target.items() if key not in incoming}
    both = incoming & changed(base, target) & changed(source, target)
    return kept | {key: source[key] for key in incoming & source.keys()}, both


def may_conflict(incoming, concurrent):
    """Whether both sides wrote a key, or one wrote a group and the other something in it."""
    pairs = [(a, b) for a in incoming for b in concurrent]
    return any(b.startswith(a.removesuffix("zarr.json")) for p in pairs for a, b in (p, p[::-1]))


def read(store):
    found = collect_aiterator(store.list())
    values = sync(store.get_partial_values(None, [(key, None) for key in found]))
    assert sorted(collect_aiterator(store.list_dir(""))) == sorted({k.split("/")[0] for k in found})
    documents = store.load_meta_many(key for key in found if key.endswith("zarr.json"))
    return {
        key: documents.get(key) or value.to_bytes()
        for key, value in zip(found, values, strict=True)
    }


class Catalog(RuleBasedStateMachine):
    def __init__(self, lab):
        super().__init__()
        self.lab, self.top = lab, secrets.token_hex(4)
        self.store, self.now, self.count = lab.store(self.top), {}, 0
        self.past, self.times, self.tags, self.trash = {}, {}, {}, []
        self.horizon, self.open = 0, None
        # By others, since the open transaction began. A restore may rewrite a key as it is.
        self.touched, self.maybe_touched = set(), set()
        # The branch's state by revision, and each of its bases with the revision that ended it.
        self.side, self.side_past, self.bases = None, {}, {}
        self.rewritten = {}  # The keys that each revision may have given a new row.

    def record(self, state):
        self.touched |= changed(self.now, state)
        revision = self.lab.revision()
        self.rewritten[revision], self.now = changed(self.now, state), state
        self.past[revision], self.times[revision] = state, datetime.now(UTC)

    def at(self, folder):
        return f"{self.top}/{folder}"

    def apply(self, store, state, key, action):
        self.count += 1
        if action == "delete":
            sync(store.delete(key))
            return {other: value for other, value in state.items() if other != key}
        if key.endswith("zarr.json"):
            value = {"zarr_format": 3, "node_type": "group", "attributes": {"n": self.count}}
            store.store_bytes(key, json.dumps(value).encode())
        else:
            store.store_bytes(
                key, value := b"%d." % self.count * (30_000 if action == "large" else 1)
            )
        return state | {key: value}

    @rule(writes=WRITES)
    def write(self, writes):
        for key, action in writes:
            self.record(self.apply(self.store, self.now, key, action))

    @rule(folder=FOLDERS)
    def delete(self, folder):
        if under(self.now, folder):
            self.trash.append((folder, self.lab.delete(self.at(folder), recursive=True), self.now))
            self.record(outside(self.now, folder))

    @rule(source=FOLDERS, goal=FOLDERS, verb=st.sampled_from(["move", "copy"]))
    def move_or_copy(self, source, goal, verb):
        moved = {goal + key[len(source) :]: v for key, v in under(self.now, source).items()}
        if not moved or under(self.now, goal) or f"{goal}/".startswith(f"{source}/"):
            with pytest.raises((InvalidError, ConflictError, NotFoundError)):
                getattr(self.lab, verb)(self.at(source), self.at(goal))
        else:
            getattr(self.lab, verb)(self.at(source), self.at(goal))
            self.record((outside(self.now, source) if verb == "move" else self.now) | moved)

    @precondition(lambda self: self.past)
    @rule(folder=FOLDERS, data=st.data())
    def restore(self, folder, data):
        revision = list(self.past)[data.draw(st.integers(0, len(self.past) - 1))]
        old, expected = under(self.past[revision], folder), None
        if not self.is_kept(revision, folder):
            expected = ExpiredError
        elif not old:
            expected = NotFoundError
        if expected:
            with pytest.raises(expected):
                self.lab.restore(self.at(folder), as_of=revision)
        else:
            self.lab.restore(self.at(folder), as_of=revision)
            self.maybe_touched |= old.keys()
            self.record(
                self.groups_above(
                    folder,
                    self.past[revision] if self.is_kept(revision, folder.split("/")[0]) else {},
                )
                | outside(self.now, folder)
                | old
            )

    @precondition(lambda self: self.trash and self.trash[-1][1] == max(self.past) > self.horizon)
    @rule(writes=WRITES)
    def undelete(self, writes):
        folder, _, before = self.trash.pop()
        self.write(writes)
        kept = self.now
        for displaced in self.lab.restore(self.at(folder)).displaced:
            assert displaced.path in [item.path for item in self.lab.trash(self.top)]
            kept = outside(kept, displaced.path.removeprefix(f"{self.top}/"))
        self.maybe_touched |= self.now.keys() | before.keys()
        self.record(self.groups_above(folder, before) | kept | under(before, folder))

    @rule(folder=FOLDERS)
    def tag(self, folder):
        if under(self.now, folder):
            name = f"t{len(self.past)}"
            self.tags[folder, name] = (
                self.lab.tag(self.at(folder), name).revision,
                under(self.now, folder),
            )

    @precondition(lambda self: self.tags)
    @rule()
    def untag(self):
        folder, name = next(iter(self.tags))
        self.lab.untag(self.at(folder), name)
        del self.tags[folder, name]

    @rule(writes=WRITES, cleared=st.none() | FOLDERS)
    def stage(self, writes, cleared):
        if self.open is None:
            self.open = self.lab.transaction(self.top)
            self.inside, self.view, self.base = self.open.__enter__(), self.now, self.lab.revision()
            self.began = self.now
            self.touched, self.maybe_touched, self.staged, self.cleared = set(), set(), set(), set()
        if cleared:
            sync(self.inside.delete_dir(cleared))
            self.staged |= under(self.view, cleared).keys()
            self.view, self.cleared = outside(self.view, cleared), self.cleared | {cleared}
        for key, action in writes:
            if action != "delete" or key in self.view:
                self.view = self.apply(self.inside, self.view, key, action)
                self.staged.add(key)

    @precondition(lambda self: self.open)
    @rule(commits=st.sampled_from([True, True, False]))
    def end(self, commits):
        ending, self.open = self.open, None
        if not commits:
            ending.__exit__(RuntimeError, None, None)
            return
        # A transaction is refused if a group above its writes has gone or been replaced.
        near = {
            f"{key[:end]}/zarr.json"
            for key in {*self.staged, *(f"{c}/" for c in self.cleared)}
            for end, c in enumerate(key)
            if c == "/"
        }
        rivals = dict.fromkeys(self.touched | self.maybe_touched)
        try:
            ending.__exit__(None, None, None)
        except ConflictError:
            assert rivals.keys() & (self.staged | near) or any(
                under(rivals, c) for c in self.cleared
            )
            return
        assert not any(
            under(self.now, c).keys() & changed(self.began, self.now) for c in self.cleared
        )
        both = self.staged & self.now.keys() & self.view.keys()
        assert all(self.now[key] == self.began.get(key) for key in both)
        kept = {key: value for key, value in self.now.items() if key not in self.staged}
        self.record(kept | {key: self.view[key] for key in self.staged & self.view.keys()})

    @precondition(lambda self: self.now)
    @rule(writes=WRITES, cleared=st.none() | FOLDERS, is_atomic=st.booleans())
    def write_on_the_branch(self, writes, cleared, is_atomic):
        if self.side is None:
            self.rebase(self.lab.branch(self.top, "side").base, self.now)
            self.side = self.lab.store(self.top, branch="side")
        state = self.side_past[max(self.side_past)]
        with (
            self.lab.transaction(self.top, branch="side")
            if is_atomic
            else nullcontext(self.side) as store
        ):
            if cleared:
                sync(store.delete_dir(cleared))
                state = outside(state, cleared)
            for key, action in writes:
                state = self.apply(store, state, key, action)
        self.side_past[self.lab.revision()] = state

    def rebase(self, base, state):
        revision = self.lab.revision()
        self.bases = {b: min(until, revision) for b, until in self.bases.items()} | {base: math.inf}
        self.side_past[revision] = state

    @precondition(lambda self: self.side)
    @rule(verb=st.sampled_from(["merge", "merge", "update_branch"]))
    def merge(self, verb):
        base, latest = max(self.bases), self.lab.revision()
        then, side = self.state_at(base), self.side_past[max(self.side_past)]
        expected, both = merged(then, side, self.now)
        try:
            getattr(self.lab, verb)(self.top, "side")
        except ConflictError:
            assert may_conflict(changed(then, side), self.written_after(base))
            getattr(self.lab, verb)(self.top, "side", prefer="branch")
            found = read(self.side)  # A group that conflicts comes whole from the branch.
            assert all(found.get(key) == side.get(key) for key in changed(expected, found))
            expected = found
        else:
            assert not both
        if verb == "merge":
            self.maybe_touched |= expected.keys()
            self.record(expected)
        self.rebase(self.lab.revision() if verb == "merge" else latest, expected)

    @precondition(lambda self: self.side)
    @rule()
    def delete_the_branch(self):
        self.every_revision_reads_as_it_was()
        self.lab.delete_branch(self.top, "side")
        self.side, self.side_past, self.bases = None, {}, {}

    @precondition(lambda self: self.past)
    @rule(back=st.integers(0, 4))
    def revert(self, back):
        for event in self.lab.history(self.top)[back:][:1]:
            done, before = self.state_at(event.revision), self.state_at(event.before)
            if event.action == "move" or event.before < self.horizon or done == before:
                return
            expected, both = merged(done, before, self.now)
            try:
                self.lab.revert(event)
            except ConflictError:
                assert may_conflict(changed(done, before), self.written_after(event.revision))
            else:
                assert not both
                self.maybe_touched |= expected.keys()
                self.record(expected)

    def state_at(self, revision):
        return self.past.get(max((n for n in self.past if n <= revision), default=None), {})

    def written_after(self, revision):
        return {key for n, own in self.rewritten.items() if n > revision for key in own}

    @precondition(lambda self: self.past)
    @rule(share=st.sampled_from([0, 0.5, 1]), dry_run=st.sampled_from([False, False, True]))
    def gc(self, share, dry_run):
        since = list(self.times.values())[int((len(self.times) - 1) * share)]
        done = self.lab.gc(
            retention=0 if share == 1 else datetime.now(UTC) - since, dry_run=dry_run
        )
        assert done.problems == []
        assert [hold.kind for hold in done.holds].count("transaction") == bool(self.open)
        if not dry_run:
            self.horizon = done.horizon
            self.every_revision_reads_as_it_was()

    def groups_above(self, folder, state):
        key = folder.rpartition("/")[0] + "/zarr.json"
        return {key: state[key]} if key in state else {}

    def is_kept(self, revision, folder):
        pins = [
            f"{tagged}/" for (tagged, _), (number, _) in self.tags.items() if number == revision
        ]
        is_base = self.open is not None and revision == self.base
        is_base |= self.bases.get(revision, 0) > self.horizon
        return revision >= self.horizon or is_base or f"{folder}/".startswith(tuple(pins))

    @invariant()
    def the_present_and_the_transaction_read_as_they_are(self):
        assert read(self.store) == self.now
        assert self.open is None or read(self.inside) == self.view
        assert self.side is None or read(self.side) == self.side_past[max(self.side_past)]
        found = {f"{n.path}/zarr.json": n.attrs for n in self.lab.search("n > 0", under=self.top)}
        assert found == {
            self.at(k): v["attributes"] for k, v in self.now.items() if isinstance(v, dict)
        }

    def every_revision_reads_as_it_was(self):
        for revision, state in self.past.items():
            if self.is_kept(revision, "."):
                assert read(self.lab.store(self.top, as_of=revision)) == state
            else:
                with pytest.raises(ExpiredError):
                    self.lab.store(self.top, as_of=revision)
        for revision, state in self.side_past.items():
            if revision >= self.horizon:
                assert read(self.lab.store(self.top, branch="side", as_of=revision)) == state
        for (folder, name), (_, state) in self.tags.items():
            found = read(self.lab.store(self.at(folder), as_of=name))
            assert {f"{folder}/{key}": value for key, value in found.items()} == state

    def teardown(self):
        if self.open:
            self.end(commits=False)
        self.every_revision_reads_as_it_was()
        assert self.lab.check().damaged == 0
        with suppress(NotFoundError):
            self.lab.purge(self.top, tags=True)


@pytest.mark.parametrize("chunks", ["directory", "s3"])
@pytest.mark.sampled(1)
def test_every_retained_revision_reads_as_the_model_says(request, tmp_path, database, chunks, size):
    with start_server(request, tmp_path, database, chunks) as server:
        lab = zarrbase.connect(server.url, server.token)
        count = size(10, 100) if chunks == "directory" else size(3, 20)
        run_state_machine_as_test(
            lambda: Catalog(lab),
            settings=settings(
                max_examples=examples(count), stateful_step_count=50, phases=["generate"]
            ),
        )
