"""Parses and formats an attribute as a person enters it: a value text and a type text."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.values import datatypes, jsontext
from zarrbase.values.python_scalars import NUMPY_DTYPES, SCALARS_BY_NAME
from zarrbase.values.to_plain import Type
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import located

# These type names are not stored. They only check that the value is JSON of that kind.
_PLAIN: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "boolean": (bool,),
    "json": (list, dict, type(None), int, float, bool, str),
}
_ALIASES = {"str": "string", "text": "string"}
_ALIASES |= {name: f"python.{name}" for name in ("date", "datetime", "timedelta", "complex")}
_AS_NUMPY = {
    **{"int": "int64", "python.int": "int64", "float": "float64", "python.float": "float64"},
    **{"boolean": "bool", "python.complex": "complex128", "fixed_length_utf32": "string"},
}
_CONSTANTS = {
    "nan": "NaN",
    "inf": "Infinity",
    "-inf": "-Infinity",
    "true": "true",
    "false": "false",
}
# An HTML form would alter these characters.
_FRAGILE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_TIMES = ("datetime64", "timedelta64")


def parse(name: str, text: str, type_text: str = "") -> Attributes:
    """Parse one attribute, or raise InvalidError.

    With no type, the value is read as JSON if it is valid JSON, and otherwise as text.
    """
    type_text = _ALIASES.get(type_text, type_text)
    value, described = _value(text, type_text), None
    if type_text in _PLAIN:
        if type(value) not in _PLAIN[type_text] or value is text:
            raise InvalidValueError(f"{text[:80]!r} does not fit the type {type_text}")
        if type_text == "float":
            value = float(
                Attributes({name: value}, {name: {"data_type": "float64"}}).values()[name]
            )
    elif type_text:
        described = _shaped(_type(type_text), value)
    given = Attributes({name: value}, {} if described is None else {name: described})
    return Attributes.of(given.values())


def spell(name: str, attributes: Attributes, printed: Any) -> tuple[str, str]:
    """Return the simplest value text and type text that `parse` turns back into this attribute.

    `printed` is the plain value with its floats as they are displayed. It is used if it is exact.
    """
    plain, described = attributes.plain[name], attributes.types.get(name)
    wanted = jsontext.dumps([plain, described])
    is_text = isinstance(plain, str) and not _FRAGILE.search(plain)
    simple = "" if plain is None else name_of(plain, described)
    for text in (*[plain] * is_text, _json(printed)):
        for type_text in (simple, _json(described) if described else "json"):
            with suppress(InvalidError):
                back = parse(name, text, type_text)
                if jsontext.dumps([back.plain[name], back.types.get(name)]) == wanted:
                    return text, type_text
    return jsontext.dumps(plain), jsontext.dumps(described) if described else "json"


def name_of(plain: Any, described: Type | None) -> str:
    """Return a short name for a value's type, without its shape."""
    data_type = (described or {}).get("data_type")
    if data_type is None:
        kinds = (kind for kind, types in _PLAIN.items() if type(plain) in types)
        return "string" if isinstance(plain, str) else next(kinds)
    if isinstance(data_type, str):
        return data_type
    is_time = data_type["name"].endswith(_TIMES)
    return str(datatypes.dtype_of({"data_type": data_type}) if is_time else data_type["name"])


@lru_cache(maxsize=256)
def canonical_name(type_text: str) -> str:
    """Return the name that `name_of` gives to values of a type. Raises InvalidError."""
    name = _ALIASES.get(type_text, type_text)
    if name in _PLAIN or name in SCALARS_BY_NAME or name in NUMPY_DTYPES:
        return name
    with located():
        described = _type(name) if name.startswith(_TIMES) else {"data_type": name}
        datatypes.dtype_of(described)
    return name_of(None, described)


def is_same_type(first: str, second: str) -> bool:
    """Whether two names mean one type. Python's own scalars count as numpy's widest."""
    return _AS_NUMPY.get(first, first) == _AS_NUMPY.get(second, second)


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _type(text: str) -> Any:
    if not text.startswith(_TIMES):
        return _value(text, "")
    try:
        return datatypes.describe(np.dtype(text))
    except TypeError, ValueError, SyntaxError:
        raise InvalidError(f"{text} has no unit that numpy knows") from None


def _shaped(described: Any, value: Any) -> Any:
    """Add a shape to a scalar's type if the value is a list, which then means an array."""
    described = {"data_type": described} if isinstance(described, str) else described
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    name = str(described.get("data_type")) if isinstance(described, dict) else "python."
    if "complex" in name or "clongdouble" in name:
        shape = shape[:-1]  # The innermost lists are pairs of real and imaginary parts.
    is_bare = not name.startswith("python.") and described.keys() == {"data_type"}
    return described | {"shape": shape} if shape and is_bare else described


def _value(text: str, type_text: str) -> Any:
    is_structured = text.lstrip().startswith(("[", "{", '"'))
    # Under these types 2026 is a year, and 007 is three characters.
    is_text = type_text == "bytes" or "datetime" in type_text
    if type_text == "string" or (is_text and not is_structured):
        return text
    try:
        spelled = _CONSTANTS.get(text.strip().lower(), text) if type_text else text
        return jsontext.loads(spelled, "the value")
    except json.JSONDecodeError as error:
        if is_structured:
            raise InvalidError(
                f"{text[:200]} is not JSON ({error}); for text, give the type string"
            ) from None
        return text
