"""Refuses a schema that is malformed, would fetch something, or could not be checked quickly."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from jsonschema import SchemaError
from jsonschema.exceptions import best_match

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.schemas import keywords, patterns
from zarrbase.schemas.keywords import DATA_TYPE
from zarrbase.values import text_input

_MIXED_ITEMS = 200  # jsonschema compares each item of such a list with every other.
_UNSUPPORTED = "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"
_BY_NAME = "properties", "patternProperties", "dependentSchemas", "dependencies"
_BY_NAME_UNUSED = "$defs", "definitions"
_NESTING = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames"),
    *("additionalProperties", "items", "prefixItems", "additionalItems", "contains"),
)
_KNOWN = {
    *(*_BY_NAME, *_BY_NAME_UNUSED, *_NESTING, *keywords.names(), "minContains", "maxContains"),
    *("$schema", "$id", "$comment", "title", "description", "default", "examples", "deprecated"),
    *("readOnly", "writeOnly", "contentEncoding", "contentMediaType"),
}


def check(schema: Any) -> str:
    """Return a schema as JSON text. Raises InvalidError, naming the part at fault."""
    if not isinstance(schema, dict):
        raise InvalidError("a schema must be a JSON object")
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"the schema is not JSON: {error}") from None
    limits.check("the schema", len(text), limits.SCHEMA_BYTES)
    _check_size(schema, 0)
    if schema and _KNOWN.isdisjoint(schema):
        raise InvalidError('the schema has no keyword; list the attributes under "properties"')
    pending, seen = [("#", schema)], {"#"}
    while pending:
        place, root = pending.pop()
        _check_form(schema, place, root)
        for at, part in _subschemas(place, root):
            seen.add(at)
            _check_keywords(at, part)
            if (target := part.get("$ref")) is not None:
                pending.append((target, resolve(schema, target)))
        pending = [item for item in dict(pending).items() if item[0] not in seen]
        seen.add(place)
    return text


def resolve(schema: dict[str, Any], reference: str) -> Any:
    """Return the part of a schema that a `$ref` names. Raises InvalidError."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if reference != "#" and not reference.startswith("#/"):
        raise InvalidError(
            f"$ref cannot be {reference[:200]!r}: a schema fetches nothing, so it must point "
            'into the same schema, such as "#/$defs/sample"'
        )
    try:
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        return resolver.lookup(reference).contents
    except Unresolvable, ValueError, TypeError, AttributeError:
        raise InvalidError(f"the $ref {reference[:200]!r} points at nothing") from None


def _check_size(part: Any, depth: int) -> None:
    limits.check("the schema's nesting", depth, limits.SCHEMA_DEPTH, "levels")
    if isinstance(part, list) and not all(isinstance(item, str) for item in part):
        limits.check("a list of other than text in the schema", len(part), _MIXED_ITEMS, "items")
    for inner in part.values() if isinstance(part, dict) else part if type(part) is list else ():
        _check_size(inner, depth + 1)


def _check_form(schema: dict[str, Any], place: str, part: Any) -> None:
    try:
        keywords.draft_of(schema).check_schema(part, format_checker=None)
    except SchemaError as error:
        cause = best_match(error.context) or error
        at = "/".join([place, *map(str, cause.absolute_path)])
        raise InvalidError(f"the schema is wrong at {at}: {cause.message[:300]}") from None


def _subschemas(place: str, part: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(part, list):
        for number, item in enumerate(part):
            yield from _subschemas(f"{place}/{number}", item)
    elif isinstance(part, dict):
        yield place, part
        for keyword, value in part.items():
            if keyword in _NESTING:
                yield from _subschemas(f"{place}/{keyword}", value)
            elif keyword in (*_BY_NAME, *_BY_NAME_UNUSED) and isinstance(value, dict):
                for name, inner in value.items():
                    yield from _subschemas(f"{place}/{keyword}/{name}", inner)


def _check_keywords(place: str, part: dict[str, Any]) -> None:
    try:
        for keyword in part:
            if keyword in _UNSUPPORTED or (place != "#" and keyword in ("$schema", "$id")):
                raise InvalidError(f"{keyword} is not supported there")
            # JSON Schema ignores unknown keywords, so a misspelt one would check nothing.
            if keyword not in _KNOWN and (
                meant := difflib.get_close_matches(keyword, _KNOWN, 1, 0.8)
            ):
                raise InvalidError(f"{keyword!r} is no keyword; did you mean {meant[0]!r}?")
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            patterns.compiled(pattern)
        if DATA_TYPE in part:
            if not isinstance(name := part[DATA_TYPE], str):
                raise InvalidError(f'{DATA_TYPE} takes a name, such as "float32"')
            text_input.canonical_name(name)
    except InvalidError as error:
        raise InvalidError(f"the schema is wrong at {place}: {error}") from None
