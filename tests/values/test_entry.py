import numpy as np
import pytest
from hypothesis import given

import zarrbase
from tests.support.values import assert_same, values
from zarrbase.values import text_input
from zarrbase.values.printing import as_printed
from zarrbase.values.typed import Attributes


@given(values)
def test_any_value_comes_back_from_its_texts(value):
    stored = Attributes.of({"a": value})
    texts = text_input.spell("a", stored, printed := as_printed(stored)["a"])
    assert not {*b"\r\0"} & {*"".join(texts).encode()}
    back = text_input.parse("a", *texts, (printed, stored.types.get("a")))
    assert_same(Attributes(back.plain, back.types).values()["a"], value)


@pytest.mark.parametrize(
    ("text", "type_text", "value"),
    [
        ("007", "", "007"),
        ("7", "", 7),
        ("7", "string", "7"),
        ("7", "float", 7.0),
        ("True", "boolean", True),
        ("nan", "float32", np.float32("nan")),
        ("0.1", "float32", np.float32(0.1)),
        ("[[1, 2]]", "uint8", np.array([[1, 2]], "u1")),
        ("[1, 2]", "complex64", np.complex64(1 + 2j)),
        ("2026", "datetime64[Y]", np.datetime64("2026")),
    ],
)
def test_the_simplest_texts_mean_what_they_say(text, type_text, value):
    assert_same(text_input.parse("a", text, type_text).values()["a"], value)


@pytest.mark.parametrize(
    ("text", "type_text"),
    [
        *[("4,5", "float"), ("true", "float"), ("1", "boolean"), ("x", "json"), ("[1", "")],
        *[("[[1], []]", "int8"), ("1", "datetime64[x]"), ("1", "7"), ("1", "[]"), ("1", "real")],
    ],
)
def test_a_misfit_is_refused(text, type_text):
    with pytest.raises(zarrbase.InvalidError):
        text_input.parse("a", text, type_text)
