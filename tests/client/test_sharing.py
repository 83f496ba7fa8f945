"""Users, teams, grants and tokens, and what each lets a caller see."""

import time
from datetime import timedelta

import httpx
import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.conftest import new_user
from zarrbase import AccessError, InvalidError
from zarrbase.client.transport import http
from zarrbase.client.transport.event_loops import run

pytestmark = pytest.mark.databases("sqlite", "postgres")


def make(lab, path, **attributes):
    return zarr.create_array(lab.store(path), data=np.arange(4), chunks=(2,), attributes=attributes)


def test_what_is_hidden_shows_nowhere(lab, path):
    with lab.transaction(path) as store:
        root = zarr.create_group(store, attributes={"secret": 1})
        for name in ("a/x", "a-secret/x", "a2secret/x", "b/secret", "z/deep/y", "z/deep/gone"):
            attributes = {"secret" if "secret" in name else "open": 1}
            root.create_array(name, data=np.arange(4), chunks=(2,), attributes=attributes)
    lab.attrs(f"{path}/z")["secret"] = 2
    make(lab, f"{path}/b/secret2")
    lab.move(f"{path}/b/secret2", f"{path}/a/moved")
    lab.tag(f"{path}/b", "secret"), lab.tag(f"{path}/a", "open")
    lab.delete(f"{path}/b/secret"), lab.delete(f"{path}/z/deep/gone")
    make(lab, f"{path}/b/secret3"), lab.purge(f"{path}/b/secret3")
    folders = [f"{path}/a", f"{path}/z/deep"]
    ana = new_user(lab, dict.fromkeys([*folders, f"{path}/empty-secret"], "read"))
    paths = [node.path for folder in folders for node in lab.search(under=folder)]
    assert [node.path for node in ana.search()] == paths
    assert (ana.search().count(), ana.search("secret >= 1").count()) == (len(paths), 0)
    assert [node.path for node in ana.ls()] == [path]
    assert [(n.path, n.kind) for n in ana.ls(path)] == [
        (folders[0], "group"),
        (f"{path}/z", "folder"),
    ]
    assert ana.usage().keys == sum(lab.usage(folder).keys for folder in folders)
    assert [tag.name for tag in ana.tags()] == ["open"]
    assert [item.path for item in ana.trash()] == [f"{path}/z/deep/gone"]
    events = list(ana.history_json("", None))
    assert [event["action"] for event in events] == ["delete", "move", "transaction"]
    assert events[-1]["chunks"]["written"] == 6
    assert (ana.node(f"{path}/z").attrs, "open" in ana.fields()) == ({}, True)
    seen = events, ana.fields(), ana.search().facets("@name"), list(ana.ls(path))
    assert "secret" not in repr(seen)
    with pytest.raises(InvalidError) as refusal:
        ana.store(folders[0], as_of="secret")
    assert f"{path}/b" not in str(refusal.value)
    with pytest.raises(AccessError):
        zarr.open_group(ana.store(path), mode="r")


def test_a_deletion_from_above_is_seen_and_undone_for_ones_own_part(lab, path):
    root = zarr.create_group(lab.store(path))
    for name in ("mine", "theirs"):
        root.create_array(name, data=np.arange(4))
    ana, size = new_user(lab, {f"{path}/mine": "write"}), lab.usage(f"{path}/mine")
    lab.delete(path, recursive=True)
    assert [(d.path, d.keys, d.bytes) for d in ana.trash()] == [(f"{path}/mine", 2, size.bytes)]
    ana.restore(f"{path}/mine")
    assert (lab.usage(path), ana.trash()) == (size, [])


def test_many_hidden_changes_do_not_distort_the_history(lab, path):
    group = {"zarr_format": 3, "node_type": "group"}
    lab.store(path).store_meta_many({f"{name}/zarr.json": group for name in "az"})
    names = ["a", *(f"m{n}" for n in range(205)), "z"]
    edited = group | {"attributes": {"n": 1}}
    lab.store(path).store_meta_many({f"{name}/zarr.json": edited for name in names})
    lab.tag(path, "all", message="about m")
    ana = new_user(lab, {f"{path}/a": "read", f"{path}/z": "read"})
    own = [next(lab.history_json(f"{path}/{name}", 1))["changes"] for name in "az"]
    assert next(ana.history_json(path, 1))["changes"] == own[0] + own[1]
    assert [(tag.name, tag.message) for tag in ana.tags(path)] == [("all", None)]


def test_a_transaction_is_not_ended_by_a_reader_and_ends_with_its_user(lab, path):
    ana = new_user(lab, {path: "write"})
    begun = run(http.post(ana.endpoint, "/transactions", path=path, resume="x"))["transaction"]
    reader = zarrbase.connect(lab.url, ana.create_token(role="read"))
    with pytest.raises(AccessError):
        run(http.call_json(reader.endpoint, http.Request("DELETE", f"/transactions/{begun}")))
    lab.remove_user(ana.user), lab.create_user(ana.user), lab.grant(ana.user, path, "write")
    again = zarrbase.connect(lab.url, lab.create_token(ana.user))
    with pytest.raises(zarrbase.ExpiredError):
        run(http.post(again.endpoint, f"/transactions/{begun}/commit"))


def test_both_ends_of_a_move_or_copy_are_checked(lab, path):
    ana = new_user(lab, {f"{path}/r": "read", f"{path}/w": "write"})
    for name in "rwh":
        make(lab, f"{path}/{name}/a")
    refused = [
        (ana.move, "r", "w"),
        (ana.move, "w", "r"),
        (ana.copy, "h", "w"),
        (ana.copy, "w", "r"),
    ]
    for act, source, target in refused:
        with pytest.raises(AccessError):
            act(f"{path}/{source}/a", f"{path}/{target}/b")
    ana.copy(f"{path}/r/a", f"{path}/w/b")
    assert zarr.open_array(ana.store(f"{path}/w/b"))[3] == 3
    with pytest.raises(AccessError):
        ana.store(path).store_bytes("w", b"a key beside the folder")


@pytest.mark.parametrize("end", ["grant", "role", "team", "token", "user"])
def test_access_ends_at_once_in_the_middle_of_writing(lab, path, end):
    ana = new_user(lab, {f"{path}-other": "write"})
    lab.create_team(path), lab.add_member(path, ana.user)
    ana.store(f"{path}-other").store_bytes("k", b"")
    lab.grant(path, path, "write")
    array = make(ana, path)
    with pytest.raises(AccessError), ana.transaction(path) as pending:  # noqa: PT012
        pending.store_bytes("staged", b"x")
        {
            "grant": lambda: lab.revoke(path, path),
            "role": lambda: lab.grant(path, path, "read"),
            "team": lambda: lab.remove_member(path, ana.user),
            "token": lambda: lab.revoke_token(lab.tokens(ana.user)[0].id),
            "user": lambda: lab.remove_user(ana.user),
        }[end]()
        with pytest.raises(AccessError):
            array[:] = 9
    assert zarr.open_array(lab.store(path))[:].tolist() == [0, 1, 2, 3]
    assert lab.usage(path).keys == 3


def test_a_narrowed_token_does_less_and_makes_no_other(lab, path):
    make(lab, f"{path}/a"), make(lab, f"{path}/b")
    narrow = zarrbase.connect(lab.url, lab.create_token(path=f"{path}/a", role="read"))
    assert narrow.whoami().roles == {f"{path}/a": "read"}
    assert [node.path for node in narrow.search()] == [f"{path}/a"]
    for refused in (
        lambda: narrow.attrs(f"{path}/a").update(n=1),
        lambda: narrow.node(f"{path}/b"),
        lambda: narrow.share(f"{path}/a"),
        narrow.create_token,
        narrow.gc,
    ):
        with pytest.raises(AccessError):
            refused()


@pytest.mark.sampled(1)
def test_a_token_expires_and_so_do_those_that_it_made(lab, path):
    brief = zarrbase.connect(lab.url, lab.create_token(expires=timedelta(seconds=2)))
    made = zarrbase.connect(lab.url, brief.create_token(name=path))
    made.store(path).store_bytes("k", b"")
    while any(token.name == path for token in lab.tokens()):
        time.sleep(0.1)
    for refused in (brief.whoami, lambda: made.store(path).store_bytes("k", b"")):
        with pytest.raises(AccessError):
            refused()


def test_the_public_reads_the_present_and_tags_but_no_other_past(own_lab, tmp_path):
    dataset = xr.Dataset({"t": ("x", np.arange(3.0))}, attrs={"patient": "named"})
    zarrbase.to_zarr(dataset, own_lab.store("open"))
    before = own_lab.revision()
    del own_lab.attrs("open")["patient"]
    own_lab.grant("public", "open", "read")
    own_lab.tag("open", "paper"), make(own_lab, "closed")
    own_lab.attrs("open")["note"] = "later"
    guest = zarrbase.connect(own_lab.url, "")
    assert xr.open_zarr(guest.store("open", read_only=True)).t[2] == 2
    assert dict(guest.attrs("open", as_of="paper")) == {}
    pinned = guest.revision("open")
    own_lab.move("closed", "shut")
    assert dict(guest.attrs("open", as_of=pinned)) == {"note": "later"}
    assert zarrbase.export_data(guest.store("open"), tmp_path / "out").nodes == 2
    assert [node.path for node in guest.search()] == ["open", "open/t"]
    for refused in (
        lambda: dict(guest.attrs("open", as_of=before)),
        lambda: guest.attrs("open").update(n=1),
        lambda: guest.node("shut"),
        *(guest.history, guest.trash, guest.users, guest.tokens, guest.create_token),
    ):
        with pytest.raises(AccessError):
            refused()
    with pytest.raises(InvalidError, match="public"):
        own_lab.grant("public", "open", "write")


def test_xarray_opens_a_link_by_its_url(lab, store, path):
    dataset = xr.Dataset({"t": ("x", np.arange(3.0))})
    dataset.to_zarr(store)
    xr.testing.assert_equal(xr.open_zarr(lab.share(path)).load(), dataset)


def test_a_link_ends_with_its_makers_access(lab, path):
    make(lab, path)
    url = (ana := new_user(lab, {path: "read"})).share(path)
    assert zarr.open_array(url, mode="r")[3] == 3
    lab.revoke(ana.user, path)
    lab.grant(ana.user, path, "read")
    with pytest.raises(Exception, match="401"):
        zarr.open_array(url, mode="r")


def test_only_an_admin_removes_anothers_tag(lab, ana, path):
    make(lab, path), lab.tag(path, "paper")
    with pytest.raises(AccessError):
        ana.untag(path, "paper")


def test_an_owner_sees_only_the_grants_that_bear_on_their_folder(lab, path):
    owner, other = new_user(lab, {f"{path}/a": "admin"}), new_user(lab, {f"{path}/b": "read"})
    owner.grant(other.user, f"{path}/a/sub", "write")
    shown = [(grant.holder, grant.path) for grant in owner.grants() if path in grant.path]
    assert shown == [(owner.user, f"{path}/a"), (other.user, f"{path}/a/sub")]


def test_the_last_admin_stays_and_a_lost_token_is_made_again(own_server, own_lab):
    for refused in (lambda: own_lab.revoke("admin", ""), lambda: own_lab.remove_user("admin")):
        with pytest.raises(InvalidError, match="no admin"):
            refused()
    new_user(own_lab, {"": "admin"}).remove_user("admin")
    done = own_server.run("token", "recover", "--data", "data", *own_server.arguments)
    assert zarrbase.connect(own_lab.url, done.stdout).whoami().roles == {"": "admin"}


@pytest.mark.parametrize("by", ["public", "link"])
def test_guests_get_only_the_tags_made_while_the_folder_was_shared(own_lab, by):
    lab = own_lab
    for name in ("ids", "data"):
        make(lab, f"top/study/{name}")
    private = lab.tag("top/study", "private").revision
    lab.delete("top/study/ids")
    lab.tag("top/study", "clean")
    url = lab.share("top/study") if by == "link" else f"{lab.url}/zarr/top/study"
    if by == "public":
        lab.grant("public", "top/study", "read")
    lab.attrs("top/study/data")["n"] = 1
    lab.tag("top", "above")
    lab.attrs("top/study/data")["n"] = 2
    lab.tag("top/study/data", "below")
    lab.attrs("top/study/data")["n"] = 3

    def reads(name, as_of):
        return httpx.get(f"{url}/{name}/zarr.json?as_of={as_of}", trust_env=False).is_success

    assert not any([reads("ids", "private"), reads("ids", private), reads("data", "above")])
    assert (reads("data", "below"), reads("data", "clean")) == (True, False)
    lab.tag("top/study", "clean", as_of="clean")
    assert reads("data", "clean")
    if by == "public":
        guest = zarrbase.connect(lab.url, "")
        lab.grant("public", "top/study", "read")
        assert [tag.name for tag in guest.tags()] == ["clean", "below"]
        with pytest.raises(InvalidError, match="no tag 'private'"):
            guest.revision("top/study", as_of="private")
        lab.revoke("public", "top/study"), lab.grant("public", "top/study", "read")
        assert guest.tags() == []


@pytest.mark.parametrize("loss", ["leaves the team", "the team goes", "its grant goes"])
def test_a_link_does_not_revive_with_a_new_grant(lab, path, loss):
    make(lab, path)
    ana = new_user(lab, {f"{path}-kept": "read"})
    lab.create_team(path), lab.add_member(path, ana.user), lab.grant(path, path, "read")
    url, _ = ana.share(path), ana.share(f"{path}-kept/a", name="kept")
    {
        "leaves the team": lambda: lab.remove_member(path, ana.user),
        "the team goes": lambda: lab.remove_team(path),
        "its grant goes": lambda: lab.revoke(path, path),
    }[loss]()
    lab.grant(ana.user, path, "read")
    assert httpx.get(f"{url}/zarr.json", trust_env=False).status_code == 401
    assert [link.name for link in ana.links()] == ["kept"]


def test_a_folders_admin_sees_and_revokes_the_links_to_it(lab, path, command):
    make(lab, f"{path}/own/a")
    owner, reader = new_user(lab, {f"{path}/own": "admin"}), new_user(lab, {path: "read"})
    for name, folder in (("below", "/own/a"), ("above", ""), ("beside", "/other")):
        reader.share(path + folder, name=name)
    below, above = (link for link in owner.links(path) if link.user == reader.user)
    assert (below.name, above.name, below in owner.tokens()) == ("below", "above", True)
    assert new_user(lab, {path: "write"}).links(path) == []
    assert below.id in command("links", f"{path}/own")[1]
    owner.revoke_token(below.id)
    with pytest.raises(AccessError, match="lacks the role admin"):
        owner.revoke_token(above.id)
    assert [link.name for link in reader.links(path)] == ["above", "beside"]
