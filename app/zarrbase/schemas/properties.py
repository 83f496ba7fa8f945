"""Lists the attributes that a schema declares, for sheets to take types from and forms to offer."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from zarrbase.schemas import acceptance
from zarrbase.schemas.keywords import DATA_TYPE
from zarrbase.values import text_input

type Names = tuple[str, ...]

_MOST_PARTS, _DEEPEST = 5000, 6
_JSON_TYPES = {
    **{"string": "string", "number": "float", "integer": "int", "boolean": "boolean"},
    **{"array": "json", "object": "json"},
}


@dataclass(slots=True)
class Property:
    """What schemas say of one attribute, or of a member of one, whatever its other values are.

    `json_types` has JSON Schema's names, and `allowed` is empty if any value is.
    """

    is_required: bool = False
    data_type: str = ""
    json_types: list[str] = field(default_factory=list)
    format: str = ""
    allowed: list[Any] = field(default_factory=list)
    description: str = ""

    @property
    def type_text(self) -> str:
        """The type to give a new value, as `text_input` names it, or "" if several would do."""
        kinds = {_JSON_TYPES[name] for name in self.json_types if name in _JSON_TYPES}
        kinds = kinds or {text_input.name_of(v, None) for v in self.allowed if v is not None}
        kinds -= {"int"} if "float" in kinds else set()
        return self.data_type or (kinds.pop() if len(kinds) == 1 else "")


@lru_cache(maxsize=256)
def declared(texts: tuple[str, ...]) -> dict[Names, Property]:
    """Return the properties of some schemas, of which the last has precedence. Do not modify it."""
    found: dict[Names, Property] = {}
    for schema in map(json.loads, texts):
        parts: list[tuple[Names, Any]] = [((), schema)]
        for names, part in parts:  # The list grows meanwhile.
            if isinstance(part, dict) and len(names) <= _DEEPEST and len(parts) < _MOST_PARTS:
                _describe(found.setdefault(names, Property()), part)
                parts += _inner_parts(schema, names, part)
                for name in part.get("required", ()):
                    found.setdefault((*names, name), Property()).is_required = True
    found.pop((), None)
    return found


def _inner_parts(schema: Any, names: Names, part: dict[str, Any]) -> list[tuple[Names, Any]]:
    same = list(part.get("allOf", ()))
    if "$ref" in part:
        same.append(acceptance.resolve(schema, part["$ref"]))
    # This is how pydantic spells an optional value.
    if len(others := [one for one in part.get("anyOf", ()) if one != {"type": "null"}]) == 1:
        same += others
    members = [((*names, name), inner) for name, inner in part.get("properties", {}).items()]
    return [(names, inner) for inner in same] + members


def _describe(found: Property, part: dict[str, Any]) -> None:
    if DATA_TYPE in part:
        found.data_type = text_input.canonical_name(part[DATA_TYPE])
    if kinds := part.get("type"):
        found.json_types = [kinds] if isinstance(kinds, str) else kinds
    found.allowed = [part["const"]] if "const" in part else part.get("enum", found.allowed)
    found.format = part.get("format", found.format)
    found.description = part.get("description", found.description)
