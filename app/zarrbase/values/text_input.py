"""Parses and formats an attribute as a person enters it: a value text and a type text."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.values import datatypes, edited_types, jsontext
from zarrbase.values.python_scalars import NUMPY_DTYPES, SCALARS_BY_NAME
from zarrbase.values.to_plain import Flat, Type
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import located

# These type names are not stored. They only check that the value is JSON of that kind.
_PLAIN: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "boolean": (bool,),
    "json": (list, dict, type(None), int, float, bool, str),
}
_CONTAINERS: dict[str, tuple[type, ...]] = {
    "list": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_SHAPE = re.compile(r"\[(scalar|\d+( ?[×x,] ?\d+)*)\]$")
_LOOSE_NUMBER = re.compile(r"(?<![\w.])\+?\.(?=\d)|(?<![\w.])\+(?=\d)|(?<=\d)\.(?![\d.])")
_ALIASES = {"dict": "object", "tuple": "python.tuple", "str": "string", "text": "string"}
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


def parse(name: str, text: str, type_text: str = "", old: Flat | None = None) -> Attributes:
    """Parse one attribute, or raise InvalidError.

    With no type, the value is read as JSON if it is valid JSON, and otherwise as text. `old` is the
    value that was edited, as it was displayed. Under its type's label, its parts keep their types.
    """
    is_kept = old is not None and _SHAPE.sub("", type_text) == _SHAPE.sub("", label_of(*old))
    is_array, is_scalar_array = bool(_SHAPE.search(type_text)), type_text.endswith("[scalar]")
    type_text = _ALIASES.get(bare := _SHAPE.sub("", type_text), bare)
    value, described = _value(text, "json" if is_array else type_text), None
    if kinds := _PLAIN.get(type_text) or (not is_array and _CONTAINERS.get(type_text)):
        if type(value) not in kinds or value is text:
            raise InvalidValueError(f"{text[:80]!r} does not fit the type {type_text}")
        if type_text == "float":
            value = float(
                Attributes({name: value}, {name: {"data_type": "float64"}}).values()[name]
            )
    elif type_text:
        described = _shaped(_type(type_text), value)
        described = {"shape": [], **described} if is_scalar_array else described
    if is_array and not is_scalar_array and not isinstance(value, list):
        raise InvalidValueError(f"an array needs a list; for one value, give the type {bare}")
    if is_kept and old and (_has_details(old[1]) if old[1] else type_text in _CONTAINERS):
        described = edited_types.fitted(old[1], old[0], value)
    given = Attributes({name: value}, {} if described is None else {name: described})
    return Attributes.of(given.values())


def spell(name: str, attributes: Attributes, printed: Any) -> tuple[str, str]:
    """Return the simplest value text and type text that `parse` turns back into this attribute.

    `printed` is the plain value with its floats as they are displayed. It is used if it is exact.
    `parse` must be given that and the type as `old`.
    """
    plain, described = attributes.plain[name], attributes.types.get(name)
    wanted = jsontext.dumps([plain, described])
    is_text = isinstance(plain, str) and not _FRAGILE.search(plain)
    label = "" if plain is None else label_of(plain, described)
    for text in (*[plain] * is_text, _indented(printed)):
        for type_text in (label, _json(described) if described else "json"):
            with suppress(InvalidError):
                back = parse(name, text, type_text, (printed, described))
                if jsontext.dumps([back.plain[name], back.types.get(name)]) == wanted:
                    return text, type_text
    return jsontext.dumps(plain), jsontext.dumps(described) if described else "json"


def label_of(plain: Any, described: Type | None) -> str:
    """Return a value's type as a page shows it, with any shape. `parse` takes every such label."""
    name, size = name_of(plain, described), (described or {}).get("shape")
    if name == "json":
        return "null" if plain is None else "list" if isinstance(plain, list) else "object"
    shape = "" if size is None else f"[{' × '.join(map(str, size)) or 'scalar'}]"
    return name.removeprefix("python.") + shape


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


def _completed(found: re.Match[str]) -> str:
    follows_digit = found.string[: found.start()][-1:].isdigit()
    return ".0" if follows_digit else "0." if "." in found[0] else ""


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _indented(value: Any, margin: str = "") -> str:
    """Return JSON with a line for each member, and for each item that is a list or an object."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        parts, ends = [f"{_json(n)}: {_indented(v, inner)}" for n, v in value.items()], "{}"
    elif isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        parts, ends = [_indented(item, inner) for item in value], "[]"
    else:
        return _json(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{margin}{ends[1]}"


def _type(text: str) -> Any:
    if not text.startswith(_TIMES):
        return _value(text, "")
    try:
        return datatypes.describe(np.dtype(text))
    except TypeError, ValueError, SyntaxError:
        raise InvalidError(f"{text} has no unit that numpy knows") from None


def _has_details(described: Type) -> bool:
    """Whether a type says more than its label."""
    is_named = isinstance(name := described.get("data_type"), str) or (
        isinstance(name, dict) and name["name"].endswith(_TIMES)
    )
    return not is_named or not described.keys() <= {"data_type", "shape"}


def _shaped(described: Any, value: Any) -> Any:
    """Complete a type that is only a name. A list then means an array."""
    if isinstance(described, str):
        described = edited_types.sized({"data_type": described}, value)
    if not isinstance(described, dict) or described.keys() != {"data_type"}:
        return described
    shape = edited_types.shape_of(value, described)
    is_array = shape and not str(described["data_type"]).startswith("python.")
    return described | {"shape": shape} if is_array else described


def _value(text: str, type_text: str) -> Any:
    is_structured = text.lstrip().startswith(("[", "{", '"'))
    # Under these types 2026 is a year, and 007 is three characters.
    is_text = type_text.endswith(("bytes", "utf32")) or "datetime" in type_text
    if type_text == "string" or (is_text and not is_structured):
        return text
    try:
        spelled = _CONSTANTS.get(text.strip().lower(), text) if type_text else text
        if type_text and '"' not in text:  # JSON has no .5, 5. or +5.
            spelled = _LOOSE_NUMBER.sub(_completed, spelled)
        return jsontext.loads(spelled, "the value")
    except json.JSONDecodeError as error:
        if is_structured:
            raise InvalidError(
                f"{text[:200]} is not JSON ({error}); for text, give the type string"
            ) from None
        return text
