from tests.support.nodes import arrays
from tests.support.visitor import parsed, text_of


def test_a_sheet_is_previewed_and_then_applied(visitor, lab, path):
    arrays(lab.store(path), {"a": {"note": "old"}})
    text = b"path;note;day\na;<b>new;03/04/2026\nb;x;\n"

    def send(page, files, **fields):
        form = {
            field["name"]: field.get("value", "")
            for field in page.select("main input[type=hidden]")
        }
        return visitor.post(f"/annotate/{path}", data=form | fields, files=files)

    nothing = {"file": ("", b"")}
    page = parsed(send(visitor.page(f"/annotate/{path}"), {"file": ("s.csv", text)}))
    assert "cell C2 (day): '03/04/2026' is ambiguous" in text_of(page.select_one(".problem"))
    page = parsed(send(page, nothing, dates="dmy"))
    assert text_of(page.select_one("tbody tr")) == f"{path}/a note old <b>new"
    assert "No node matches b (row 3)" in text_of(page)
    assert lab.attrs(f"{path}/a")["note"] == "old"
    assert send(page, nothing, dates="dmy", apply="1", csrf="other").status_code == 403
    assert send(page, nothing, dates="dmy", apply="1").status_code == 303
    assert str(lab.attrs(f"{path}/a")["day"]) == "2026-04-03"
    assert lab.history(path)[0].message == "Annotated from s.csv"


def test_the_editor_follows_the_schema(visitor, lab, path):
    arrays(lab.store(path), {"a": {}})
    declared = {"site": {"enum": ["Oslo", "7"]}, "T": {"data_type": "float32"}}
    lab.set_schema(path, {"required": ["site"], "properties": declared}, enforce=True)
    url = f"/browse/{path}/a"
    assert "site required Oslo, 7 it is missing Set" in visitor.texts(url, "#schema tbody tr")
    assert visitor.page(url, edit='"T"').select_one("#editing [name=type]")["value"] == "float32"
    options = visitor.page(url, edit='"site"').select("#editing option")
    assert (
        visitor.submit(f"/edit/{path}/a", name="site", value=options[-1]["value"]).status_code
        == 303
    )
    assert lab.attrs(f"{path}/a")["site"] == "7"
    assert visitor.texts(url, "#schema .badge") == ["valid"]
    refused = visitor.submit(f"/edit/{path}/a", name="T", value="1")
    assert "its data type is int, not float32" in text_of(parsed(refused))
    assert "changed the schema of" in text_of(visitor.page(f"/history/{path}"))
