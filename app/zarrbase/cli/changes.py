"""Formats the changes of the history, of a diff and of the change feed for people to read."""

import json
from typing import Any

from zarrbase.formats import labels

_LONGEST_VALUE = 120


def line_of(change: dict[str, Any]) -> str:
    """Describe one of the HTTP API's changes."""
    return f"{change['path'] or '/'}: {_what(change)}"


def _what(change: dict[str, Any]) -> str:
    old, new, name = _value(change["old"]), _value(change["new"]), change["attribute"]
    if change["kind"] == "resized":
        return f"resized from {old} to {new}"
    if change["kind"] == "schema":
        return f"schema set to {new}" if change["new"] else "schema removed"
    if change["kind"] == "moved":
        return f"moved here from {change['old']['value'] or '/'}"
    if change.get("regions"):
        return f"written at {labels.regions(change['regions'])}"
    if name is None:
        return str(change["kind"])
    return f"{name}: {old} -> {new}" if change["old"] else f"{name} = {new}"


def _value(shown: dict[str, Any] | None) -> str:
    from zarrbase.values.printing import as_printed
    from zarrbase.values.typed import Attributes

    if shown is None:
        return "(removed)"
    if "omitted" in shown:
        return f"({labels.size_text(shown['omitted'])})"
    types = {"": shown["type"]} if shown.get("type") else {}
    printed = as_printed(Attributes({"": shown["value"]}, types))[""]
    text = labels.cut(json.dumps(printed, ensure_ascii=False), _LONGEST_VALUE)
    name = (shown.get("type") or {}).get("data_type")
    name = name["name"] if isinstance(name, dict) else name
    return f"{text} ({name})" if name else text
