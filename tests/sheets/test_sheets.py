"""Sheets as people save them, read with no server."""

import csv
import io
import re
from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.values import assert_same
from zarrbase.errors import InvalidError
from zarrbase.formats.csv_cells import cell_of
from zarrbase.query.result_fields import pick
from zarrbase.sheets import files
from zarrbase.sheets.columns import Subject
from zarrbase.sheets.edits import Editor
from zarrbase.sheets.table import Options
from zarrbase.values.typed import Attributes

CLEAN = (
    "path,mass,id,day,owner,ok\na,1234.5,007,2026-03-04,Jürgen Ö,true\nb,2,12,2026-03-14,,false\n"
)
RESULT = {
    "a": {"mass": 1234.5, "id": "007", "day": date(2026, 3, 4), "owner": "Jürgen Ö", "ok": True},
    "b": {"mass": 2.0, "id": "12", "day": date(2026, 3, 14), "ok": False},
}


def applied(data, present=None, **options):
    """Return each node's attributes after the sheet."""
    options = Options(**options)
    table = files.read(data.encode() if isinstance(data, str) else data, options)
    rows = {row[1][table.key]: [row] for row in table.rows}
    subjects = {path: Subject(Attributes.of(present or {}), {}) for path in rows}
    editor = Editor(table, options, rows, subjects)
    found = {path: editor.edit(path, subject)[0] for path, subject in subjects.items()}
    editor.check()
    return {path: new.values() for path, new in found.items()}


def workbook(*sheets):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        sheet["C3"].number_format = "000"
    book.save(file)
    return file.getvalue()


GERMAN = CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("2026-03-04", "04.03.2026")
SAVED = {
    "clean": CLEAN,
    "german": GERMAN.encode("cp1252"),
    "marked": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "titled": "sep=,\nSamples, by path\n,,\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "spaced": CLEAN.replace(",", " , ").replace("path", "PATH").replace("true", "TRUE"),
    "american": re.sub(r"2026-03-(..)", r"3/\1/2026", CLEAN).replace("1234.5", '"1,234.50"'),
    "capitals": CLEAN.replace("path,mass,id,day,owner,ok", "PATH,MASS,`id`,DAY,OWNER,`ok`"),
    "named months": CLEAN.replace("2026-03-04", "4 Mar 2026").replace(
        "2026-03-14", '"March 14, 2026"'
    ),
    "decomposed": CLEAN.replace("ü", "u\u0308").replace("007", '="007"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_sheet_gives_the_clean_ones_result(name):
    assert repr(applied(SAVED[name])) == repr(RESULT)


def test_a_workbook():
    rows = [["Samples"], ["Path", "mass", "id", "day", "owner", "ok"]]
    rows += [["a", 1234.5, 7, date(2026, 3, 4), " Jürgen Ö", True], []]
    rows += [["b", 2, "12", date(2026, 3, 14), None, False]]
    assert repr(applied(workbook([["notes"]], rows))) == repr(RESULT)
    with pytest.raises(InvalidError, match="choose with --sheet"):
        applied(workbook(rows, rows))
    with pytest.raises(InvalidError, match=r"cell B2 \(x\): it shows the error #DIV/0!"):
        applied(workbook([["path", "x"], ["a", "#DIV/0!"]]))
    with pytest.raises(InvalidError, match="not a readable"):
        applied(workbook(rows)[:-40])


@pytest.mark.parametrize(
    ("text", "message", "option", "value"),
    [
        ("path,x\na,03/04/2026", "2026-04-03 with --dates dmy", {"dates": "mdy"}, date(2026, 3, 4)),
        ("path;x\na;1.234", r"1234 with --decimal ','", {"decimal": "."}, 1.234),
        ('path,x\na,"1,234"', "1234 with --decimal '.'", {"decimal": ","}, 1.234),
        ('path,x,y\na,"1,2",0.5', "--type x=string", {"types": {"x": "string"}}, "1,2"),
    ],
)
def test_an_ambiguous_cell_is_named_with_its_option(text, message, option, value):
    with pytest.raises(InvalidError, match=rf"cell B2 \(x\): .* is ambiguous.*{message}"):
        applied(text)
    assert applied(text, **option)["a"]["x"] == value


@pytest.mark.parametrize(
    ("text", "present", "message"),
    [
        ("", {}, "it is empty"),
        ("id,x\na,1", {}, "--key names"),
        ("path,x\na,1,5", {}, "row 2 has more cells"),
        ('path,x\na,"1\nb,2', {}, "quote in row 2 is never closed"),
        ("path,x,x\na,1,2", {}, "name one attribute"),
        ("path,t\na,1", {"T": 2}, "may mean the attribute T"),
        ("path,x\na,n/a", {"x": 1.5}, "'n/a' is not a number"),
        ("path,x\na,46085", {"x": "2026-03-04"}, "count of days"),
        ("path,x\na,300", {"x": np.uint8(1)}, "uint8"),
        ('path,x,y\na,1.250,"1,2"', {}, "'1.250' is ambiguous"),
        ("path,x\na,1e999", {"x": 1.5}, "not a number"),
        ('path,x[0]\na,"[1,2]"', {"x": np.int8([1, 2])}, r"the shape \[\]"),
        ('path,x.y,x\na,2,"{""y"": 3}"', {"x": {"y": 1}}, "gives it another value"),
        ("path,x.y\na,1", {"x": "text"}, "x is no object"),
        ("path,x.y\na,1", {"x": [{"y": 2}]}, r"needs a position such as \[0\]"),
    ],
)
def test_a_wrong_sheet_is_refused_with_the_cause(text, present, message):
    with pytest.raises(InvalidError, match=message):
        applied(text, present)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((text, text) for text in ("1.2.10", "12E3", "192.168.100.200", "5%", "31/02/2026", "[x")),
        *(("1e-3", 0.001), ("-3", -3), (str(2**70), 2**70), ("[1]", [1]), ("'-x", "-x")),
        ("13/04/2026 2:05 PM", datetime(2026, 4, 13, 14, 5)),
    ],
)
def test_the_type_that_a_cell_shows(cell, value):
    assert repr(applied(f"path,x\na,{cell}")["a"]["x"]) == repr(value)


def test_a_spreadsheet_programs_own_changes_are_not_edits():
    present = {"id": "007", "iso": "2026-03-14", "x": 1 / 3, "word": "true", "Owner": "a"}
    text = "path,id,iso,x,word,OWNER\na,7,3/14/2026,0.333333333333333,TRUE,b"
    assert applied(text, present)["a"] == present | {"Owner": "b"}
    assert applied(text, present, types={"id": "string"})["a"]["id"] == "7"


def test_positions_and_dots():
    present = {"scale": np.float32([1, 2]), "c": [{"label": "a"}]}
    found = applied("path,scale[-1],c[0].label,pH 7.4,s.mass (mg)\na,0.1,b,1,2", present)["a"]
    assert_same(found.pop("scale"), np.float32([1, 0.1]))
    assert found == {"c": [{"label": "b"}], "pH 7.4": 1, "s": {"mass (mg)": 2}}


SCALARS = st.one_of(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    *(
        st.floats(),
        st.integers(),
        st.booleans(),
        st.none(),
        st.dates(),
        st.datetimes(),
        st.binary(),
    ),
    st.floats(width=32).map(np.float32),
    st.sampled_from(["03/04/2026", "1,234", "1.234", "007", "'=1", '="a"', "null"]),
)


@given(st.lists(SCALARS | st.lists(SCALARS, max_size=2), min_size=1, max_size=12))
@example(["\x19", "Â"])
def test_exported_cells_change_nothing(values):
    present = {f"a{number}": value for number, value in enumerate(values)}
    flat, file = Attributes.of(present), io.StringIO()
    row = [cell_of(pick({"attributes": flat.plain, "types": flat.types}, name)) for name in present]
    csv.writer(file).writerows([["path", *present], ["a", *row]])
    assert repr(applied(file.getvalue(), present)["a"]) == repr(
        Attributes(flat.plain, flat.types).values()
    )


@given(st.lists(st.text("aeiouäöüßéèçñåøµ°² ", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_western_text_is_read_right_in_either_encoding(words):
    text = "path,x\n" + "".join(f"{n},x{word}\n" for n, word in enumerate(words))
    for encoding in ("utf-8", "cp1252"):
        assert [row["x"] for row in applied(text.encode(encoding)).values()] == [
            f"x{w}" for w in words
        ]


def test_a_column_with_a_type_can_have_an_ambiguous_date():
    with pytest.raises(InvalidError, match="--dates dmy"):
        applied("path,x\na,03/04/2026", types={"x": "date"})


@pytest.mark.parametrize("cells", [("1234e56", "a3f9c21"), ("1.10", "1.2.3"), ("1e999", "x")])
def test_hashes_and_versions_stay_text(cells):
    assert applied("path,x\na,{}\nb,{}".format(*cells)) == {
        "a": {"x": cells[0]},
        "b": {"x": cells[1]},
    }


@pytest.mark.parametrize(
    "text",
    [
        'path,s.e,s\na,Fe,"{""e"": ""Ni""}"',
        'path,s,s.e\na,"{""e"": ""Fe""}",Ni',
        'path,s,s.e\na,"{""e"": ""Fe""}",Fe',
    ],
)
def test_an_unchanged_cell_does_not_undo_an_edit_of_the_same_part(text):
    assert applied(text, {"s": {"e": "Ni"}})["a"] == {"s": {"e": "Fe"}}


def test_an_item_of_an_array_is_not_cut_or_cast():
    assert list(applied("path,x[0]\na,longer", {"x": np.array(["a", "b"])})["a"]["x"]) == [
        "longer",
        "b",
    ]
    with pytest.raises(InvalidError, match="int8 cannot hold float64"):
        applied("path,x[0]\na,1.5", {"x": np.int8([1, 2])}, types={"x[0]": "float"})


def test_an_integer_stays_one_until_it_gets_a_fraction():
    found = applied("path,x\na,4.0\nb,5.0\nc,5.5", {"x": 4})
    assert repr([row["x"] for row in found.values()]) == "[4, 5, 5.5]"
