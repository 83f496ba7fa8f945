import json
import os
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import zarr

import zarrbase
from tests.support.visitor import Visitor, parsed, text_of

GROUP = {"zarr_format": 3, "node_type": "group"}
PATHS = "tbody th"


def groups(store, attributes):
    store.store_meta_many(
        {f"{n}/zarr.json": GROUP | {"attributes": a} for n, a in attributes.items()}
    )


def walk(visitor, url):
    while url:
        page = visitor.page(url)
        yield from map(text_of, page.select(PATHS))
        url = (page.select_one("a[rel=next]") or {}).get("href")


def editor(visitor, path, name):
    form = visitor.page(f"/browse/{path}", edit=json.dumps(name)).select_one("#editing form")
    return fields_of(form)


def hidden(form):
    return {field["name"]: field["value"] for field in form.select("input")}


def fields_of(form):
    value = form.textarea.text.removeprefix("\n").replace("\n", "\r\n")  # As a browser sends it.
    return hidden(form) | {"value": value}


def test_a_folder_and_a_search_come_in_pages(visitor, store, path):
    names = [f"n{number:03}" for number in range(230)]
    groups(store, {name: {"rank": -number} for number, name in enumerate(names)})
    assert list(walk(visitor, f"/browse/{path}")) == names
    assert visitor.texts(f"/browse/{path}", PATHS, after="n22") == names[220:]
    assert visitor.texts(f"/browse/{path}/n000", ".crumbs a") == ["Catalog", path]
    found = list(walk(visitor, f"/search?under={path}&sort=rank"))
    assert found == [f"{path}/{name}" for name in reversed(names)]


def test_each_facets_value_narrows_to_its_count_and_back(visitor, store, path):
    values = ["it's", "a and b", True, None, 2**63 + 1, np.float32(0.1), np.nan, date(2026, 3, 1)]
    groups(store, {f"n{n}": {"odd name": values[n % 8], "n": n} for n in range(20)})
    query = "n < 10 or n >= 10"
    section = visitor.page("/facets", under=path, q=query).select("section")[1]
    assert (text_of(section.h2), len(section.select("li a"))) == ("`odd name`", 8)
    for link in section.select("li a"):
        narrowed = visitor.page(link["href"])
        assert len(narrowed.select(PATHS)) == int(link.select_one(".count").text)
        chosen = visitor.page(narrowed.aside["data-load"]).select_one("[aria-current]")
        assert len(visitor.page(chosen["href"]).select(PATHS)) == 20


def test_a_range_of_days_includes_the_last(visitor, store, path):
    groups(store, {f"d{n}": {"taken": datetime(2026, 3, n, 12)} for n in range(1, 6)})
    asked = {"under": path, "field": "taken", "low": "2026-03-02", "high": "2026-03-03"}
    assert visitor.texts("/search", PATHS, **asked) == [f"{path}/d2", f"{path}/d3"]
    asked |= {"q": "taken >= 2026-03-03", "low": "2026-03-01 11:00"}
    assert len(visitor.texts("/search", PATHS, **asked)) == 3


def test_a_search_takes_words_shows_chosen_columns_and_explains_a_mistake(visitor, store, path):
    groups(store, {"a": {"notes": "Nickel foil", "s": {"gain": np.float32(0.1)}}, "b": {}})
    found = visitor.texts(
        "/search", "tbody tr", under=path, q="foil nickel", columns="s.gain,notes"
    )
    assert found == [f"{path}/a 0.1 Nickel foil"]
    for words in ('"nickel foil"', "gold or nickel", "nickel and foil"):
        assert visitor.texts("/search", PATHS, under=path, q=words) == [f"{path}/a"]
    assert "Did you mean s.gain" in text_of(visitor.page("/search", under=path, q="s.gian < 1"))
    assert "expected a value" in text_of(visitor.page("/search", 400, q="gain <"))
    assert "Nothing matches" in text_of(visitor.page("/search", under=path, q="gain = 7"))
    for wrong in ({"sort": "a b"}, {"columns": "@none"}, {"after": "x"}):
        assert visitor.page("/search", 400, under=path, **wrong).select(".problem")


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
    lab.copy(node, f"{node}2", message=bad)
    lab.delete(f"{node}2", message=bad)
    views = ("browse", "history", "trash", "sharing", "preview")
    urls = [f"/{view}/{quote(node)}" for view in views] + [f"/{v}/{path}" for v in views[:3]]
    urls += [f"/browse/{quote(node)}?edit={quote(json.dumps(bad))}", f"/browse/{quote(node)}3"]
    urls += [f"/search?under={path}&columns={quote(bad)}", f"/facets?under={path}", "/tokens"]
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
    assert not first.form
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
    assert visitor.submit("/tokens", name=path, path=path, role="read").status_code == 409
    narrowed = zarrbase.connect(lab.url, made.select_one(".secret pre").text)
    assert narrowed.whoami().roles == {path: "read"}
    assert narrowed.endpoint.token not in visitor.get("/tokens").text
    visitor.submit("/tokens/revoke", id=path)
    with pytest.raises(zarrbase.AccessError):
        narrowed.whoami()


def test_the_snippets_run_whatever_the_name(visitor, server, lab, path, tmp_path):
    folder = f'{path}/it\'s "$(touch x)" \\ #?'
    group = zarr.create_group(lab.store(folder))
    group.create_array("a", data=np.arange(3), dimension_names=["x"])
    code, shell = [], []
    for node in (folder, f"{folder}/a"):
        *python, curl = (
            pre.text for pre in visitor.page(f"/browse/{quote(node)}").select(".snippets pre")
        )
        code += [*python, "print(data.sizes['x'])"]
        shell.append(curl)
    environment = server.environment | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    }
    options = {"env": environment, "cwd": tmp_path, "text": True}
    assert subprocess.check_output([sys.executable, "-c", "\n".join(code)], **options) == "3\n3\n"
    assert (
        subprocess.check_output(["sh", "-c", "\n".join(shell)], **options).count("node_type") == 2
    )
    assert not list(tmp_path.iterdir())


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
