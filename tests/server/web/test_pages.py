import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from urllib.parse import quote

import numpy as np
import pytest
import zarr

import zarrbase
from tests.support.visitor import (
    PATHS,
    Visitor,
    editor,
    fields_of,
    groups,
    hidden,
    parsed,
    text_of,
    walk,
)


def test_a_folder_and_a_search_come_in_pages(visitor, store, path):
    names = [f"n{number:03}" for number in range(230)]
    groups(store, {name: {"rank": -number} for number, name in enumerate(names)})
    assert list(walk(visitor, f"/browse/{path}")) == names
    assert visitor.texts(f"/browse/{path}", PATHS, name="N22") == names[220:]
    assert visitor.texts(f"/browse/{path}/n000", ".crumbs a") == ["Catalog", path]
    found = list(walk(visitor, f"/search?under={path}&sort=rank"))
    assert found == [f"{path}/{name}" for name in reversed(names)]


def test_saving_an_attribute_as_it_is_shown_changes_nothing(visitor, lab, store, path):
    values = [
        *("007", "", "\nline\n", "a\r\nb", "a\x00", '"x"', "[1", 1.0, 10**30, True, None),
        *(np.float32(0.1), np.uint64(2**64 - 1), np.nan, b"\xff", np.complex64(1 + 2j), (1, "a")),
        *(np.datetime64("2026-03-01T12:00:00.123456789"), np.timedelta64(5, "ms"), date.today()),
        *(np.eye(2, dtype=">f4"), np.zeros((0, 3), "i2"), {"a": [np.int8(1)]}, [np.float16(0.1)]),
    ]
    groups(store, {"g": {f"a\n{n} ": value for n, value in enumerate(values)}})
    before = store.load_bytes("g/zarr.json"), lab.node(f"{path}/g").json["types"]
    for name in lab.attrs(f"{path}/g"):
        form = editor(visitor, f"{path}/g", name)
        assert visitor.submit(f"/edit/{path}/g", **form).status_code == 303, form
    assert lab.node(f"{path}/g").json["types"] == before[1]
    assert json.dumps(json.loads(store.load_bytes("g/zarr.json"))) == json.dumps(
        json.loads(before[0])
    )


def test_an_edit_keeps_the_type_and_a_misfit_keeps_the_draft(visitor, lab, store, path):
    groups(store, {"g": {"size": np.array([1, 2], "u1"), "n": 4.2}})
    url, attributes = f"/edit/{path}/g", lab.attrs(f"{path}/g")
    form = editor(visitor, f"{path}/g", "size")
    refused = visitor.submit(url, **form | {"value": "[1, 300]"})
    assert (refused.status_code, "300 does not fit uint8" in refused.text) == (400, True)
    assert fields_of(parsed(refused).select_one("#editing form"))["value"] == "[1, 300]"
    visitor.submit(url, **form | {"value": "[1, 2, 3]"})
    assert (attributes["size"].dtype, attributes["size"].tolist()) == ("u1", [1, 2, 3])
    form = editor(visitor, f"{path}/g", "n")
    assert visitor.submit(url, **form | {"value": "4,5"}).status_code == 400
    visitor.submit(url, **form, remove="1")
    assert list(attributes) == ["size"]
    lab.delete(f"{path}/g")
    assert "a long thought" in visitor.submit(url, name="notes", value="a long thought").text


def test_a_conflict_is_shown_and_saving_again_settles_it(visitor, lab, ana, store, path):
    groups(store, {"g": {"gain": 1, "other": 1}})
    url, form = f"/edit/{path}/g", editor(visitor, f"{path}/g", "gain")
    ana.attrs(f"{path}/g").update(gain=2)
    lab.attrs(f"{path}/g").update(other=2)
    for mine in ({"remove": "1"}, {"value": "3"}):
        refused = visitor.submit(url, **form | mine)
        shown = parsed(refused).select_one("#editing form")
        assert (refused.status_code, lab.attrs(f"{path}/g")["gain"]) == (409, 2)
    assert f"{ana.user} changed this attribute" in text_of(shown)
    assert "It is now 2" in text_of(shown)
    assert visitor.submit(url, **fields_of(shown)).status_code == 303
    assert visitor.submit(url, name="other", value="9").status_code == 409
    assert lab.attrs(f"{path}/g").asdict() == {"gain": 3, "other": 2}


def test_many_and_large_attributes_make_a_small_page(visitor, store, path):
    groups(store, {"g": {"big": np.zeros(10**6, "f4")} | {f"a{n}": n for n in range(250)}})
    assert len(visitor.get(f"/browse/{path}/g").content) < 60_000
    assert len(list(walk(visitor, f"/browse/{path}/g"))) == 251
    assert editor(visitor, f"{path}/g", "a249")["value"] == "249"


def test_html_stays_text_on_every_page(visitor, lab, path):
    bad = "\"'><img src=x onerror=alert(1)>"
    node = f"{path}/{bad}"
    array = zarr.create_array(lab.store(node), shape=(2,), dtype=str, dimension_names=[bad])
    array[:] = [bad, bad]
    array.attrs.update({bad: bad, "nested": {bad: [bad]}})
    lab.tag(node, "v1", message=bad)
    lab.share(node, name=bad)
    lab.branch(node, "b", message=bad)
    lab.copy(node, f"{node}2", message=bad)
    lab.delete(f"{node}2", message=bad)
    views = ("browse", "history", "trash", "sharing", "preview", "ends")
    urls = [f"/{view}/{quote(node)}" for view in views] + [f"/{v}/{path}" for v in views[:3]]
    urls += [f"/browse/{quote(node)}?edit={quote(json.dumps(bad))}", f"/browse/{quote(node)}3"]
    urls += [f"/search?under={path}&columns={quote(bad)}", f"/facets?under={path}", "/tokens"]
    urls += [f"/search?under={path}&layout=gallery", f"/branch/{quote(node)}?name=b", "/recent"]
    for url in (*urls, f"/search?q={quote(bad)}", f"/sign-in?next={quote(bad)}"):
        reply = visitor.get(url)
        assert "onerror" in reply.text, url
        assert not parsed(reply).select("[onerror]"), url


def test_a_document_that_makes_no_sense_still_has_a_page(visitor, store, path):
    odd = {"zarr_format": 3, "node_type": "array", "shape": "x", "codecs": 7, "attributes": 7}
    store.store_bytes("a/zarr.json", json.dumps(odd).encode())
    store.store_bytes("b/.zarray", b'{"zarr_format": 2}')
    store.store_bytes("b/.zattrs", b'{"\\ud800": "\\udfff", "": NaN}')
    for name in "ab":
        assert visitor.texts(f"/browse/{path}/{name}", "h1") == [name]
        assert "There is no preview" in text_of(visitor.page(f"/preview/{path}/{name}"))
    assert editor(visitor, f"{path}/b", "\ud800")["value"] == '"\\udfff"'
    for url in (
        f"/browse/{path}",
        f"/history/{path}",
        f"/search?under={path}",
        f"/facets?under={path}",
    ):
        visitor.page(url)


def test_the_history_shows_differences_and_restores(visitor, lab, store, path):
    groups(store, {"g": {"gain": np.float32(0.1)}})
    lab.attrs(f"{path}/g")["gain"] = np.float32(0.2)
    latest, first = visitor.page(f"/history/{path}/g").select(".event")
    assert [text_of(side) for side in latest.select("del, ins")] == ["0.1 float32", "0.2 float32"]
    assert [text_of(button) for button in first("summary")] == ["Undo this change"]
    lab.attrs(f"{path}/g")["unseen"] = 1
    refused = visitor.submit(f"/history/{path}/g", **hidden(latest))
    assert (refused.status_code, lab.attrs(f"{path}/g")["unseen"]) == (409, 1)
    visitor.submit(f"/history/{path}/g", **hidden(parsed(refused).select(".event")[1]))
    assert lab.attrs(f"{path}/g")["gain"] == np.float32(0.1)


def test_the_trash_restores_the_very_deletion_that_is_clicked(visitor, lab, store, path):
    for version in (1, 2):
        groups(store, {"g": {"version": version}})
        visitor.submit(f"/delete/{path}/g")
    _, older = (button["value"] for button in visitor.page(f"/trash/{path}").select("td button"))
    groups(store, {"g": {"version": 3}})
    assert visitor.submit(f"/trash/{path}/g", revision=older).status_code == 200
    assert lab.attrs(f"{path}/g")["version"] == 3
    lab.delete(f"{path}/g")
    assert visitor.submit(f"/trash/{path}/g", revision=older).status_code == 303
    assert lab.attrs(f"{path}/g")["version"] == 1


def test_sharing_and_tokens(visitor, lab, store, path):
    zarr.create_array(store, data=np.arange(3))
    lab.create_user(path)
    assert "no user or team" in visitor.submit(f"/sharing/{path}", holder="no", role="read").text
    visitor.submit(f"/sharing/{path}", holder=path, role="write")
    assert (path, "write") in [(grant.holder, grant.role) for grant in lab.grants(path)]
    visitor.submit(f"/sharing/{path}", holder=path)
    assert path not in [grant.holder for grant in lab.grants(path)]
    link = parsed(visitor.submit(f"/link/{path}", expires="1d")).select_one(".secret pre").text
    assert zarr.open_array(link, mode="r")[2] == 2
    made = parsed(visitor.submit("/tokens", name=path, path=path, role="read"))
    narrowed = zarrbase.connect(lab.url, made.select_one(".secret pre").text)
    assert narrowed.whoami().roles == {path: "read"}
    assert narrowed.endpoint.token not in visitor.get("/tokens").text
    visitor.submit("/tokens/revoke", id=path)
    with pytest.raises(zarrbase.AccessError):
        narrowed.whoami()


@pytest.mark.parametrize("choice", ["beside", "replace"])
def test_a_restore_asks_first_and_names_whose_data_is_in_the_way(visitor, lab, ana, path, choice):
    for who, value in ((lab, 1), (ana, 2)):
        zarr.create_array(who.store(f"{path}/a"), data=np.full(1, value), overwrite=True)
    asked = visitor.submit(url := f"/trash/{path}/a", revision=lab.trash(path)[0].revision)
    assert text_of(parsed(asked).select_one("tbody tr")).split()[:2] == [f"{path}/a", ana.user]
    answer = hidden(parsed(asked).select_one("main form")) | {"choice": choice, "to": f"{path}/b"}
    assert visitor.submit(url, **answer).status_code == 303
    found = {node.name: zarr.open_array(lab.store(node.path))[0] for node in lab.ls(path)}
    assert found == ({"a": 2, "b": 1} if choice == "beside" else {"a": 1})


def test_a_refused_removal_does_not_offer_the_old_value(visitor, lab, store, path):
    groups(store, {"g": {"n": 1}})
    form = hidden(visitor.page(f"/browse/{path}/g", edit='"n"').select_one("#editing"))
    lab.attrs(f"{path}/g")["n"] = 2
    editor = parsed(visitor.submit(f"/edit/{path}/g", **form, value="1", remove="1")).select_one(
        "#editing"
    )
    assert ("Press Remove again" in editor.text, editor.textarea.text.strip()) == (True, "2")
    assert visitor.submit(f"/edit/{path}/g", **hidden(editor), remove="1").status_code == 303
    assert dict(lab.attrs(f"{path}/g")) == {}


def test_the_oldest_change_of_an_old_dataset_can_be_undone(own_lab, own_server):
    groups(own_lab.store(), {"g": {"n": 1}})
    own_lab.gc(retention=0)
    own_lab.attrs("g")["n"] = 2
    with Visitor(own_server.url, own_server.token) as visitor:
        [event] = visitor.page("/history/g").select(".event")
        visitor.submit("/history/g", **hidden(event))
    assert own_lab.attrs("g")["n"] == 1


def test_earlier_pages_loose_files_and_names_in_any_case(visitor, store, path):
    groups(store, {"": {}, "Zebra": {}} | {f"n{number:03}": {} for number in range(69)})
    for number in range(230):
        store.store_bytes(f"file{number:03}.txt", b"x")
    first = visitor.page(f"/browse/{path}")
    second = visitor.page(first.select_one("[rel=next]")["href"])
    third = visitor.page(second.select_one("[rel=next]")["href"])
    assert [len(page.select(PATHS)) for page in (first, second, third)] == [100] * 3
    assert not third.select("#contents [rel=next]")
    for later, earlier in ((third, second), (second, first)):
        assert visitor.page(later.select_one("[rel=prev]")["href"]).tbody == earlier.tbody
    for typed, name in (("zEb", "Zebra"), ("FILE22", "file220.txt"), ("n", "n000")):
        assert visitor.texts(f"/browse/{path}", PATHS, name=typed)[0] == name
    for typed in ("q", "\x00", "n/"):
        assert "No name here" in visitor.texts(f"/browse/{path}", ".warning", name=typed)[0]


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        (np.float32(1), ".5", np.float32(0.5)),
        (1.0, "+5.", 5.0),
        (np.ones(2, ">f4"), "[.5, -.25, 1]", np.array([0.5, -0.25, 1], ">f4")),
        (np.str_("ab"), "abcdef", np.str_("abcdef")),
        (np.array(["a", "b"]), '["abc"]', np.array(["abc"])),
        (np.bytes_(b"a"), "YWJjZA==", np.bytes_(b"abcd")),
        ({"a": np.int8(1), "b": date(2026, 1, 1)}, '{"a": 2, "c": 3}', {"a": np.int8(2), "c": 3}),
        ({"a": {"b": np.str_("x")}}, '{"a": {"b": "xyz"}}', {"a": {"b": np.str_("xyz")}}),
        ([np.float32(0.5), 0.1, date(2026, 1, 1)], '[0.1, "2026-01-01"]', [0.1, date(2026, 1, 1)]),
        ([date(2026, 1, 1), "a"], '["2026-01-02", "a", "b"]', [date(2026, 1, 2), "a", "b"]),
        ([np.uint8(1), np.float32(2.5), 7], "[7, 1, 2.5]", [7, np.uint8(1), np.float32(2.5)]),
        (
            {"gain": 1.5, "b": [1.0, 2.5]},
            '{"gain": 2, "b": [1, 3]}',
            {"gain": 2.0, "b": [1.0, 3.0]},
        ),
        (np.str_("ab"), "123", np.str_("123")),
        ([np.int8(1)], "[1, 2]", [np.int8(1), np.int8(2)]),
        ((1, np.int8(2)), "[2]", (np.int8(2),)),
    ],
)
def test_an_edit_keeps_the_types_of_what_remains(visitor, lab, store, path, old, text, new):
    groups(store, {"g": {"a": old}})
    reply = visitor.submit(f"/edit/{path}/g", **editor(visitor, f"{path}/g", "a") | {"value": text})
    assert reply.status_code == 303, text_of(parsed(reply).select_one(".problem"))
    assert repr(lab.attrs(f"{path}/g")["a"]) == repr(new)


def test_the_type_box_takes_every_type_that_the_column_shows(visitor, lab, store, path):
    values = [
        *(datetime(2026, 3, 1, 9), date(2026, 3, 1), [1, "a"], {"a": {"b": [1]}}, None, (1, 2)),
        *(np.eye(2, dtype="f4"), np.str_("ab"), np.array(["a", "bc"], "T"), np.bytes_(b"a"), 1j),
        *(np.zeros(2, "M8[s]"), np.timedelta64(5, "ms"), np.array(1.5), float("inf"), b"x", True),
    ]
    groups(store, {"g": {f"a{n}": value for n, value in enumerate(values)}, "h": {}})
    for name, label in enumerate(visitor.texts(f"/browse/{path}/g", ".attributes .type")):
        text = editor(visitor, f"{path}/g", f"a{name}")["value"]
        reply = visitor.submit(f"/edit/{path}/h", name=f"a{name}", value=text, type=label)
        assert reply.status_code == 303, (label, text_of(parsed(reply).select_one(".problem")))
    assert repr(list(lab.attrs(f"{path}/h").values())) == repr(values)
    assert editor(visitor, f"{path}/g", "a3")["value"].splitlines()[1:3] == [
        '  "a": {',
        '    "b": [1]',
    ]
    assert visitor.submit(f"/edit/{path}/h", name="b", value="[]", type="object").status_code == 400


def test_the_history_shows_every_difference(visitor, lab, store, path):
    groups(store, {"g": {"a": 1, "b": "x" * 500 + "old", "c": "a"}})
    lab.attrs(f"{path}/g").update(a="1", b="x" * 500 + "new", c="a ")
    event = visitor.page(f"/history/{path}/g").select_one(".event")
    sides = [side.text for side in event.select("del, ins")]
    assert (sides[:2], sides[4:]) == (["1 int", "1 string"], ["a", '"a "'])
    assert (sides[2][-4:], sides[3][-4:]) == ("xold", "xnew")
    assert [len(whole.text) for whole in event.select("pre")] == [503, 503]


def test_one_change_is_undone_and_a_restore_names_whose_work_it_undoes(
    visitor, lab, ana, store, path
):
    groups(store, {"g": {"a": 1, "b": 1}})
    lab.attrs(f"{path}/g")["a"] = 2
    ana.attrs(f"{path}/g")["b"] = 2
    undo, restore = map(hidden, visitor.page(f"/history/{path}/g").select(".event")[1]("form"))
    asked = parsed(visitor.submit(f"/history/{path}/g", **restore))
    assert [text_of(line.b) for line in asked.select(".later")] == [ana.user, "admin"]
    for _ in "twice":
        assert visitor.submit(f"/undo/{path}/g", **undo).status_code == 303
    assert lab.attrs(f"{path}/g").asdict() == {"a": 1, "b": 2}
    groups(store, {"new": {}})
    creation = hidden(visitor.page(f"/history/{path}/new").select_one(".event"))
    visitor.submit(f"/undo/{path}/new", **creation)
    assert [node.name for node in lab.ls(path)] == ["g"]
    ana.attrs(f"{path}/g")["a"] = 3
    refused = visitor.submit(f"/undo/{path}/g", **undo | {"nonce": "new"})
    assert (refused.status_code, f"changed by {ana.user}" in refused.text) == (409, True)


def test_a_form_that_is_sent_twice_gives_one_link_and_its_secret_twice(visitor, lab, store, path):
    groups(store, {"g": {}})
    form = hidden(visitor.page(f"/sharing/{path}").select_one("[action*='/link/']"))
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda _: visitor.submit(f"/link/{path}", **form), "ab"))
    [secret] = {parsed(reply).select_one(".secret pre").text for reply in replies}
    assert (len(lab.links(path)), visitor.get(f"{secret}/g/zarr.json").status_code) == (
        1,
        200,
    )


def test_risky_forms_ask_first(own_server, own_lab):
    groups(own_lab.store(), {"Scans/run1": {}})
    own_lab.create_user("ana")
    own_lab.grant("ana", "Scans", "write")

    def answer(reply):
        form = parsed(reply).select_one("form.warning")
        return text_of(form.p), lambda: visitor.submit(form["action"], **hidden(form), sure="1")

    with Visitor(own_server.url, own_server.token) as visitor:
        words, agree = answer(visitor.submit("/sharing/Scans", holder="ana", role="read"))
        assert ("has the role write" in words, own_lab.grants("Scans")[-1].role) == (True, "write")
        agree()
        assert own_lab.grants("Scans")[-1].role == "read"
        hint = "Nothing is stored at scan/run1 yet. Did you mean Scans/run1 ?"
        assert visitor.texts("/sharing/scan/run1", ".warning") == [hint]
        assert visitor.texts("/sharing/Scans/run1", ".warning") == []
        assert "nothing is stored" in own_server.run("grant", "ana", "scan", "read").stderr
        words, agree = answer(visitor.submit("/tokens/revoke", id="first"))
        assert ("the last token" in words, own_lab.whoami().roles) == (True, {"": "admin"})
        agree()
    with pytest.raises(zarrbase.AccessError):
        own_lab.whoami()
