"""docs/search.md as plain Python over values, sharing no code with the product.

A query is ("and" | "or", a, b), ("not", a), ("text", words), or (operator, field, operand).
A field is a list of (name, positions).
"""

import math
import re
import unicodedata
from datetime import UTC, date, datetime
from operator import ge, gt, le, lt

import numpy as np

ORDERS = {"<": lt, "<=": le, ">": gt, ">=": ge}
RANKS = ["boolean", "number", "instant", "text"]
ISO = re.compile(r"(\d{4}-\d\d-\d\d)(T[\d:]+)?(?:\.(\d+))?(Z|[+-]\d\d:\d\d)?")


def meaning(value):
    """The kind of a scalar, and what it is compared by."""
    if isinstance(value, bool | np.bool_):
        return "boolean", bool(value)
    if isinstance(value, int | np.integer):
        return "number", int(value)
    if isinstance(value, float | np.floating):
        return ("nan", 0) if math.isnan(value) else ("number", float(str(value)))
    if isinstance(value, np.datetime64):
        return "instant", int(value.astype("M8[ns]").astype("i8"))
    if isinstance(value, date):
        return meaning(value.isoformat())
    if isinstance(value, str) and (found := ISO.fullmatch(value)):
        moment = datetime.fromisoformat(found[1] + (found[2] or "T00") + (found[4] or "Z"))
        seconds = int(moment.astimezone(UTC).timestamp())
        return "instant", seconds * 10**9 + int((found[3] or "").ljust(9, "0"))
    if isinstance(value, str):
        return "text", value
    return ("null", 0) if value is None else ("other", id(value))


def is_list(value):
    return isinstance(value, list | tuple | np.ndarray)


def spread(value):
    if is_list(value) and len(value):
        return [leaf for item in value for leaf in spread(item)]
    return [value]


def values_of(node, field):
    found = [node]
    for name, positions in field:
        found = [v[name] for v in found if isinstance(v, dict) and name in v]
        for position in positions:
            found = [v[position] for v in found if is_list(v) and position < len(v)]
        found = [leaf for value in found for leaf in spread(value)]
    return found


def words_of(text):
    plain = "".join(
        c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)
    )
    return set("".join(c if c.isalnum() else " " for c in plain).split())


def texts_in(value):
    if isinstance(value, dict) or is_list(value):
        return [
            text
            for part in (value.values() if isinstance(value, dict) else value)
            for text in texts_in(part)
        ]
    return [value] if meaning(value)[0] == "text" else []


def is_like(value, pattern):
    if not isinstance(value, str | date | np.datetime64):
        return False
    text = value.isoformat() if isinstance(value, date) else str(value)
    parts = re.findall(r"\\.|.", pattern, re.DOTALL)
    regex = "".join({"%": ".*", "_": "."}.get(part) or re.escape(part[-1]) for part in parts)
    return bool(re.fullmatch(regex, text, re.DOTALL))


def matches(node, query):
    """`node` is a dict of its attributes and its `@` fields."""
    operator, *parts = query
    if operator in ("and", "or"):
        return (all if operator == "and" else any)(matches(node, part) for part in parts)
    if operator == "not":
        return not matches(node, parts[0])
    if operator == "text":
        searched = [v for name, v in node.items() if name == "@name" or not name.startswith("@")]
        return words_of(parts[0]) <= words_of(" ".join(texts_in(searched)))
    field, operand = parts
    values = values_of(node, field)
    if operator == "exists":
        return bool(values)
    if operator in ("!=", "not in", "not like"):
        return bool(values) and not matches(node, ({"!=": "="}.get(operator, operator[4:]), *parts))
    if operator == "like":
        return any(is_like(value, operand) for value in values)
    if operator in ("=", "in"):
        return any(
            meaning(v) == meaning(o)
            for v in values
            for o in (operand if operator == "in" else [operand])
        )
    kind, bound = meaning(operand)
    return kind in RANKS and any(
        k == kind and ORDERS[operator](v, bound) for k, v in map(meaning, values)
    )


def in_order(nodes, field, descending):
    """The paths of `nodes`, sorted."""
    ranks = {}
    for node in nodes:
        keys = [(RANKS.index(k), v) for k, v in map(meaning, values_of(node, field)) if k in RANKS]
        ranks[node["@path"]] = (max if descending else min)(keys, default=None)
    present = sorted(((rank, path) for path, rank in ranks.items() if rank), reverse=descending)
    return [path for _, path in present] + sorted(
        (p for p, rank in ranks.items() if not rank), reverse=descending
    )


def field_text(field):
    def name_text(name):
        return (
            name
            if re.fullmatch(r"@?[a-z]+", name) and name != "in"
            else "`" + name.replace("`", "``") + "`"
        )

    return ".".join(
        name_text(name) + "".join(f"[{p}]" for p in positions) for name, positions in field
    )


def literal_text(value):
    if isinstance(value, str):
        return (
            value
            if ISO.fullmatch(value) and len(value) % 2
            else "'" + value.replace("'", "''") + "'"
        )
    return "null" if value is None else str(value).lower()


def query_text(query):
    operator, *parts = query
    if operator in ("and", "or"):
        return "(" + f" {operator} ".join(map(query_text, parts)) + ")"
    if operator == "not":
        return f"not {query_text(parts[0])}"
    if operator == "text":
        return f"text({literal_text(parts[0])})"
    field, operand = field_text(parts[0]), parts[1]
    if operator == "exists":
        return f"exists({field})"
    if operator.endswith("in"):
        return f"{field} {operator} ({', '.join(map(literal_text, operand))})"
    return f"{field} {operator} {literal_text(operand)}"
