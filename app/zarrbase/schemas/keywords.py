"""The keywords that zarrbase adds to jsonschema's, or replaces to be exact and linear in time."""

import json
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft7Validator, Draft201909Validator, Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError

from zarrbase.errors import InvalidError
from zarrbase.schemas import instances, patterns
from zarrbase.values import text_input, times

type Faults = Iterator[ValidationError]
type Keyword = Callable[[Any, Any, Any, dict[str, Any]], Faults | None]

DATA_TYPE = "data_type"
_DRAFTS: dict[str, Any] = {
    "2020-12": Draft202012Validator,
    "2019-09": Draft201909Validator,
    "draft-07": Draft7Validator,
}

# These formats need no optional package, so every server gives the same answer.
FORMATS = FormatChecker(("date", "email", "uuid", "ipv4", "ipv6"))


@FORMATS.checks("date-time")
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or (len(value) > 10 and times.instant(value) is not None)


def draft_of(schema: dict[str, Any]) -> Any:
    """Return jsonschema's class for the draft that a schema names. Raises InvalidError."""
    named = str(schema.get("$schema", "2020-12"))
    for name, draft in _DRAFTS.items():
        if name in named:
            return draft
    raise InvalidError(f"$schema must name one of the drafts {', '.join(_DRAFTS)}")


def names() -> set[str]:
    return {name for draft in _DRAFTS.values() for name in draft.VALIDATORS} | {DATA_TYPE}


def _data_type(_validator: Any, wanted: str, instance: Any, _schema: object) -> Faults:
    found = instances.data_type_of(instance)
    if not text_input.is_same_type(found, text_input.canonical_name(wanted)):
        yield ValidationError(f"its data type is {found}, not {wanted}")


def _required(_validator: Any, wanted: list[str], instance: Any, _schema: object) -> Faults:
    for name in wanted if isinstance(instance, dict) else ():
        if name not in instance:
            yield ValidationError("it is missing", path=[name])


def _pattern(_validator: Any, pattern: str, instance: Any, _schema: object) -> Faults:
    if isinstance(instance, str) and not patterns.is_found(pattern, instance):
        yield ValidationError(f"{instance[:200]!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, wanted: Any, instance: Any, _schema: object) -> Faults:
    for pattern, inner in wanted.items() if isinstance(instance, dict) else ():
        for name, value in instance.items():
            if patterns.is_found(pattern, name):
                yield from validator.descend(value, inner, path=name)


def _additional_properties(validator: Any, inner: Any, instance: Any, schema: Any) -> Faults:
    listed, matched = schema.get("properties", ()), schema.get("patternProperties", ())
    for name, value in instance.items() if isinstance(instance, dict) else ():
        if name not in listed and not any(patterns.is_found(one, name) for one in matched):
            if inner is False:
                yield ValidationError("the schema allows no such attribute", path=[name])
            else:
                yield from validator.descend(value, inner, path=name)


def _multiple_of(validator: Any, step: float, instance: Any, _schema: object) -> Faults:
    """Divide the numbers as they print, since in binary 0.3 is no multiple of 0.1."""
    if validator.is_type(instance, "number") and (
        not -math.inf < instance < math.inf or Fraction(str(instance)) % Fraction(str(step))
    ):
        yield ValidationError(f"{instance} is not a multiple of {step}")


def _unique_items(_validator: Any, is_wanted: bool, instance: Any, _schema: object) -> Faults:
    if is_wanted and isinstance(instance, list):
        distinct = {
            item if type(item) in (int, float) else json.dumps(item, sort_keys=True)
            for item in instance
        }
        if len(distinct) < len(instance):
            yield ValidationError("it has repeated items")


OWN: dict[str, Keyword] = {
    DATA_TYPE: _data_type,
    "required": _required,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
}
