import csv
import io
from datetime import date, datetime

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import zarrbase
from tests.conftest import new_user
from tests.support.visitor import PATHS, Visitor, groups, hidden, text_of
from zarrbase.errors import QueryError
from zarrbase.query import parser, query_text, search_box


def test_each_facets_value_narrows_to_its_count_and_back(visitor, store, path):
    values = [
        "it's\n\\n",
        "a and b",
        True,
        None,
        2**63 + 1,
        np.float32(0.1),
        np.nan,
        date(2026, 3, 1),
    ]
    groups(store, {f"n{n}": {"odd name": values[n % 8], "n": n} for n in range(20)})
    query = "n < 10 or n >= 10"
    section = visitor.page("/facets", under=path, q=query, show="nodes").select("section")[1]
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
        "/search", "[data-label]", under=path, q="foil nickel", columns="s.gain,notes"
    )
    assert found == ["0.1", "Nickel foil"]
    for words in ('"nickel foil"', "gold or nickel", "nickel and foil"):
        assert visitor.texts("/search", PATHS, under=path, q=words) == [f"{path}/a"]
    assert "Did you mean s.gain" in text_of(visitor.page("/search", under=path, q="s.gian < 1"))
    assert "expected a value" in text_of(visitor.page("/search", 400, q="gain <"))
    assert "Nothing matches" in text_of(visitor.page("/search", under=path, q="gain = 7"))
    for wrong in ({"sort": "@none"}, {"columns": "@none"}, {"after": "x"}):
        assert visitor.page("/search", 400, under=path, **wrong).select(".problem")


def meaning_of(typed):
    return search_box.meaning_of(
        typed, {"temperature", "element", "@name", "encoding-type"}.__contains__
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("temperature ≥ 100", "temperature >= 100"),
        ("100 ≤ temperature", "temperature >= 100"),
        ("temperature 100", "temperature = 100"),
        ("run 100", "text('run 100')"),
        ("element: Ni", "element = 'Ni'"),
        ("element: nickel foil", "element = 'nickel foil'"),
        ("element 007", "element = '007'"),
        ("tmep: 100", "tmep = 100"),
        ("foil element: Ni temperature: >4", "text('foil') and element = 'Ni' and temperature > 4"),
        ("nickel temperature > 100", "text('nickel') and temperature > 100"),
        ("element = Ni", "element = 'Ni'"),
        ("element = “Ni or Cu”", "element = 'Ni or Cu'"),
        ("encoding-type = 'array'", "`encoding-type` = 'array'"),
        ("@name like run%", "@name like 'run%'"),
        ("@name not like run*", "@name not like 'run%'"),
        ("exists temperature", "exists(temperature)"),
        ("not temperature exists", "not exists(temperature)"),
        ("nickel and temperature > 100", "text('nickel') and temperature > 100"),
        ("(gold or nickel) and not foil", "(text('gold') or text('nickel')) and not text('foil')"),
        ("Crohn's disease and a = 'b'", "text('Crohn s disease') and a = 'b'"),
        ("salt-and-pepper", "text('salt and pepper')"),
        ("foil and a between 1 and 2", "text('foil') and a between 1 and 2"),
        ("4 <= a <= 100", "a between 4 and 100"),
        ("100 ≥ a ≥ 4", "a between 4 and 100"),
    ],
)
def test_the_search_box_understands(typed, meant):
    assert parser.parse(meaning_of(typed)) == parser.parse(meant)


@pytest.mark.parametrize(
    ("typed", "marked", "reason"),
    [
        ("a = 1)", ")", "has no ("),
        ("nickel)", ")", "has no ("),
        ("@name run", "run", "an operator"),
        ("temperature > 100K", "100K", "a value"),
        ("4 < a > 5", "> 5", "on both sides"),
        ("9 < a < 5", "< 5", "no value lies"),
        ("nickel and", "", "a field"),
        ("a = e'\\q'", "e'\\q'", "escapes"),
    ],
)
def test_the_search_box_points_at_a_fault(typed, marked, reason):
    with pytest.raises(QueryError) as raised:
        parser.parse(meaning_of(typed))
    error = raised.value
    assert (error.text[error.position :], reason in error.reason) == (marked, True)


@given(st.text(), st.text("ab'\"`()=<: %e\\\nnotd1.@", max_size=30))
def test_any_text_is_a_literal_on_one_line_and_any_typing_is_understood_or_refused(value, typed):
    literal = query_text.literal(value, "text")
    assert parser.parse(f"a = {literal}") == parser.parse(
        "a = '{}'".format(value.replace("'", "''"))
    )
    assert not {"\n", "\r", "\x00"} & set(literal)
    assert meaning_of(meant := meaning_of(typed)) == meant


@pytest.mark.databases("sqlite", "postgres")
def test_a_range_holds_one_value_between_its_ends(lab, store, path):
    groups(store, {"low": {"T": 4}, "in": {"T": 5}, "high": {"T": 9}, "around": {"T": [1, 10]}})
    assert [node.name for node in lab.search("4 < T < 9", under=path)] == ["in"]
    assert [node.name for node in lab.search("9 >= T > 4", under=path)] == ["high", "in"]


def test_a_misspelt_field_is_named_wherever_it_is_and_mended_alone(visitor, store, path):
    groups(store, {"a": {"notes": "notes", "n": 1}, "b": {"notes": "other", "n": 2}})
    for query in ("not note = 'notes'", "n = 2 or note = 'note'"):
        page = visitor.page("/search", under=path, q=query, columns="n,note", sort="-n")
        assert "Nothing here has the field note" in text_of(page.select_one(".warning"))
        mended = visitor.page(page.select_one(".warning a")["href"])
        assert hidden(mended.select_one(".find")) == {
            **{"q": query.replace("note =", "notes ="), "under": path},
            **{"columns": "n,notes", "sort": "-n"},
        }
        assert list(map(text_of, mended.select(f"{PATHS}, .warning"))) == [f"{path}/b"]
    failed = visitor.page("/search", 400, q="n <", columns="notes", sort="@none")
    assert hidden(failed.select_one(".find")) == {"q": "n <", "columns": "notes"}
    assert "name of a field" in text_of(visitor.page("/search", under=path, q="n above 1"))


def test_a_hidden_field_is_as_unknown_as_any_other(server, lab, store, path):
    groups(store, {"open/a": {"n": 1}, "hidden/b": {"salary": 100}})
    with Visitor(server.url, new_user(lab, {f"{path}/open": "read"}).endpoint.token) as visitor:
        assert "has the field salary" in visitor.texts("/search", ".warning", q="salary > 1")[0]
        assert visitor.texts("/search", ".chips code", q="salary 100") == ["text('salary 100')"]


def test_facets_take_odd_names_open_fully_and_round_outward(visitor, store, path):
    kinds = {f"n{n}": {"encoding-type": f"k{n % 12}", "x": 1.000049 + n * 1.1} for n in range(30)}
    groups(store, kinds)
    page = visitor.page("/search", under=path, columns="encoding-type,x", sort="-encoding-type")
    assert text_of(page.select_one("[data-label]")) == "k9"
    names, numbers = visitor.page(page.aside["data-load"])("section")[:2]
    assert text_of(names.select_one(".muted a")) == "and 4 more"
    opened = visitor.page(visitor.page(names.select_one(".muted a")["href"]).aside["data-load"])
    assert len(opened.section("li")) == 12
    ends = {box["name"]: box["placeholder"] for box in numbers.select("[placeholder]")}
    assert ends == {"low": "1.0", "high": "32.901"}
    assert len(visitor.texts("/search", PATHS, under=path, field="x", **ends)) == 30


@pytest.mark.databases("sqlite", "postgres")
def test_results_are_datasets_with_their_members_values_also_as_csv(visitor, lab, path):
    for name, units in (("a", "K"), ("b", "=1+1")):
        data = xr.Dataset({"t": ("x", [1.0], {"units": units})}, attrs={"source": "model"})
        zarrbase.to_zarr(data, lab.store(f"{path}/{name}"))
    page = visitor.page("/search", under=path, q="source = 'model' and exists units")
    assert list(map(text_of, page.select(f"{PATHS}, [data-label]")))[:3] == [
        f"{path}/a",
        "model",
        "K",
    ]
    assert visitor.texts(page.aside["data-load"], ".total") == ["2 datasets"]
    reply = visitor.get(page.find("a", string="Download CSV")["href"])
    assert list(csv.reader(io.StringIO(reply.content.decode("utf-8-sig")))) == [
        ["path", "kind", "dtype", "shape", "source", "units"],
        [f"{path}/a", "group", "", "", "model", "K"],
        [f"{path}/b", "group", "", "", "model", "'=1+1"],
    ]
    assert visitor.texts("/search", PATHS, under=path, q="units = K", show="nodes") == [
        f"{path}/a/t"
    ]
    assert visitor.get("/search.csv?q=<").status_code == 400
