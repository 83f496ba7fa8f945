"""Turns attributes into the JSON that a validator sees, in which each value knows its type."""

from typing import Any

from zarrbase.values import text_input
from zarrbase.values.printing import as_printed
from zarrbase.values.to_plain import Type
from zarrbase.values.typed import Attributes


class _Typed:
    data_type: str


_TYPED = {kind: type(kind.__name__, (kind, _Typed), {}) for kind in (int, float, str, list, dict)}


def instance_of(attributes: Attributes) -> dict[str, Any]:
    """Return the plain values, with a float32 as it prints, so that it can equal a schema's 0.1."""
    if not attributes.types:
        return attributes.plain
    printed = as_printed(attributes.only(list(attributes.types)))
    return attributes.plain | _marked(printed, {"members": attributes.types})  # type: ignore[no-any-return]


def data_type_of(value: Any) -> str:
    return value.data_type if isinstance(value, _Typed) else text_input.name_of(value, None)


def _marked(plain: Any, described: Type | None) -> Any:
    if described is None:
        return plain
    if members := described.get("members"):
        return {name: _marked(value, members.get(name)) for name, value in plain.items()}
    if "shape" not in described and described.keys() & {"each", "items"}:
        own, each = described.get("items", {}), described.get("each")
        return [_marked(item, own.get(str(n), each)) for n, item in enumerate(plain)]
    if type(plain) not in _TYPED:
        return plain
    value = _TYPED[type(plain)](plain)
    value.data_type = text_input.name_of(plain, described)
    return value
